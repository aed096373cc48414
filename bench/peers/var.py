"""statsmodels on one series. This module imports no JAX, so that worker processes start quickly."""


def forecast_series(lags, is_auto, horizon, y):
    from statsmodels.tsa.api import VAR

    fit = VAR(y).fit(lags, ic="aic" if is_auto else None)
    return fit.forecast_interval(y[len(y) - fit.k_ar :], horizon)
