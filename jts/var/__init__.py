"""Vector autoregressions by least squares, with impulse responses and Granger tests."""

from jts.var._estimate import VARFit
from jts.var._fit import auto, fit
from jts.var._granger import granger_causality
from jts.var._likelihood import loglik, residuals
from jts.var._model import VAR
from jts.var._predict import forecast, impulse_response

__all__ = [
    "VAR",
    "VARFit",
    "auto",
    "fit",
    "forecast",
    "granger_causality",
    "impulse_response",
    "loglik",
    "residuals",
]
