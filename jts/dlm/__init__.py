"""Dynamic linear (structural) models, made by adding components."""

from jts.dlm._components import AR, Cycle, Level, Noise, Seasonal, Trend
from jts.dlm._diagnostics import Diagnostics, diagnose_residuals
from jts.dlm._disturbances import smooth_disturbances
from jts.dlm._families import Binomial, NegativeBinomial, Poisson
from jts.dlm._fit import estimate_uncertainty, fit
from jts.dlm._likelihood import loglik, residuals
from jts.dlm._model import DLM
from jts.dlm._predict import forecast
from jts.dlm._regressors import Intervention, Regression
from jts.dlm._result import DLMFit
from jts.dlm._smooth import decompose, states
from jts.dlm._summary import summary

__all__ = [
    "AR",
    "DLM",
    "Binomial",
    "Cycle",
    "DLMFit",
    "Diagnostics",
    "Intervention",
    "Level",
    "NegativeBinomial",
    "Noise",
    "Poisson",
    "Regression",
    "Seasonal",
    "Trend",
    "decompose",
    "diagnose_residuals",
    "estimate_uncertainty",
    "fit",
    "forecast",
    "loglik",
    "residuals",
    "smooth_disturbances",
    "states",
    "summary",
]
