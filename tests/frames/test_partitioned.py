"""Fits, updates and scores on Dask equal those of one table."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import jts
from jts import frames
from tests.frames.forecasters import IDS, MODELS, fit_last_value, fit_regression, make_sales
from tests.frames.tables import shuffle_rows
from tests.frames.test_pooling import fit_maximum

dd = pytest.importorskip("dask.dataframe")

SALES = make_sales()
OLD = SALES[(SALES.ds < "2024-07-15") & (SALES.item == "a")]


def split(df, count=4):
    return dd.from_pandas(shuffle_rows(df).reset_index(drop=True), npartitions=count)


def assert_same(lazy, expected):
    keys = [name for name in (*IDS, "model", "cutoff", "ds") if name in expected]
    texts = {
        name: expected[name].dtype
        for name in ("item", "model", "label", "status")
        if name in expected
    }
    actual = lazy.compute().astype(texts)  # Dask has a string type of its own.
    assert_frame_equal(*(df.sort_values(keys, ignore_index=True) for df in (actual, expected)))


@pytest.mark.parametrize("model", [MODELS, fit_maximum], ids=["local", "pooled"])
def test_a_saved_fit_takes_new_series_in_empty_partitions(model, tmp_path):
    expected = frames.fit(OLD, id_col=IDS, model=model)
    fitted = frames.fit(split(OLD), id_col=IDS, model=model)
    for _ in range(2):
        fitted.save(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1 + 4
    fitted = frames.PartitionedFit.load(tmp_path, like=fitted).update(split(SALES, 3), model=model)
    expected = expected.update(SALES, model=model)
    assert_same(fitted.forecast(2), expected.forecast(2))
    assert_same(fitted.table(), expected.table())
    assert_same(fitted.detect_anomalies(threshold=2), expected.detect_anomalies(threshold=2))
    refitted = frames.fit(split(SALES, 2), start=fitted, model=model)
    assert_same(refitted.forecast(1), frames.forecast(SALES, 1, id_col=IDS, model=model))


def test_outliers_of_all_partitions_get_one_warning():
    fitted = frames.fit(split(SALES), id_col=IDS, model=fit_last_value)
    with pytest.warns(jts.SeriesWarning, match=r"OUTLIER \(6") as caught:
        fitted.update(fitted.build_future(1).assign(y=1e4))
    assert len(caught) == 1


def test_every_partition_has_all_levels_and_one_origin():
    df = SALES.assign(event=np.where(SALES.index == 7, "sale", "none")).drop(index=29)
    options = {"id_col": IDS, "x": "event", "model": fit_regression, "as_of": "2024-07-22"}
    plan = frames.build_future(split(df), 2, **options).assign(event="sale")
    expected = frames.forecast(df, 2, future=plan.compute(), **options)
    assert_same(frames.forecast(split(df), 2, future=plan, **options), expected)
    assert_same(frames.fit(split(df), **options).forecast(2, future=plan), expected)


@pytest.mark.parametrize("totals", [None, [["item"], []]])
def test_backtests_and_scores(totals):
    options = {"id_col": IDS, "model": MODELS, "totals": totals}
    lazy, expected = (frames.backtest(df, 2, **options) for df in (split(SALES), SALES))
    assert_same(lazy, expected)
    by = {"by": ["item", "step"], "period": 4}
    scores = frames.evaluate(lazy, split(SALES, 3), **by, **options)
    assert_frame_equal(scores, frames.evaluate(expected, SALES, **by, **options), check_dtype=False)
    selected = frames.select_models(split(SALES), 2, **options)
    assert_same(selected.forecast(1), frames.select_models(SALES, 2, **options).forecast(1))
