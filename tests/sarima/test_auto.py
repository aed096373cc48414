import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, sarima, stats
from jts.sarima._differencing import choose_differences
from tests.sarima.cases import load_m3, load_r_results

pytestmark = pytest.mark.filterwarnings("ignore::jts.SeriesWarning")


def pad(series, length):
    """One length for several tests, so that they share a compilation."""
    return jts.stack([np.zeros(length), *series])[1:]


def test_a_start_keeps_its_orders_unless_the_differences_change(small):
    y = pad([small[name] * scale for name in "AB" for scale in (1, 2, 3)], 64)
    expected = sarima.auto(y)
    earlier = sarima.auto(np.where(np.arange(64) < 5, np.nan, y))
    fit = sarima.auto(y, start=earlier)
    assert_allclose(fit.loglik, expected.loglik, atol=1e-6)
    assert (fit.steps < expected.steps / 5).all()
    fit = sarima.auto(y, start=sarima.SARIMA(ma=[0.3], mean=1.0))
    assert list(fit.model.label[2:4]) == ["ARIMA(0,0,1) with mean", "ARIMA(1,1,0) with drift"]


def test_the_stepwise_choices_of_r_at_any_scale(small):
    y = pad([small[name] * scale for name in "AB" for scale in (1, 1e-8, 1e8)], 64)
    fit = sarima.auto(y)
    assert [str(fit[i].model) for i in range(6)] == (
        ["ARIMA(1,0,0) with mean"] * 3 + ["ARIMA(1,1,0) with drift"] * 3
    )
    assert_allclose(fit.model.ar[:, 0], [0.54252] * 3 + [0.54310] * 3, atol=2e-5)
    assert_allclose([fit[3].model.drift, fit[3].aicc], [0.63589, 186.946], rtol=2e-5)
    expected = [[49.78218, 49.92050, 49.99555], [137.6819, 138.1382, 138.6766]]
    assert_allclose(sarima.forecast(fit.model, y, 3).mean[[0, 3]], expected, atol=1e-4)
    assert_allclose(sarima.loglik(fit.model, y), fit.loglik)


def test_degenerate_series(small):
    line, broken = 3 + 2 * np.arange(1, 41), np.r_[small["A"], np.inf]
    rows = [[4.25] * 30, [0] * 30, line, [8.5], [8.5, 9.5], [np.nan], [21, 24, 22, 25, 23], broken]
    y = pad(rows, 64)
    fit = sarima.auto(y)
    forecast = sarima.forecast(fit.model, y, 3)
    assert_array_equal(
        fit.status, [Status.CONSTANT] * 3 + [Status.TOO_SHORT] * 3 + [0, Status.INVALID]
    )
    assert_allclose(forecast.mean[:, 0], [4.25, 0, 85, 8.5, 9, np.nan, 23, np.nan])
    assert_allclose(forecast.mean[2], [85, 87, 89])
    assert_array_equal(forecast.variance[:4, 0], [0, 0, 0, np.nan])


def test_about_two_seasons(small):
    wave = 20 + 5 * np.sin(2 * np.pi * np.arange(1, 61) / 12) + small["e"]
    y = pad([wave[:n] for n in (13, 23, 24, 25, 27)], 126)
    fit = sarima.auto(y, 12)
    assert_array_equal(fit.model.seasonal[:, 1], [0, 0, 1, 1, 1])
    assert np.isfinite(sarima.forecast(fit.model, y, 18).interval()).all()


def test_intermittent_demand():
    y = 12.0 * (np.arange(1, 111) == 30)
    mean = sarima.forecast(sarima.auto(y, 52).model, y, 5).mean
    assert np.all((mean >= 0) & (mean <= 12 / 110 + 1e-9))


@pytest.mark.optimized
@pytest.mark.slow
def test_m3_is_as_documented():
    # From docs/auto.md: the mean MASE, then the percentages inside the 95% intervals, with R's d
    # and D, and of those with an AICc as low as R's. R ran on every sixth monthly series.
    for frequency, period, stride, documented_mase, percentages in [
        ("yearly", 1, 1, 2.892, (77.4, 91.5, 95.1)),
        ("quarterly", 4, 1, 1.178, (81.8, 99.1, 95.7)),
        ("monthly", 12, 6, 0.866, (91.7, 100, 97.1)),
    ]:
        y, actual = load_m3(frequency)
        fit = sarima.auto(y, period)
        forecast = sarima.forecast(fit.model, y, actual.shape[1])
        assert np.isfinite(forecast.interval()).all()
        errors = stats.mase(actual, forecast.mean, y, period)
        assert errors.mean().round(3) <= documented_mase

        d, D, aicc, mase, _ = load_r_results(frequency).T
        assert errors[::stride].mean() <= mase.mean()
        lower, upper = forecast.interval()
        sample = fit[::stride]
        same = (sample.model.order[:, 1] == d) & (sample.model.seasonal[:, 1] == D)
        inside = ((lower <= actual) & (actual <= upper))[::stride]
        shares = inside, same, sample.aicc[same] <= aicc[same] + 0.01
        for share, percentage in zip(shares, percentages, strict=True):
            assert round(100 * share.mean(), 1) >= percentage


def test_a_mean_of_zero_does_not_win_on_its_penalty():
    y = pad([[40, 30, 80, 50], [-40, -30, -80, -50], [40, -1, 80, 50], [4, -3, -8, 5]], 64)
    mean = sarima.forecast(sarima.auto(y).model, y, 3).mean[:, 0]
    assert_allclose(mean, [50, -50, 42.25, 0])


