"""Fit one series and forecast it. Each returns the log-likelihood and then the forecast.

`orders` is `(order, seasonal)`, or `None` for the library's automatic choice.
"""

import warnings

import numpy as np


def statsforecast(y, orders, period, horizon):
    from statsforecast.models import ARIMA, AutoARIMA

    model = ARIMA(orders[0], period, orders[1]) if orders else AutoARIMA(season_length=period)
    model.fit(y)
    return model.model_["loglik"], model.predict(horizon)["mean"]


def pmdarima_rs(y, orders, period, horizon):
    import pmdarima_rs as pm

    if orders:
        seasonal = (*orders[1], period if any(orders[1]) else 0)
        model = pm.ARIMA(order=orders[0], seasonal_order=seasonal, with_intercept=False).fit(y)
    else:
        model = pm.auto_arima(y, m=period, seasonal=period > 1, error_action="ignore")
    return np.nan, model.predict(horizon)


def statsmodels(y, orders, period, horizon):
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    seasonal = (*orders[1], period if any(orders[1]) else 0)
    result = SARIMAX(y, order=orders[0], seasonal_order=seasonal).fit(disp=False, cov_type="none")
    return result.llf, result.forecast(horizon)


def try_fit(peer, orders, period, horizon, y):
    """A peer's answer as one row, which is NaN if it fails."""
    with warnings.catch_warnings(record=True):
        try:
            return np.hstack(peer(y, orders, period, horizon))
        except Exception:
            return np.full(horizon + 1, np.nan)
