"""Regression with seasonal ARIMA errors, by exact maximum likelihood, for whole panels."""

from jts.sarima._auto import AutoFit, auto
from jts.sarima._fit import fit
from jts.sarima._likelihood import loglik
from jts.sarima._model import SARIMA, SARIMAPanel
from jts.sarima._predict import fitted, forecast, residuals, simulate
from jts.sarima._properties import Roots, acf, ar_weights, ma_weights, roots
from jts.sarima._search import Candidates, Verdict
from jts.sarima._stderr import stderr
from jts.sarima._summary import summary

__all__ = [
    "SARIMA",
    "AutoFit",
    "Candidates",
    "Roots",
    "SARIMAPanel",
    "Verdict",
    "acf",
    "ar_weights",
    "auto",
    "fit",
    "fitted",
    "forecast",
    "loglik",
    "ma_weights",
    "residuals",
    "roots",
    "simulate",
    "stderr",
    "summary",
]
