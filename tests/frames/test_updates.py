"""New series, mistyped values, and refits from an earlier fit."""

import functools
import io

import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jts
from jts import frames
from tests.frames.forecasters import IDS, LastValue, fit_last_value, make_sales
from tests.frames.tables import DRIFT, LIBRARIES, make_panel, to_pandas
from tests.frames.test_pooling import fit_maximum

SALES = make_sales()
OLD, NEW = SALES[SALES.ds < "2024-07-15"], SALES[SALES.ds == "2024-07-15"]


def reload(fitted, **options):
    jts.save(file := io.BytesIO(), fitted)
    return jts.load(file, **options)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_saved_fit_fits_new_series_and_keeps_the_old_models(library):
    df, convert = make_panel([30, 20, 25]), LIBRARIES[library]
    old = df[(df.unique_id != "s1") & (df.ds < "2021-09")].astype({"unique_id": "category"})
    fitted = frames.fit(convert(old), **DRIFT)
    fits = to_pandas(reload(fitted).update(convert(df)).table())
    assert list(fits.unique_id) == ["s0", "s1", "s2"]
    assert_allclose(fits.drift[[0, 2]], fitted.fit.model.drift)
    assert_allclose(fits.drift[1], df.y[30:50].diff().mean())


def test_a_new_series_is_fitted_once_it_is_long_enough():
    df = make_panel([30, 20])
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT.*'s1'"):
        fitted = frames.fit(df[:30], **DRIFT).update(df[30:31])
    assert list(fitted.update(df[31:]).table().status) == ["OK", "OK"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_new_id_may_need_a_wider_type(library):
    convert = LIBRARIES[library]
    fitted = frames.fit(convert(OLD), id_col=IDS, model=fit_last_value)
    rows = convert(OLD[:28].assign(store=70_000))
    with pytest.raises(TypeError, match="Pass model="):
        fitted.update(rows)
    fits = to_pandas(fitted.update(rows, model=fit_last_value).table())
    assert list(fits.store) == [3, 3, 3, 20, 20, 20, 70_000]


def test_a_new_series_gets_the_shared_part_of_a_pooled_model():
    fitted = frames.fit(OLD, id_col=IDS, model=fit_maximum)
    result = fitted.update(OLD[:28].assign(store=1, y=1e6), model=fit_maximum).forecast(1)
    assert_allclose(result.forecast, OLD.y.max())


@pytest.mark.parametrize("factor", [100, 0.01])
def test_a_mistyped_value_is_flagged_until_it_is_corrected(factor, recwarn):
    fitted = frames.fit(OLD, id_col=IDS, model=fit_last_value)
    assert set(fitted.update(NEW).forecast(1).status) == {"OK"} and not recwarn
    with pytest.warns(jts.SeriesWarning, match=r"1 of 6[\s\S]*OUTLIER \(1, at \(3, 'b'\)"):
        mistyped = fitted.update(NEW.assign(y=NEW.y * [1, factor, 1, 1, 1, 1]))
    with pytest.warns(jts.SeriesWarning, match="OUTLIER"):
        later = reload(mistyped, like=fitted).update(SALES[SALES.ds > "2024-07-15"])
        assert list(later.forecast(1).status) == ["OK", "OUTLIER", *["OK"] * 4]
    assert list(later.detect_anomalies(threshold=6).ds) == [NEW.ds.iloc[0]]
    assert_frame_equal(later.update(NEW).forecast(1), fitted.update(SALES).forecast(1))


def test_start_reaches_each_series_own_model():
    def fit_counter(y, start=None):
        """The variance is the last value, plus 1000 times that of `start`."""
        return LastValue(y[:, -1] + (0 if start is None else 1000 * start.model.variance))

    fitted = frames.fit(OLD[OLD.item != "b"], id_col=IDS, model=fit_counter)
    refitted = frames.fit(SALES, start=fitted, model=fit_counter)
    before = OLD.groupby(IDS).y.last() * ([1, 0, 1] * 2)
    assert_allclose(refitted.table().variance, SALES.groupby(IDS).y.last() + 1000 * before)
    assert len(frames.fit(SALES, start=fitted, model=fit_last_value)) == 6


def test_start_brings_its_model_and_options():
    df = make_panel([30, 20]).rename(columns={"y": "units"})
    options = {"target_col": "units", "model": {"walk": functools.partial(jts.sarima.fit, **DRIFT)}}
    fitted = reload(frames.fit(df[df.ds < "2021-06"], **options))
    expected = frames.forecast(df, 1, **options)
    assert_frame_equal(frames.fit(df, start=fitted).forecast(1), expected)


def test_a_fit_with_a_lambda_still_loads_without_like():
    fitted = frames.fit(make_panel([30, 20]), model=lambda y: jts.sarima.fit(y, **DRIFT))
    assert reload(fitted).recipe is None
