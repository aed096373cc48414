"""One small network for a whole panel, trained on the panel's own histories."""

from jts.pooled._fit import fit
from jts.pooled._model import Pooled

__all__ = ["Pooled", "fit"]
