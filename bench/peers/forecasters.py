"""Counterparts of the ETS, Theta, MSTL, intermittent-demand and baseline models."""

import warnings

import numpy as np


def build_model(name, period):
    from statsforecast import models

    constructors = {
        "ets": lambda: models.AutoETS(period),
        "theta": lambda: models.DynamicOptimizedTheta(period),
        "mstl": lambda: models.MSTL(list(period)),
        "naive": models.Naive,
        "seasonal_naive": lambda: models.SeasonalNaive(period),
        "drift": models.RandomWalkWithDrift,
        "mean": models.HistoricAverage,
        "croston": models.CrostonClassic,
        "sba": models.CrostonSBA,
        "tsb": lambda: models.TSB(0.1, 0.1),
        "adida": models.ADIDA,
        "imapa": models.IMAPA,
    }
    return constructors[name]()


def get_levels(name):
    """Its intermittent models have no intervals of their own, so they are timed without any."""
    return None if name in ("croston", "sba", "tsb", "adida", "imapa") else [95]


def forecast_series(name, period, horizon, y):
    """Rows for the mean and the ends of the 95% interval, which are NaN if there is none."""
    with warnings.catch_warnings(record=True):
        result = build_model(name, period).forecast(y, horizon, level=get_levels(name))
    missing = np.full(horizon, np.nan)
    return np.stack([result.get(key, missing) for key in ("mean", "lo-95", "hi-95")])


def forecast_with_smooth(period, horizon, y):
    """The mean from the smooth package's automatic ETS, computed with its 95% interval."""
    from smooth import ES

    with warnings.catch_warnings(record=True):
        model = ES("ZXZ", lags=[period]).fit(y)
        return np.asarray(model.predict(horizon, interval="prediction").mean)


def forecast_table(name, df, period, horizon):
    from statsforecast import StatsForecast

    runner = StatsForecast([build_model(name, period)], "MS", n_jobs=-1)
    return runner.forecast(df=df, h=horizon, level=get_levels(name))
