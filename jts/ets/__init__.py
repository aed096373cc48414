"""Exponential smoothing: the 30 error, trend and season forms, and the choice among them."""

from jts.ets._fit import AutoFit, auto, fit
from jts.ets._functions import decompose, loglik
from jts.ets._model import ETS, ETSPanel
from jts.ets._predict import Components

__all__ = ["ETS", "AutoFit", "Components", "ETSPanel", "auto", "decompose", "fit", "loglik"]
