"""Forecasts for pandas, Polars, PyArrow and Dask tables, returned as the same kind of table."""

try:
    import narwhals  # noqa: F401
    import pandas  # noqa: F401
except ImportError as error:
    raise ImportError(
        f'jts.frames needs {error.name}. From a copy of jts, run: pip install ".[frames]"'
    ) from error

from jts.frames._evaluation import evaluate, select_models
from jts.frames._fitted import FrameFit
from jts.frames._functions import backtest, build_future, fit, forecast
from jts.frames._partitioned import PartitionedFit

__all__ = [
    "FrameFit",
    "PartitionedFit",
    "backtest",
    "build_future",
    "evaluate",
    "fit",
    "forecast",
    "select_models",
]
