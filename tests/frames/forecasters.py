"""Forecasters in plain NumPy, which compile nothing, and a table of stores and items."""

import numpy as np
import pandas as pd

import jts

IDS = ["store", "item"]


def fill_forward(y):
    index = np.maximum.accumulate(np.where(np.isnan(y), 0, np.arange(y.shape[-1])), -1)
    return np.take_along_axis(y, index, -1)


class LastValue(jts.Forecaster):
    """Repeats the last observed value."""

    variance: np.ndarray

    def forecast(self, y, horizon):
        mean = fill_forward(y)[..., -1:] + np.zeros(horizon)
        return jts.Forecast.normal(mean, self.variance[..., None] * np.arange(1, horizon + 1))


def fit_last_value(y):
    return LastValue(np.ma.masked_invalid(np.diff(y) ** 2).mean(-1).filled(1))


class Regression(jts.Forecaster):
    """Least squares on a constant and any regressors."""

    intercept: np.ndarray
    beta: np.ndarray
    variance: np.ndarray

    def forecast(self, y, horizon, *, x=None, x_future=None):
        effect = np.zeros(horizon) if x is None else (x_future * self.beta[..., None, :]).sum(-1)
        mean = self.intercept[..., None] + effect + np.zeros_like(y[..., :1])
        return jts.Forecast.normal(mean, self.variance[..., None])


def fit_regression(y, x=None):
    x = np.zeros((*y.shape, 0)) if x is None else x
    design = np.concatenate([np.ones_like(y)[..., None], x], -1)
    is_observed = np.isfinite(y) & np.isfinite(x).all(-1)
    design, y = np.where(is_observed[..., None], design, 0), np.where(is_observed, y, 0)
    coef = np.linalg.pinv(design) @ y[..., None]
    variance = ((y - (design @ coef)[..., 0]) ** 2).sum(-1) / np.maximum(is_observed.sum(-1), 1)
    return Regression(coef[:, 0, 0], coef[:, 1:, 0], variance)


MODELS = {"last": fit_last_value, "mean": fit_regression}


def make_sales(week_count=30, stores=(3, 20), items="abc"):
    """Weekly sales around 100, with shocks that all the series share."""
    rng, weeks = (
        np.random.default_rng(0),
        pd.date_range("2024-01-01", periods=week_count, freq="7D"),
    )
    index = pd.MultiIndex.from_product([stores, list(items), weeks], names=[*IDS, "ds"])
    y = rng.normal(100, 5, (len(index) // week_count, week_count)) + rng.normal(0, 3, week_count)
    return index.to_frame(index=False).assign(y=y.ravel()).astype({"store": "int16"})
