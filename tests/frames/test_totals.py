"""Totals add up, equal `reconcile` on arrays, and see nothing after a cutoff."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jts
from jts import frames
from tests.frames.forecasters import IDS, MODELS, fit_regression, make_sales
from tests.frames.tables import LIBRARIES, make_panel, shuffle_rows, to_pandas
from tests.frames.test_pooling import fit_maximum
from tests.hierarchy.hierarchies import build_summing_matrix

SALES, TOTALS = make_sales(), [["store"], ["item"], []]
MATRIX = build_summing_matrix(SALES[IDS].drop_duplicates(), TOTALS)
OPTIONS = {"id_col": IDS, "totals": TOTALS}


class Median(jts.Forecaster):
    """Unlike a mean, a median does not add up."""

    def forecast(self, y, horizon):
        median = np.ma.median(np.ma.masked_invalid(y), -1, keepdims=True).filled(np.nan)
        return jts.Forecast.normal(median + np.zeros(horizon), median)


def fit_median(y):
    return Median()


def assert_coherent(result):
    means = to_pandas(result).forecast.to_numpy().reshape(len(MATRIX), -1)
    assert_allclose(means, MATRIX @ means[-6:])


@pytest.mark.parametrize("library", LIBRARIES)
def test_crossed_totals_equal_reconcile_on_arrays(library):
    y = MATRIX @ SALES.y.to_numpy().reshape(6, -1)
    residuals = y - jts.predict_in_sample(Median(), y).mean
    expected = jts.hierarchy.reconcile(jts.forecast(Median(), y, 2), MATRIX, residuals=residuals)
    df = LIBRARIES[library](shuffle_rows(SALES))
    result = frames.forecast(df, 2, model=fit_median, **OPTIONS)
    assert "16" in str(result["store"].type if library == "pyarrow" else result["store"].dtype)
    result = to_pandas(result)
    assert list(result.store.fillna(0)[:14:2]) == [3, 20, 0, 0, 0, 0, 3]
    assert list(result.item.fillna("")[:14:2]) == ["", "", "a", "b", "c", "", "a"]
    assert_allclose(result.forecast, expected.mean.ravel())
    assert_allclose(result["hi-80"], expected.quantile(0.9).ravel())


@pytest.mark.parametrize("method", ["bottom_up", "top_down", "ols", "wls_variance"])
def test_each_method_adds_up_with_gaps_and_ragged_ends(method):
    df = SALES.drop(index=[0, 1, 2, 40, 41, 88, 89])
    result = frames.forecast(df, 2, model=fit_median, reconcile=method, **OPTIONS)
    assert_coherent(result)
    assert result.ds.nunique() == 2 and (result["lo-80"] < result.forecast).all()


def test_a_gap_in_one_series_does_not_dent_its_totals():
    history = frames.fit(SALES.drop(index=10), model=fit_median, **OPTIONS).get_history()
    total = history[history.store.isna() & history.item.isna()].y.to_numpy()
    expected = SALES.y.mask(SALES.index == 10, SALES.y[6:10].mean()).groupby(SALES.ds).sum()
    assert_allclose(total, expected)


def test_one_id_column_has_a_grand_total():
    fitted = frames.fit(make_panel([9, 9]), totals=[[]], model=fit_regression)
    assert list(fitted) == [None, "s0", "s1"]
    assert_allclose(fitted[None].model.intercept, fitted.fit.model.intercept[1:].sum())
    assert list(fitted.forecast(1).unique_id.isna()) == [True, False, False]


def test_a_backtest_equals_forecasts_from_the_rows_up_to_each_cutoff():
    df = SALES.assign(price=SALES.y % 1)
    options = {"x": "price", "model": fit_regression, **OPTIONS}
    result = frames.backtest(df, 2, origins=2, **options)
    assert_allclose(result.y, (MATRIX @ df.y.to_numpy().reshape(6, -1)[:, -4:]).ravel())
    for cutoff, rows in result.groupby("cutoff"):
        expected = frames.forecast(df[df.ds <= cutoff], 2, future=df, **options)
        assert_frame_equal(rows[list(expected)].reset_index(drop=True), expected)
    scores = frames.evaluate(result, df, **options)
    assert list(scores.aggregation[::2]) == ["item", "store", "store, item", "total"]
    with pytest.raises(ValueError, match="pass the same totals="):
        frames.evaluate(result, df, id_col=IDS)


def test_a_pooled_model_sees_no_total_after_a_cutoff():
    df = SALES.assign(y=SALES.ds.rank(method="dense")).drop(index=[27, 28, 29])
    result = frames.backtest(df, 2, model=fit_maximum, reconcile="bottom_up", **OPTIONS)
    latest = df.assign(y=df.y * 6).groupby("ds").y.max()
    bottom = result.dropna(subset=IDS)
    assert (bottom.forecast.to_numpy() <= latest[bottom.cutoff].to_numpy()).all()


def test_a_failed_series_leaves_the_totals_of_the_others():
    df = SALES.assign(y=SALES.y.mask(SALES.index >= 150))
    with pytest.warns(jts.SeriesWarning, match=r"1 of 12[\s\S]*\(20, 'c'\)"):
        result = frames.forecast(df, 1, model=fit_median, **OPTIONS)
    assert list(result.forecast.isna()) == [False] * 11 + [True]
    assert_allclose(result.forecast[5], result.forecast[:2].sum())


def test_selected_models_and_updates_add_up():
    df = SALES[SALES.ds < "2024-07-01"]
    fitted = frames.select_models(df[df.item < "c"], 2, model=MODELS, **OPTIONS)
    assert_coherent(fitted.update(SALES, model=MODELS).forecast(2))


def test_wrong_totals_are_named():
    for totals in (["store"], [["shop"]], [IDS], "store"):
        with pytest.raises(ValueError, match="totals must be a list of lists"):
            frames.fit(SALES, id_col=IDS, totals=totals)
    shifted = SALES.assign(ds=SALES.ds + pd.to_timedelta(SALES.store, "D"))
    with pytest.raises(ValueError, match="totals need all series on the same dates"):
        frames.fit(shifted, **OPTIONS)
