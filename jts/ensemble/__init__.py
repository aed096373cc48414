"""The default forecaster: local models and a pooled network, combined and calibrated."""

from jts.ensemble._auto import auto
from jts.ensemble._model import Ensemble

__all__ = ["Ensemble", "auto"]
