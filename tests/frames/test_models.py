"""Tables give what the array functions give for each series."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jts
from jts import dlm, frames, sarima
from jts.frames._expansion import expand_dataset
from jts.frames._options import build_reader, build_refit_reader
from tests.frames.tables import (
    DRIFT,
    LIBRARIES,
    W,
    make_days,
    make_panel,
    make_random_walk,
    shuffle_rows,
    table,
    to_pandas,
)


def test_automatic_sarima_matches_r(small):
    df = pd.concat([table(range(60), small[name], name) for name in "BA"])
    fitted = frames.fit(df, model=sarima.auto)
    models = fitted.table().set_index("unique_id")
    assert list(models.model) == ["ARIMA(1,0,0) with mean", "ARIMA(1,1,0) with drift"]
    assert list(models)[-4:] == ["ar1", "mean", "drift", "sigma2"]
    expected = [[0.54252, 50.08454, np.nan], [0.54310, np.nan, 0.63589]]
    assert_allclose(models[["ar1", "mean", "drift"]], expected, atol=2e-4)
    assert_allclose(models.aicc["B"], 186.946, atol=1e-3)
    assert fitted["B"].model.order == (1, 1, 0)
    expected = [49.78218, 49.92050, 49.99555, 137.6819, 138.1382, 138.6766]
    assert_allclose(frames.forecast(df, 3, order=(None, None, None)).forecast, expected, atol=5e-4)


def test_intervals_of_a_random_walk_with_drift():
    result = frames.forecast(table(make_days(), W), 2, level=[95], **DRIFT)
    mean, half = 22 + 12 / 7 * np.array([1, 2]), 1.959964 * np.diff(W).std() * np.sqrt([1, 2])
    assert_allclose(result[["lo-95", "forecast", "hi-95"]].T, [mean - half, mean, mean + half])


def test_bad_series_fail_alone_with_one_warning_that_names_them():
    bad = {"empty": np.nan * W, "flat": 0 * W, "good": W, "infinite": np.append(W[1:], np.inf)}
    df = pd.concat([table(make_days(), y, id) for id, y in bad.items()])
    with pytest.warns(
        jts.SeriesWarning, match=r"3 of 4[\s\S]*INVALID \(1, at 'infinite'\)"
    ) as caught:
        result = frames.forecast(df, 1, **DRIFT)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert list(result.status) == ["TOO_SHORT", "CONSTANT", "OK", "INVALID"]
    assert_allclose(result.forecast, [np.nan, 0, 23.7143, np.nan], atol=5e-5)


def test_a_small_ragged_table_is_one_block():
    fitted = frames.fit(make_panel([9, 20, 150]), **DRIFT)
    assert [y.shape for _, y, _ in fitted.data.panel.iterate_blocks()] == [(3, 150)]


def test_one_long_series_does_not_pad_the_others():
    df = make_panel([20] * 20 + [2000] + [9] * 20, freq="D")
    fitted = frames.fit(df, **DRIFT)
    assert [y.shape for _, y, _ in fitted.data.panel.iterate_blocks()] == [(1, 2000), (40, 20)]
    ys = [rows.y.to_numpy() for _, rows in df.groupby("unique_id")]
    assert_allclose(fitted.forecast(1).forecast, [y[-1] + np.diff(y).mean() for y in ys])


@pytest.mark.parametrize("library", LIBRARIES)
def test_new_rows_move_the_forecast_and_not_the_model(library):
    df, convert = make_panel([30, 20, 25]), LIBRARIES[library]
    old = df.ds < "2021-09-01"
    fitted = frames.fit(convert(df[old]), **DRIFT)
    drift, last = to_pandas(fitted.table()).drift, df.groupby("unique_id").last()
    for rows in (df[~old], shuffle_rows(df)):
        result = to_pandas(fitted.update(convert(rows)).forecast(1))
        assert_allclose(result.forecast, last.y.to_numpy() + drift)
        assert list(result.ds) == list(last.ds + pd.offsets.MonthBegin())
    with pytest.warns(jts.SeriesWarning, match="OUTLIER"):
        revised = fitted.update(convert(df[old].tail(1).assign(y=100.0)))
        assert_allclose(to_pandas(revised.forecast(1)).forecast[2], 100 + drift[2])


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_saved_fit_gives_the_same_tables(library, tmp_path):
    df = make_panel([30, 20]).astype({"unique_id": "category"})
    df = LIBRARIES[library](df.assign(ds=df.ds.dt.tz_localize("Europe/Berlin")))
    fitted = frames.fit(df, **DRIFT)
    jts.save(tmp_path / "fit.jts", fitted)
    loaded = jts.load(tmp_path / "fit.jts")
    assert loaded.update(df).forecast(2).equals(fitted.forecast(2))
    assert loaded.table().equals(fitted.table())


def test_new_rows_are_checked():
    fitted = frames.fit(make_panel([30, 20]), **DRIFT)
    for id, date, message in [
        ("s1", "2022-07-02", "series 's1', ds is 2022-07-02, which is off the grid"),
        ("s1", "2202-07-01", "series 's1', ds is 2202-07-01.*max_gap"),
        ("s1", 31, "holds integers in df, but dates"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.update(table([date], id=id))


def make_regressor_tables():
    rng = np.random.default_rng(0)
    df = pd.concat(
        [
            make_random_walk(make_days(28), "a"),
            make_random_walk(make_days(28, "2024-02-01"), "b", 1),
        ],
        ignore_index=True,
    )
    df = df.assign(price=rng.normal(size=56), promo=rng.random(56) < 0.4)
    df["y"] += 3 * df.promo - 2 * df.price
    past = df.index % 28 < 25
    return df[past], df[~past].drop(columns="y")


@pytest.mark.parametrize("library", LIBRARIES)
def test_future_regressors_are_matched_by_id_date_and_name(library):
    (df, future), names = make_regressor_tables(), ["price", "promo"]
    y, x = df.y.to_numpy().reshape(2, -1), df[names].to_numpy(float).reshape(2, -1, 2)
    model = sarima.fit(y, x=x, **DRIFT).model
    x_future = future[names].to_numpy(float).reshape(2, 3, 2)
    expected = sarima.forecast(model, y, 3, x=x, x_future=x_future).mean

    convert = LIBRARIES[library]
    extra_rows = [df.drop(columns="y"), future.assign(unique_id="A").head(3)]
    reordered = shuffle_rows(pd.concat([future, *extra_rows]))[
        ["promo", "ds", "price", "unique_id"]
    ]
    fitted = frames.fit(convert(shuffle_rows(df)), x=names, **DRIFT)
    assert_allclose(to_pandas(fitted.table())[["beta_price", "beta_promo"]], model.beta)
    for rows in (reordered, future.drop(columns="unique_id")):
        result = to_pandas(fitted.forecast(3, future=convert(rows)))
        assert_allclose(result.forecast, expected.ravel())


def test_wrong_future_regressors_are_named():
    df, future = make_regressor_tables()
    for rows, message in [
        (future.assign(ds=future.ds + pd.Timedelta(days=1)), "no row for series 'a' at 2024-01-26"),
        (future[:-1], "no row for series 'b' at 2024-02-28"),
        (future[3:], "no row for series 'a'"),
        (future.assign(price=[1, 2, np.nan] * 2), "no finite price for series 'a' at 2024-01-28"),
        (future.drop(columns="price"), "future has no column 'price'"),
        (pd.concat([future, future.tail(1)]), "series 'b', ds is 2024-02-28, in duplicate"),
        (future.assign(ds=future.ds.dt.tz_localize("UTC")), "time zone in future"),
    ]:
        with pytest.raises(ValueError, match=message):
            frames.forecast(df, 3, x=["price", "promo"], future=rows)


def test_a_dlm():
    df, model = make_panel([30, 20]), dlm.Level() + dlm.Noise()
    y = jts.stack(rows.y for _, rows in df.groupby("unique_id"))
    expected = dlm.fit(model, y)
    fitted = frames.fit(shuffle_rows(df), model=model)
    assert_allclose(fitted.forecast(2).forecast, dlm.forecast(expected.model, y, 2).mean.ravel())
    assert_allclose(fitted.table()["level.variance"], expected.model["level"].variance)
    assert list(fitted.table().model) == ["level + noise"] * 2
    with pytest.raises(ValueError, match="column of 0 and 1"):
        frames.fit(df, model=model + dlm.Intervention(5))


def test_a_dated_intervention_is_a_regression_on_its_column(tmp_path):
    df, base = make_panel([30, 20]), dlm.Level() + dlm.Noise()
    date = df.ds.iloc[-8]
    df = df.assign(y=df.y + 9 * (df.ds >= date))
    model = dlm.Intervention(date - pd.Timedelta(hours=5), name="law") + base
    manual = {"model": base + dlm.Regression(name="law"), "x": "law"}
    with_column = df.assign(law=df.ds >= date)
    fitted = frames.fit(shuffle_rows(df), model=model)
    future = fitted.build_future(2).assign(law=1)
    expected = frames.forecast(with_column, 2, future=future, **manual)
    jts.save(tmp_path / "fit.jts", fitted)
    assert_frame_equal(jts.load(tmp_path / "fit.jts").forecast(2), expected)
    assert build_refit_reader({}, fitted).columns.calendar == fitted.data.columns.calendar
    scheme = {"origins": 2, "window": 20, "refit": False}
    assert_frame_equal(
        frames.backtest(df, 2, model=model, **scheme),
        frames.backtest(with_column, 2, **manual, **scheme),
    )
    with pytest.raises(ValueError, match="same dated interventions"):
        frames.fit(df, model={"with": model, "without": base})


@pytest.mark.parametrize(
    "times, date",
    [
        (pd.date_range("1982-12-31", periods=5, freq="ME"), "1983-02"),
        (pd.period_range("1981", periods=5, freq="Y"), "1983"),
        (pd.date_range("2024-03-04", periods=5, freq="W-MON"), "2024-03-12"),
        (pd.date_range("2024-03-31", periods=5, freq="h", tz="Europe/Berlin"), "2024-03-31 03:00"),
        (range(1897, 1902), "1899"),
    ],
)
def test_an_intervention_begins_at_the_first_step_from_its_date(times, date):
    model = dlm.Intervention(date, "slope") + dlm.Intervention(date, "pulse") + dlm.Noise()
    data = build_reader({"model": model}).read(pd.DataFrame({"ds": times, "y": 1.0}))
    assert expand_dataset(data).data.panel.values[1:].tolist() == [[0, 0, 1, 2, 3], [0, 0, 1, 0, 0]]


@pytest.mark.parametrize("scheme", [{}, {"step": 1, "window": 10, "refit": False}])
def test_backtests_count_back_from_each_series_own_end(scheme):
    df = make_panel([30, 20])
    result = frames.backtest(shuffle_rows(df), 2, level=80, **scheme, **DRIFT)
    assert list(result) == [
        "unique_id",
        "ds",
        "cutoff",
        "y",
        "forecast",
        "lo-80",
        "hi-80",
        "status",
    ]
    y = jts.stack(rows.y for _, rows in df.groupby("unique_id"))
    expected = jts.backtest(partial(sarima.fit, **DRIFT), sarima.forecast, y, 2, **scheme)
    assert_allclose(result.forecast, expected.forecast.mean.ravel())
    assert_allclose(result.y, result[["unique_id", "ds"]].merge(df).y)
    assert list(result.cutoff[::2] + pd.offsets.MonthBegin()) == list(result.ds[::2])


def test_a_backtest_equals_forecasts_from_the_rows_up_to_each_cutoff():
    df, options = (
        make_regressor_tables()[0].query("unique_id == 'a'"),
        {"x": ["price", "promo"], **DRIFT},
    )
    df = pd.concat([df, df.assign(unique_id="b", y=-df.y)])
    for cutoff, rows in frames.backtest(df, 3, origins=2, **options).groupby("cutoff"):
        expected = frames.forecast(df[df.ds <= cutoff], 3, future=df, **options)
        assert_frame_equal(rows[list(expected)].reset_index(drop=True), expected)


def test_a_series_too_short_to_backtest_fails_alone():
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT.*'s1'"):
        result = frames.backtest(make_panel([30, 3]), 2, **DRIFT)
    assert list(result.status) == ["OK"] * 6 + ["TOO_SHORT"] * 6


def test_options_with_a_value_for_each_series_are_refused_by_name():
    df = make_panel([200, 20])
    fitted = frames.fit(df, **DRIFT)
    assert list(fitted) == ["s0", "s1"]
    for name, options in {
        "start": DRIFT | {"start": fitted.fit},
        "box_cox": DRIFT | {"box_cox": [0, 1]},
        "model": {"model": jts.dlm.Level([1.0, 2.0]) + jts.dlm.Noise()},
    }.items():
        with pytest.raises(ValueError, match=f"{name} must be the same for all"):
            frames.forecast(df, 1, **options)


def test_an_absent_row_fails_alone_in_a_backtest_and_outranks_collinear():
    df = make_regressor_tables()[0].query("unique_id == 'a'").assign(flat=0.0).drop(23)
    result = frames.backtest(df, 3, origins=1, x=["price", "promo"], **DRIFT)
    assert list(result.status) == ["OK", "INVALID", "OK"]
    with pytest.warns(jts.SeriesWarning, match="COLLINEAR"):
        result = frames.backtest(df, 3, origins=1, x=["price", "flat"], **DRIFT)
    assert list(result.status) == ["COLLINEAR", "INVALID", "COLLINEAR"]


def test_a_day_that_was_never_seen_fails_alone():
    df = make_random_walk(make_days(28)).query("ds.dt.day_of_week < 6")
    with pytest.warns(jts.SeriesWarning, match="TOO_SHORT"):
        result = frames.forecast(df, 7, order=(0, 0, 0), seasonal=(0, 1, 0))
    assert list(result.status) == ["TOO_SHORT"] + ["OK"] * 6
    assert_allclose(result.forecast[1:], df.y[-6:])


def test_a_new_value_outside_the_box_cox_domain_is_named():
    fitted = frames.fit(table(make_days(), W), box_cox=0, **DRIFT)
    with pytest.raises(ValueError, match="series 'a', ds is 2024-01-10, where y is 0.*box_cox=0"):
        fitted.update(table(make_days(3, "2024-01-09"), [23, 0, 25]))
    missing = fitted.update(table(make_days(3, "2024-01-09"), [23, np.nan, 25]))
    assert list(missing.forecast(1).status) == ["OK"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_future_with_ids_under_another_name_is_refused(library):
    df, future = make_regressor_tables()
    for name in ("Unique_ID", "unique id ", "shop"):
        renamed = LIBRARIES[library](future.rename(columns={"unique_id": name}))
        with pytest.raises(ValueError, match=f"future has no column 'unique_id'.*'{name}'"):
            frames.forecast(df, 3, x="price", future=renamed)
    with pytest.raises(ValueError, match="its column 'shop' holds ids"):
        frames.forecast(df, 3, x="price", future=future.set_index("unique_id").rename_axis("shop"))
    with pytest.raises(ValueError, match="df has no column 'unique_id'.*'Unique_ID'"):
        frames.forecast(LIBRARIES[library](df.rename(columns={"unique_id": "Unique_ID"})), 3)


class LastSeason(jts.Forecaster):
    """A user's model, with a Python integer as a leaf."""

    variance: np.ndarray
    period: int

    def forecast(self, y, horizon):
        mean = y[..., np.arange(horizon) % self.period - self.period]
        return jts.Forecast.normal(mean, self.variance[..., None])