def test_a_pattern_that_repeats_within_the_ordinary_lags(small):
    patterns = [500, 200], [500, 200, 300]
    y = pad([np.resize(pattern, 36) + 3 * small["e"][:36] for pattern in patterns], 64)
    mean = sarima.forecast(sarima.auto(y).model, y, 3).mean
    assert_allclose(mean, [np.resize(pattern, 3) for pattern in patterns], atol=10)


def test_exactly_two_seasons_and_a_month_that_was_never_observed():
    shape = np.array([75, 80, 90, 100, 105, 110, 110, 105, 100, 110, 140, 260])
    noise = 3 * np.random.default_rng(0).normal(size=(101, 36))
    y = pad([np.tile(shape, 2) + noise[0, :24], *(100 + noise[1:, :24])], 126)
    fit = sarima.auto(y, 12)
    assert_array_equal(fit.model.seasonal[:, 1], [1] + [0] * 100)
    assert_allclose(sarima.forecast(fit.model, y, 12).mean[0], shape, atol=10)

    y = np.tile(shape + noise[0, :12], (2, 3)) + noise[1]
    y[0, 2::12] = y[1, 2] = np.nan
    D = choose_differences(y, None, None, 12, (0, 2), (0, 1), np.float64)[1]
    assert_array_equal(D, [0, 1])


def test_no_difference_makes_a_regressor_constant(small, x64):
    t = np.arange(60.0)
    y = small["B"] + np.resize([30, 0, -10, -20], 60)
    x = np.stack([t / 10, t % 4 == 0, small["x1"]])[..., None]
    d, D = choose_differences(small["B"], x, None, 1, (0, 2), (0, 0), np.float64)
    assert_array_equal(d, [0, 1, 1])
    d, D = choose_differences(y, x, None, 4, (0, 2), (0, 1), np.float64)
    assert_array_equal(D, [0, 0, 1])


def test_float32_differences_compile_no_float64(small, caplog):
    y, x = 1e9 + small["B"][:47], small["x1"][:47, None].astype(np.float32)
    with jax.enable_x64(True), jax.log_compiles():
        d, D = choose_differences(y, x, None, 5, (0, 2), (0, 1), np.float32)
    assert (d, D) == (1, 0)
    compiled = [line for line in caplog.messages if line.startswith("Compiling")]
    assert compiled and not any("float64[" in line for line in compiled)


def test_max_steps_limits_each_candidate(small):
    options = {"order": (1, 0, 0), "constant": True}
    assert sarima.auto(small["A"], **options, max_steps=2).status == Status.NOT_CONVERGED


@pytest.mark.optimized
def test_a_series_gets_the_same_model_alone_and_the_panel_compiles_nothing_new(compilations):
    y, _ = load_m3("yearly")
    sarima.auto(y[:3])
    compilations.clear()
    panel = sarima.auto(y)
    assert not compilations
    for i in range(0, 600, 40):
        history = y[i, -33:] if np.isnan(y[i, -34]) else y[i]
        alone = sarima.auto(history)
        assert str(alone.model) == str(panel[i].model)
        assert_allclose(alone.loglik, panel.loglik[i], rtol=1e-9)


def test_the_padded_model_acts_as_each_ordinary_one(small):
    y = pad([small["A"], small["B"]], 64)
    fit = sarima.auto(y)
    for i in range(2):
        assert_allclose(sarima.residuals(fit.model, y)[i], sarima.residuals(fit[i].model, y[i]))
    errors, alone = sarima.stderr(fit.model, y), sarima.stderr(fit[1].model, y[1])
    assert_allclose(errors.ar[1], [alone.ar[0], *[np.nan] * 4])
    assert_allclose([errors.mean[1], errors.drift[1]], [np.nan, alone.drift])
    assert "1  ARIMA(1,1,0) with drift" in sarima.summary(fit)


def test_exhaustive_search_with_regressors_and_holes_scores_each_candidate(small):
    y, x = small["A"] + 2 * small["x1"], small["x1"]
    y[[5, 30]] = np.nan
    fit = sarima.auto(
        y, x=x, max_order=(2, 1, 1), criterion="bic", search="exhaustive", candidates=True
    )
    table = fit.candidates
    # The mean exceeds the standard deviation, so each of the 3 x 2 orders is tried with it alone.
    tried = table.orders[table.verdicts != sarima.Verdict.NOT_TRIED]
    assert sorted(tried.tolist()) == [[p, q, 0, 0, 1] for p in range(3) for q in range(2)]
    assert_allclose(fit.bic, table.scores[table.verdicts == sarima.Verdict.SCORED].min())
    assert str(fit.model) == "ARIMA(1,0,0) with mean and 1 regressor"
    assert_allclose(fit.bic, sarima.fit(y, (1, 0, 0), x=x).bic)
    # With no mean, an autoregression has to carry the level of 50.
    options = {"max_order": (2, 1, 1), "search": "exhaustive", "candidates": True}
    assert "near unit root" in str(sarima.auto(y, x=x, constant=False, **options).candidates)


def test_fixed_orders_under_jit_with_a_chosen_power(x64):
    y = load_m3("yearly")[0][:5]

    def choose(y):
        return sarima.auto(
            y, order=(None, 1, 0), max_order=(2, 2, 2), constant=True, box_cox="auto"
        )

    fit, traced = choose(y), jax.jit(choose)(y)
    assert_array_equal(fit.model.order[:, 1:], [[1, 0]] * 5)
    assert fit.model.constant.all()
    assert_array_equal(traced.model.order, fit.model.order)
    assert_allclose(traced.loglik, fit.loglik, rtol=1e-6)
    assert_allclose(fit.model.box_cox, stats.box_cox_lambda(y, lower=0, upper=2))


@pytest.mark.parametrize(
    "options", [{"criterion": "hqic"}, {"search": "grid"}, {"max_order": 3}, {"period": 0}]
)
def test_mistakes_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sarima.auto(np.ones(20), **options)
