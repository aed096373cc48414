"""Fitted values, components, the history, standard errors and anomalies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jts
from jts import frames
from tests.frames.forecasters import IDS, MODELS, LastValue, Regression, fit_last_value, make_sales
from tests.frames.tables import DRIFT, LIBRARIES, W, make_days, make_panel, table, to_pandas

SALES = make_sales(60)


@pytest.mark.parametrize("library", LIBRARIES)
def test_fitted_values_residuals_and_the_history(library):
    df = SALES.drop(index=[0, 10])
    fitted = frames.fit(LIBRARIES[library](df), id_col=IDS, model=MODELS)
    assert_frame_equal(to_pandas(fitted.get_history()), df.reset_index(drop=True))
    result = to_pandas(fitted.predict_in_sample(level=90))
    assert list(result) == [*IDS, "model", "ds", "y", "fitted", "lo-90", "hi-90", "residual"]
    rows = result[result.model == "last"]
    assert_allclose(rows.fitted, rows.groupby(IDS).y.transform(lambda y: y.ffill().shift()))
    assert_allclose(result.residual, result.y - result.fitted)
    assert_allclose(
        (rows["hi-90"] - rows.fitted).iloc[-1] ** 2,
        2.705543 * fitted.fit["last"].model.variance[-1],
        1e-6,
    )


def test_results_of_several_blocks_reach_their_rows():
    df = make_panel([9] * 150 + [500], freq="D")
    result = frames.fit(df, model=fit_last_value).predict_in_sample()
    expected = df.sort_values(["unique_id", "ds"]).groupby("unique_id").y.shift()
    assert_allclose(result.fitted, expected)


class LastDay(jts.Forecaster):
    season_length = property(lambda self: 24)

    def forecast(self, y, horizon):
        return jts.Forecast.normal(y[..., np.arange(horizon) % 24 - 24], 1.0)


def test_fitted_seasons_follow_the_wall_clock():
    hours = pd.date_range("2024-10-25", periods=100, freq="h", tz="Europe/Berlin")
    result = frames.fit(table(hours, hours.hour), model=lambda y: LastDay()).predict_in_sample()
    assert_allclose(result.residual[24:], 0)


def test_standard_errors_follow_their_parameters():
    fits = frames.fit(table(make_days(), W), **DRIFT).table(standard_errors=True)
    assert list(fits)[-4:-1] == ["drift", "drift_se", "sigma2"]
    assert_allclose(fits.drift_se, np.diff(W).std() / 7**0.5, 1e-5)


def test_components_are_the_models_own_or_those_of_stl():
    class Halves(LastValue):
        def decompose(self, y):
            return {"half": y / 2}

    df = make_panel([30])
    models = {"own": lambda y: Halves(np.ones(len(y))), "other": fit_last_value}
    result = frames.fit(df, model=models).decompose()
    assert_allclose(result.half[:30], df.y / 2)
    assert_allclose(result.trend[30:], jts.stats.mstl(df.y, 12).trend)
    assert result.trend[:30].isna().all()


@pytest.mark.parametrize("model", MODELS.values())
def test_outliers_neither_mask_each_other_nor_echo(model):
    factors = {70: 100, 71: 100, 80: 0.01, 90: 2, 100: 1e4, 110: 3, 119: 0, 200: 2}
    df = SALES.assign(y=SALES.y * SALES.index.map(lambda i: factors.get(i, 1)))
    result = frames.fit(df, id_col=IDS, model=model).detect_anomalies()
    assert list(result) == [*IDS, "ds", "y", "fitted", "score"]
    assert_allclose(result.y, df.y[list(factors)])
    assert list(result.score > 0) == [factor > 1 for factor in factors.values()]


def test_intermittent_and_constant_series_have_only_their_real_outliers():
    rng = np.random.default_rng(0)
    sparse, flat = (rng.random(80) < 0.25) * rng.integers(1, 4, 80), np.full(80, 0.1)
    sparse[50], flat[30] = 200, 0.2
    df = pd.concat([table(range(80), sparse, "sparse"), table(range(80), flat, "flat")])
    result = frames.fit(df, model=MODELS).detect_anomalies()
    assert list(result.ds) == [30, 30, 50, 50]


def test_an_outlier_is_predicted_with_its_own_regressors():
    class Masked(Regression):
        def predict_in_sample(self, y, *, x):
            return self.forecast(y, y.shape[-1], x=x, x_future=x * ~np.isnan(y)[..., None])

    def fit(y, x):
        return Masked(np.full(1, 100.0), np.full((1, 1), 50.0), np.ones(1))

    df = SALES[:60].assign(promotion=np.arange(60) % 2)
    df["y"] += 50 * df.promotion + 1000 * (df.index == 31)
    result = frames.fit(df, id_col=IDS, x="promotion", model=fit).detect_anomalies()
    assert list(result.fitted) == [150]


def test_a_table_takes_the_components_of_an_ets_model():
    y = np.random.default_rng(0).normal(size=30).cumsum()
    fitted = frames.fit(table(range(30), y), model=jts.ets.fit, form="ANN")
    expected = jts.ets.decompose(fitted["a"], y)
    np.testing.assert_allclose(fitted.decompose().level, expected.level)