def fit_last_season(y, period=1):
    return LastSeason(np.nanvar(y, -1), period)


def test_any_fitting_function_gets_the_period_unless_it_is_bound():
    df = make_panel([30, 200])
    y = jts.stack(rows.y for _, rows in df.groupby("unique_id"))
    for options, period in [
        ({"model": fit_last_season}, 12),
        ({"model": fit_last_season, "period": 3}, 3),
        ({"model": partial(fit_last_season, period=2)}, 2),
        ({"model": lambda y: fit_last_season(y)}, 1),
    ]:
        assert_allclose(frames.forecast(df, 1, **options).forecast, y[:, -period])
    fits = frames.fit(df, model=fit_last_season).table()
    assert list(fits) == ["unique_id", "model", "status", "variance"]
    assert_allclose(fits.variance, np.nanvar(y, -1))
    past = frames.backtest(df, 1, origins=2, refit=False, model=fit_last_season)
    assert_allclose(past.forecast, y[:, -14:-12].ravel())


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_dict_of_models_adds_a_model_column(library, tmp_path):
    models = {"walk": partial(sarima.fit, **DRIFT), "last": fit_last_season}
    df = LIBRARIES[library](make_panel([30, 20]))
    for function in (frames.forecast, frames.backtest):
        result = to_pandas(function(df, 2, model=models))
        assert list(result)[:3] == ["unique_id", "model", "ds"]
        assert list(result.model[:: len(result) // 4]) == ["walk", "last"] * 2
        for name, model in models.items():
            rows = result[result.model == name].drop(columns="model").reset_index(drop=True)
            assert_frame_equal(rows, to_pandas(function(df, 2, model=model)))
    fitted = frames.fit(df, model=models)
    fits = to_pandas(fitted.table())
    assert list(fits.label[:2]) == ["ARIMA(0,1,0) with drift", "LastSeason"]
    assert list(fits.drift.isna()) == list(fits.variance.notna()) == [False, True] * 2
    assert fitted["s1"]["walk"].model.drift == fits.drift[2]
    jts.save(tmp_path / "fit.jts", fitted)
    loaded = jts.load(tmp_path / "fit.jts", like=fitted)
    assert loaded.update(df).forecast(2).equals(fitted.forecast(2))


def test_a_function_that_returns_no_forecaster_is_refused():
    df = make_panel([30, 20])
    with pytest.raises(TypeError, match="model must return a jts.Forecaster"):
        frames.forecast(df, 1, model=lambda y: y.mean(-1))
    with pytest.raises(ValueError, match="its 2 series as its first axis"):
        frames.forecast(df, 1, model=lambda y: LastSeason(np.ones(()), 1))
