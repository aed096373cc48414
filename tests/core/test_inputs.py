"""Masked arrays, dataframes and size limits, in every family."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import dlm, kalman, sarima, stats
from jts._core.arrays import as_float

NAN = np.nan
LIBRARIES = pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
MASKED = np.ma.masked_equal([1, -999, 3], -999)
LEVEL = dlm.Level() + dlm.Noise()
WALK = kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[0.0]])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (MASKED, [1, NAN, 3]),
        ([MASKED, [4, 5, 6]], [[1, NAN, 3], [4, 5, 6]]),
        ([(MASKED,), (MASKED.astype("f4"),)], [[[1, NAN, 3]]] * 2),
        (list(MASKED), [1, NAN, 3]),
        ([pd.Series([True, None], dtype="boolean"), pl.Series([None, 2])], [[1, NAN], [NAN, 2]]),
    ],
)
def test_masked_values_and_nulls_are_missing_at_any_depth(value, expected):
    assert_array_equal(as_float(value), expected)


def test_a_list_of_masked_arrays_is_fitted_without_the_masked_values():
    y = np.ma.masked_equal([1, 2, -999, 3, 2.5, 3.5, 4, 3], -999)
    assert_allclose(sarima.fit([y, y], (0, 0, 0)).model.mean, [19 / 7] * 2)


@LIBRARIES
def test_dataframes_convert_by_column(make_table):
    table = make_table({"a": [1, None], "b": [True, False], "c": [0.5, 1.5]})
    assert_array_equal(as_float(table), [[1, 1, 0.5], [NAN, 0, 1.5]])
    with pytest.raises(TypeError, match="x must be .* real numbers"):
        as_float(make_table({"day": np.arange(2).astype("M8[D]"), "c": [0.5, 1.5]}), "x")
    tables = [make_table({"a": [1], "b": [2]}), make_table({"b": [4], "a": [3]})]
    for convert in (as_float, jts.stack):
        assert_array_equal(convert(tables), [[[1, 2]], [[3, 4]]])


@LIBRARIES
def test_future_regressors_are_matched_by_name(make_table):
    x = make_table({"price": [1.0, 2, 4], "advert": [3.0, 1, 2]})
    y, future = [8.0, 11, 22], make_table({"advert": [10.0], "price": [2.0]})
    forecast = partial(sarima.forecast, sarima.SARIMA(beta=[5.0, 1.0]))
    assert_allclose(forecast(y, 1, x=x, x_future=future).mean, [20])
    assert_allclose(forecast([y], 1, x=[x], x_future=[future]).mean, [[20]])
    renamed = make_table({"cost": [2.0], "advert": [10.0]})
    for function, model in [(sarima.forecast, sarima.SARIMA()), (dlm.forecast, LEVEL)]:
        with pytest.raises(ValueError, match=r"x_future must have the columns \['price', 'advert'"):
            function(model, y, 1, x=x, x_future=renamed)


@LIBRARIES
@pytest.mark.parametrize(
    "function",
    [
        partial(sarima.fit, order=(1, 0, 0)),
        sarima.auto,
        partial(dlm.fit, LEVEL),
        lambda y: dlm.forecast(LEVEL, y, 1),
        stats.adf,
        partial(stats.stl, period=2),
        lambda y: stats.mae(y, y),
        lambda y: jts.backtest(np.mean, np.mean, y, 1),
    ],
)
def test_a_dataframe_of_several_columns_is_refused_where_time_is_last(make_table, function):
    with pytest.raises(ValueError, match=r"9 rows and 2 columns.*np.asarray\(\w+\).T"):
        function(make_table({"a": np.arange(9.0), "b": np.ones(9)}))


@LIBRARIES
def test_one_column_is_one_series(make_table):
    assert stats.mae(make_table({"a": [1.0, 2, 6]}), [1, 1, 1]) == 2


def test_rows_in_another_order_are_refused():
    y = pd.Series([1.0, 2, 4], index=["a", "b", "c"])
    with pytest.raises(ValueError, match=r"x.loc\[y.index\]"):
        sarima.fit(y, (0, 0, 0), x=y[::-1].to_frame())


@pytest.mark.parametrize(
    "call",
    [
        lambda: sarima.forecast(sarima.SARIMA(), np.ones(9), 10**9),
        lambda: sarima.forecast(sarima.SARIMA(), np.ones((10**4, 9)), 10**6),
        lambda: sarima.simulate(sarima.SARIMA(), 10**5, paths=10**5, key=jax.random.key(0)),
        lambda: dlm.forecast(LEVEL, np.ones(9), 10**9),
        lambda: kalman.forecast(WALK, np.ones((10**4, 9, 1)), 10**6),
        lambda: jts.backtest(np.mean, np.mean, np.ones(9), 10**9, origins=[5]),
        lambda: jts.frames.forecast(pd.Series(np.ones(9)), 10**9),
        lambda: jts.stack([np.ones(10**6)] + [np.ones(10)] * 1000),
    ],
)
def test_an_oversized_result_is_refused_with_the_limit(call):
    with pytest.raises(ValueError, match=r"limit (is|of) \d"):
        call()


def test_a_summary_names_the_columns_of_a_dataframe():
    x = pd.DataFrame({"price": [1.0], "advertising": [2.0]})
    lines = sarima.summary(sarima.SARIMA(beta=[5.0, 0.5]), x=x).splitlines()
    assert [line.split() for line in lines[3:5]] == [
        ["beta_price", "5"],
        ["beta_advertising", "0.5"],
    ]


@pytest.mark.parametrize("length", [1, 2])
def test_a_list_of_polars_series_is_a_list_of_sequences(length):
    model = jts.hmm.HMM([1.0], [[1.0]], jts.hmm.Gaussian([0.0], [1.0]))
    loglik = jts.hmm.loglik(model, [pl.Series([0.0] * 2), pl.Series([0.0] * length)])
    assert_allclose(loglik, -np.log(2 * np.pi) / 2 * np.array([2, length]))


def test_a_fitted_model_matches_later_dataframes_by_name(small, tmp_path):
    x = pd.DataFrame({"price": small["x1"], "advertising": small["x2"]})
    y, swapped = small["e"] + 9 * x.price - 4 * x.advertising, x[["advertising", "price"]]
    jts.save(tmp_path / "fit.jts", sarima.fit(y, (0, 0, 0), x=x))
    fit = jts.load(tmp_path / "fit.jts")
    expected = jts.forecast(fit, y, 2, x=x.to_numpy(), x_future=x[:2].to_numpy()).mean
    for function in (jts.forecast, sarima.forecast):
        actual = function(fit.model, y, 2, x=swapped, x_future=swapped[:2]).mean
        np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(sarima.loglik(fit.model, y, swapped), fit.loglik)
    assert "beta_price" in str(fit)
    with pytest.raises(ValueError, match="x must have the columns"):
        sarima.loglik(fit, y, x.rename(columns={"price": "cost"}))
    regression = jts.linear.fit(x, y)
    np.testing.assert_array_equal(
        *(jts.linear.predict(regression, table) for table in (x, swapped))
    )
