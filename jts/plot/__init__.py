"""Figures on matplotlib. Each function draws on the axes that it is given, or on new ones."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        'jts.plot needs matplotlib. From a copy of jts, run: pip install ".[plot]"'
    ) from error

from jts.plot._cross_correlation import cross_correlation
from jts.plot._diagnostics import correlogram, residuals, roots
from jts.plot._disturbances import auxiliary_residuals
from jts.plot._labels import marginals, transitions
from jts.plot._learning import learning_curve
from jts.plot._series import components, forecast, states
from jts.plot._tables import forecast_table

__all__ = [
    "auxiliary_residuals",
    "components",
    "correlogram",
    "cross_correlation",
    "forecast",
    "forecast_table",
    "learning_curve",
    "marginals",
    "residuals",
    "roots",
    "states",
    "transitions",
]
