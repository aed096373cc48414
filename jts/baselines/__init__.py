"""The benchmark forecasts: naive, seasonal naive, drift and mean. They compile nothing."""

from jts.baselines._fit import fit_drift, fit_mean, fit_naive, fit_seasonal_naive
from jts.baselines._models import Mean, RandomWalk

__all__ = ["Mean", "RandomWalk", "fit_drift", "fit_mean", "fit_naive", "fit_seasonal_naive"]
