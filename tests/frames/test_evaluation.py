"""Scores of tables equal those of `jts.stats` on arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jts
from jts import frames, stats
from tests.frames.forecasters import IDS, MODELS, fit_last_value, make_sales
from tests.frames.tables import LIBRARIES, make_panel, shuffle_rows, table, to_pandas

SALES = make_sales()
Y = SALES.y.to_numpy().reshape(6, -1)
OPTIONS = {"id_col": IDS, "period": 4}


@pytest.mark.parametrize("library", LIBRARIES)
def test_scores_by_series_equal_those_on_arrays(library):
    convert = LIBRARIES[library]
    past = frames.backtest(SALES, 5, origins=1, id_col=IDS, model=fit_last_value)
    scores = frames.evaluate(convert(shuffle_rows(past)), convert(SALES), by="series", **OPTIONS)
    assert type(scores) is type(convert(SALES))
    scores = to_pandas(scores)
    assert (
        list(scores.model[:2]) == ["forecast", "seasonal_naive"] and scores.store.dtype == "int16"
    )
    scores, history, actual = scores[::2], Y[:, :-5], Y[:, -5:]
    forecast = jts.forecast(fit_last_value(history), history, 5)
    for name in ("mae", "rmse", "wape", "bias"):
        assert_allclose(scores[name], getattr(stats, name)(actual, forecast.mean))
    for name in ("mase", "rmsse"):
        assert_allclose(scores[name], getattr(stats, name)(actual, forecast.mean, history, 4))
    losses = [stats.pinball_loss(actual, forecast.quantile(p), p) for p in (0.025, 0.1, 0.9, 0.975)]
    assert_allclose(scores.pinball, np.mean(losses, 0))
    assert_allclose(scores.crps, stats.crps(actual, forecast), rtol=1e-3)
    assert_allclose(scores["coverage-80"], stats.coverage(actual, *forecast.interval(0.8)))


@pytest.mark.parametrize("values", [[0, 0, 1, 9], [2, 2, 2, 2], [-5, 1, 2, 2]])
def test_crps_is_exact_for_skewed_and_degenerate_intervals(values):
    actual = np.array([-20.0, 0, 0.5, 2, 7, 90])
    ends = dict(zip(["lo-95", "lo-80", "hi-80", "hi-95"], values, strict=True))
    rows = pd.DataFrame({"ds": range(3, 9), "y": actual, "forecast": 1.0, **ends})
    scores = frames.evaluate(rows, table(range(3)).drop(columns="unique_id"), by="step")
    probabilities = (np.arange(200_000) + 0.5) / 200_000
    quantiles = jts.Forecast.from_quantiles([0.025, 0.1, 0.9, 0.975], values).quantile(
        probabilities
    )
    errors = actual[:, None] - quantiles
    assert_allclose(scores.crps[::2], 2 * (errors * (probabilities - (errors < 0))).mean(1), 1e-4)


def test_the_baseline_is_the_seasonal_naive_family():
    df = SALES.drop(index=[3, 21, 22])
    past = frames.backtest(df, 6, model={"own": jts.baselines.fit_seasonal_naive}, **OPTIONS)
    scores = frames.evaluate(past, df, by=["cutoff", "step"], **OPTIONS)
    assert list(scores)[:4] == ["cutoff", "step", "model", "mae"] and len(scores) == 3 * 6 * 2
    assert_allclose(scores.mae[::2], scores.mae[1::2])
    scores = frames.evaluate(past[past.store == 20], df, **OPTIONS)
    assert_allclose(*scores.drop(columns="model").to_numpy(float))


def test_totals_over_series_average_scaled_scores_and_count_failures():
    past = frames.backtest(SALES, 2, id_col=IDS, model=MODELS)
    past.loc[:2, "forecast"], past.loc[7, "y"] = np.nan, np.nan
    options = {"baseline": False, **OPTIONS}
    scores, each = (frames.evaluate(past, SALES, by=by, **options) for by in ((), "series"))
    assert scores[["count", "failed"]].to_numpy().tolist() == [[33, 3], [35, 0]]
    assert_allclose(scores[["mase", "rmsse"]], each.groupby("model")[["mase", "rmsse"]].mean())
    assert_allclose(scores.mae, (past.y - past.forecast).abs().groupby(past.model).mean())


def test_a_forecast_is_scored_against_later_rows():
    options = {"id_col": IDS, "model": MODELS}
    forecast = frames.forecast(SALES, 2, as_of="2024-07-08", **options)
    past = frames.backtest(SALES, 2, origins=1, **options)
    assert frames.evaluate(forecast, SALES, **OPTIONS).equals(
        frames.evaluate(past, SALES, **OPTIONS)
    )


def test_a_huge_series_does_not_round_the_scale_of_a_small_one():
    df = make_panel([20, 20])
    scaled = df.assign(y=df.y * np.where(df.unique_id == "s0", 1e15, 1e-9))
    scores = [
        frames.evaluate(frames.backtest(rows, 2, model=fit_last_value), rows)
        for rows in (df, scaled)
    ]
    assert_allclose(scores[0].rmsse, scores[1].rmsse)


def test_each_series_gets_the_model_with_the_best_backtest(tmp_path):
    df = SALES.assign(y=SALES.y + 20 * (SALES.item == "b") * SALES.index)
    options = {"id_col": IDS, "model": MODELS}
    fitted = frames.select_models(df, 2, metric="mae", **options)
    scores = frames.evaluate(
        frames.backtest(df, 2, **options), df, by="series", baseline=False, id_col=IDS
    )
    best = scores.loc[scores.groupby(IDS).mae.idxmin(), [*IDS, "model"]]
    assert list(fitted.table().model) == list(best.model) and best.model.nunique() == 2
    assert fitted.forecast(2).equals(frames.forecast(df, 2, **options).merge(best))
    assert type(fitted[3, "b"].model).__name__ == "LastValue"
    assert len(fitted.predict_in_sample()) == len(df)
    assert frames.fit(df, start=fitted, model=MODELS).table().equals(fitted.table())


def test_wrong_arguments_are_named():
    past = frames.backtest(SALES, 2, id_col=IDS, model=MODELS)
    with pytest.raises(ValueError, match="no column 'forecast'"):
        frames.evaluate(SALES, SALES, id_col=IDS)
    with pytest.raises(ValueError, match="by must hold"):
        frames.evaluate(past, SALES, by="week", id_col=IDS)
    with pytest.raises(ValueError, match="a dict of two or more"):
        frames.select_models(SALES, 2, id_col=IDS)
