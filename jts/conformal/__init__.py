"""Split-conformal intervals for any forecaster, from the errors of its backtest."""

from jts.conformal._fit import calibrate, fit
from jts.conformal._model import Conformal

__all__ = ["Conformal", "calibrate", "fit"]
