"""What other packages use of `jts.pooled`, beyond its exports."""

from jts.pooled._fit import sort_periods

__all__ = ["sort_periods"]
