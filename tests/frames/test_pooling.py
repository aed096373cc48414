"""Models that pool series see no later data, and depend on neither blocks nor partitions."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jts
from jts import frames
from jts._core.backtest_context import reject_mixed_origins
from tests.frames.tables import shuffle_rows, table


class PanelMaximum(jts.Forecaster):
    """Forecasts the largest value that its fit saw in any series."""

    shared: jts.Shared

    def forecast(self, y, horizon):
        return jts.Forecast.normal(np.full((*y.shape[:-1], horizon), self.shared.value), 1.0)


def fit_maximum(y, shared=None):
    if shared is None:
        reject_mixed_origins()
    return PanelMaximum(shared or jts.Shared(np.nanmax(y, initial=-1)))


def make_clock_table(spans):
    """Each value is its own time, so a forecast shows the latest time that was seen."""
    parts = (table(np.arange(*span), np.arange(*span) * 1.0, i) for i, span in enumerate(spans))
    return shuffle_rows(pd.concat(parts))


ONE_BLOCK = [(0, 30), (5, 30), (0, 20), (3, 40)]
TWO_BLOCKS = [(0, 3000), *[(2980, 3000), (10, 25)] * 20]


@pytest.mark.parametrize("spans", [ONE_BLOCK, TWO_BLOCKS], ids=["one block", "two blocks"])
def test_a_fit_learns_from_the_whole_table(spans):
    df = make_clock_table(spans)
    expected = frames.forecast(df, 1, model=fit_maximum)
    assert_allclose(expected.forecast, df.ds.max())
    lazy = frames.forecast(dd.from_pandas(df, npartitions=3), 1, model=fit_maximum)
    assert_allclose(lazy.compute().forecast, expected.forecast)


@pytest.mark.parametrize("spans", [ONE_BLOCK, TWO_BLOCKS], ids=["one block", "two blocks"])
@pytest.mark.parametrize("model", [fit_maximum, lambda y: fit_maximum(y)], ids=["bare", "wrapped"])
def test_a_backtest_sees_nothing_after_its_cutoff(spans, model):
    df = make_clock_table(spans)
    result = frames.backtest(df, 2, model=model)
    assert_allclose(result.forecast, result.cutoff)
    lazy = frames.backtest(dd.from_pandas(df, npartitions=3), 2, model=model).compute()
    assert_allclose(lazy.forecast, lazy.cutoff)


def test_a_backtest_of_arrays_fits_each_origin_apart():
    y = np.arange(20.0) - np.arange(3)[:, None]
    result = jts.backtest(fit_maximum, jts.forecast, y, 2, origins=4, refit=2)
    assert_allclose(result.forecast.mean[..., 0], [[11, 11, 15, 15]] * 3)


def test_a_large_table_is_sampled_by_id(monkeypatch):
    for module in (frames._pooling, frames._results, frames._dask):
        monkeypatch.setattr(module, "MAX_POOLED_SERIES", 3)
    df = make_clock_table([(0, 12 + i) for i in range(20)])
    for function in (frames.forecast, frames.backtest):
        expected = function(df, 1, model=fit_maximum)
        lazy = function(dd.from_pandas(df, npartitions=4), 1, model=fit_maximum).compute()
        assert_allclose(lazy.sort_values(["unique_id", "ds"]).forecast, expected.forecast)
    assert ((expected.forecast == expected.cutoff) | (expected.forecast == -1)).all()


def test_the_default_joins_blocks_that_have_different_members():
    demand = np.random.default_rng(0).poisson(0.3, 3000) * 1.0
    short = [table(range(3), [1.0, 2, 2 + i], i) for i in range(1, 31)]
    df = pd.concat([table(range(3000), demand, 0), *short])
    fitted = frames.fit(df)
    assert list(fitted.table().model[:2]) == ["Ensemble(imapa, pooled)", "Ensemble(mean, naive)"]
    expected = fitted.forecast(2)
    assert_allclose(expected.forecast[2:4], (3 + 2) / 2)
    assert expected["lo-95"].min() == 0
    lazy = frames.forecast(dd.from_pandas(shuffle_rows(df), npartitions=2), 2).compute()
    assert_allclose(lazy.sort_values(["unique_id", "ds"])["hi-95"], expected["hi-95"])


def test_the_default_updates_refits_and_adds_up(tmp_path):
    demand = np.random.default_rng(0).poisson(0.5, (3, 40)) * 1.0
    df = pd.concat([table(range(40), y, f"item{i}") for i, y in enumerate(demand)])
    jts.save(tmp_path / "fit.jts", frames.fit(df[df.ds < 39]))
    new_rows = pd.concat([df[df.ds == 39], table(range(37, 40), [1.0, 2, 4], "new")])
    fitted = jts.load(tmp_path / "fit.jts").update(new_rows)
    assert list(fitted.table().model) == ["Ensemble(imapa)"] * 3 + ["Ensemble(mean, naive)"]
    assert not len(fitted.detect_anomalies(threshold=20))
    refitted = frames.fit(pd.concat([df[df.ds < 39], new_rows]), start=fitted)
    assert refitted.fit.model.shared.value.scale == fitted.fit.model.shared.value.scale
    assert_allclose(refitted.forecast(1).forecast, fitted.forecast(1).forecast, atol=0.1)
    totals = frames.forecast(df[df.ds < 5], 1, totals=[[]])
    assert_allclose(totals.forecast[totals.unique_id.isna()], totals.forecast.sum() / 2)
