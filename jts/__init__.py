"""Time series and sequences as pure JAX functions."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from jts._backtest import Backtest, backtest
from jts._compare import compare_fits
from jts._core.distributions import Distribution
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.parameters import constrain, unconstrain
from jts._core.pooling import Shared
from jts._core.results import Fit
from jts._core.series import stack
from jts._core.status import SeriesWarning, Status
from jts._predict import forecast, predict_in_sample, sample_paths
from jts._storage import load, save
from jts._summary import summary, tabulate_parameters

if TYPE_CHECKING:
    from jts import (
        baselines,
        chain,
        conformal,
        crf,
        dlm,
        ensemble,
        ets,
        hierarchy,
        hmm,
        intermittent,
        kalman,
        linear,
        mstl,
        narx,
        nn,
        nonlinear,
        optimize,
        pooled,
        sarima,
        stats,
        theta,
        transfer,
        var,
    )

__all__ = [
    "Backtest",
    "Distribution",
    "Fit",
    "Forecast",
    "Forecaster",
    "SeriesWarning",
    "Shared",
    "Status",
    "backtest",
    "baselines",
    "chain",
    "compare_fits",
    "conformal",
    "constrain",
    "crf",
    "dlm",
    "ensemble",
    "ets",
    "forecast",
    "hierarchy",
    "hmm",
    "intermittent",
    "kalman",
    "linear",
    "load",
    "mstl",
    "narx",
    "nn",
    "nonlinear",
    "optimize",
    "pooled",
    "predict_in_sample",
    "sample_paths",
    "sarima",
    "save",
    "stack",
    "stats",
    "summary",
    "tabulate_parameters",
    "theta",
    "transfer",
    "unconstrain",
    "var",
]


def __getattr__(name: str) -> ModuleType:
    """Import each family on first use, so that a program waits only for those that it needs."""
    if name in __dir__():
        return importlib.import_module(f"jts.{name}")
    raise AttributeError(f"module 'jts' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "frames", "plot"})
