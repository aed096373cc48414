"""What other packages use of `jts.dlm`, beyond its exports."""

from jts.dlm._regressors import compute_intervention

__all__ = ["compute_intervention"]
