"""Fits. Nearly all have a period of 4 and a panel's axis, and so share one compilation."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jts
from jts import Status, ets
from jts.ets._form import FORMS
from jts.ets._problem import has_stable_roots
from tests.ets.cases import PANEL, PERIOD, REFERENCE, Y, build_model, compute_r_constant

PAIR = np.stack([Y, Y[::-1]])


@pytest.fixture(scope="module")
def chosen():
    return ets.auto(PANEL, PERIOD)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reaches_r_or_better(form):
    fit = ets.auto(PAIR, PERIOD, form=form)[0]
    assert (fit.status, fit.model.form) == (Status.OK, form)
    assert fit.aicc - compute_r_constant(len(Y)) < REFERENCE["aicc"][FORMS.index(form)] + 1e-4
    assert_allclose(ets.loglik(fit, Y), fit.loglik, rtol=1e-10)


def test_auto_reaches_r_or_better(chosen):
    assert (
        chosen.aicc - compute_r_constant(chosen.nobs) < np.add(REFERENCE["panel_aicc"], 1e-4)
    ).all()
    assert len(set(chosen.model.form)) > 3


def test_auto_has_the_lowest_criterion_of_its_candidates(chosen):
    forms = [f for f in FORMS if f[1] != "M" and not (f[0] == "A" and f[-1] == "M")]
    scores = [ets.auto(PANEL, PERIOD, form=form).aicc for form in forms]
    assert_allclose(chosen.aicc, np.min(scores, 0), atol=1e-2)


def test_estimates_lie_in_the_region(chosen):
    alpha, beta, gamma, phi = (
        chosen.get_parameters()[n] for n in ("alpha", "beta", "gamma", "phi")
    )
    excess = [1e-4 - alpha, alpha - 0.9999, beta - alpha, gamma + alpha - 1, 0.8 - phi, phi - 0.98]
    assert np.nanmax(excess) < 1e-15
    totals = [{"N": 0, "A": 0, "M": PERIOD}[form[-1]] for form in chosen.model.form]
    assert_allclose(chosen.model.initial_season.sum(-1), totals, atol=1e-10)


def test_admissibility_equals_the_roots_of_the_polynomial(x64):
    period, fractions = 12, np.random.default_rng(0).uniform(size=(4, 200))
    alpha, phi = fractions[0], np.minimum(0.8 + 0.3 * fractions[3], 1)
    parameters = alpha, alpha * fractions[1], (1 - alpha) * fractions[2] ** 4, phi
    expected = []
    for a, b, g, p in zip(*parameters, strict=True):
        inner = a + b - a * p
        roots = np.roots([1, a + b - p, *[inner] * (period - 2), inner + g - 1, p * (1 - a - g)])
        expected.append(np.abs(roots).max() <= 1 + 1e-8)
    assert 0 < sum(expected) < len(expected)
    assert_array_equal(jax.vmap(lambda *p: has_stable_roots(p, period))(*parameters), expected)


def test_one_series_of_a_panel_is_an_ordinary_model(chosen):
    expected = jts.forecast(chosen, PANEL, 8)
    for i in (0, 1, 22, 23):
        model = chosen[i].model
        assert type(model) is ets.ETS
        assert model.label == chosen.model.label[i]
        actual = jts.forecast(model, PANEL[i], 8)
        assert_allclose([actual.mean, actual.variance], [expected.mean[i], expected.variance[i]])


def test_blocks_of_different_lengths_concatenate(chosen):
    blocks = ets.auto(PANEL[:4, -24:], PERIOD), ets.auto(PANEL[4:], PERIOD)
    joined = jax.tree.map(lambda *leaves: np.concatenate(leaves), *blocks)
    jax.tree.map(assert_array_equal, joined, chosen)


def test_units_do_not_matter(chosen):
    for factor in (1e-8, 1e8):
        scaled = ets.auto(PANEL * factor, PERIOD)
        assert_array_equal(scaled.model.form, chosen.model.form)
        assert_allclose(scaled.model.alpha, chosen.model.alpha, atol=1e-5)
    additive, shifted = (ets.auto(PANEL + shift, PERIOD, form="AZZ") for shift in (0, -1e9))
    assert_allclose(shifted.loglik, additive.loglik, atol=1e-4)


def test_hard_inputs_get_a_status_each():
    series = {
        "zeros and a season": (np.tile([0.0, 4, 9, 3], 6), Status.CONSTANT, [0, 4, 9, 3]),
        "constant": (np.full(30, 4.25), Status.CONSTANT, [4.25] * 4),
        "zeros": (np.zeros(30), Status.CONSTANT, [0] * 4),
        "line": (3 + 2 * np.arange(1.0, 41), Status.CONSTANT, [85, 87, 89, 91]),
        "one point": ([8.5], Status.TOO_SHORT, [8.5] * 4),
        "two points": ([8.5, 9.5], Status.TOO_SHORT, [9] * 4),
        "five points": ([21.0, 24, 22, 25, 23], Status.OK, [23] * 4),
        "empty": ([np.nan], Status.TOO_SHORT, [np.nan] * 4),
        "infinite": (np.r_[Y, np.inf, Y], Status.INVALID, [np.nan] * 4),
    }
    histories, statuses, means = zip(*series.values(), strict=True)
    y = jts.stack(histories)
    with pytest.warns(jts.SeriesWarning):
        fit = ets.auto(y, PERIOD)
    with pytest.warns(jts.SeriesWarning):
        forecast = jts.forecast(fit, y, 4)
    assert_array_equal(fit.status, statuses)
    assert_allclose(forecast.mean, means, atol=1e-6)
    assert_array_equal(fit.model.form[:4], ["ANA", "ANN", "ANN", "AAN"])
    assert_array_equal(forecast.variance[:5, 0], [0, 0, 0, 0, np.nan])


def test_a_multiplicative_form_needs_positive_data_and_enough_of_it():
    with pytest.warns(jts.SeriesWarning):
        fit = ets.fit(jts.stack([Y, np.r_[Y, 0], Y[:5]]), "MAM", PERIOD)
    assert_array_equal(fit.status, [Status.OK, Status.INVALID, Status.TOO_SHORT])
    assert_array_equal(np.isnan(fit.model.alpha), [False, True, True])


@pytest.mark.filterwarnings("ignore::jts.SeriesWarning")
def test_a_steep_decline_finds_a_feasible_start():
    y = np.stack([100 * rate ** np.arange(30.0) * Y / Y[0] for rate in (0.6, 1.6)])
    for form in ("MAA", "MAM", "MNA"):
        assert np.isfinite(ets.fit(y, form, PERIOD).loglik).all()


def test_fixed_values_are_held_and_not_counted():
    free = ets.fit(PAIR, "MAdM", PERIOD)
    constrained = ets.fit(PAIR, "MAdM", PERIOD, fixed={"gamma": 0.7, "initial_level": 52.0})
    assert_allclose(
        [constrained.model.gamma, constrained.model.initial_level], [[0.7, 0.7], [52, 52]]
    )
    assert (constrained.model.alpha <= 0.3 + 1e-12).all()
    assert_array_equal(constrained.num_params, free.num_params - 2)
    assert (constrained.loglik < free.loglik).all()
    with pytest.raises(ValueError, match="fixed cannot hold sigma2"):
        ets.fit(PAIR, "ANN", fixed={"sigma2": 1.0})


def test_beta_can_be_bounded_or_fixed_in_auto():
    y = 50 + np.random.default_rng(0).normal(size=(2, 60)).cumsum(1).cumsum(1)
    assert (ets.auto(y, PERIOD).model.beta > 0.5).all()
    assert_allclose(ets.auto(y, PERIOD, form="AAN", max_beta=0.1).model.beta, 0.1)
    assert_allclose(ets.auto(y, PERIOD, form="AAZ", fixed={"beta": 0.2}).model.beta, 0.2)


def test_a_start_at_the_optimum_saves_steps(chosen):
    cold = ets.fit(PAIR, "MAM", PERIOD)
    warm = ets.fit(PAIR, "MAM", PERIOD, start=cold)
    assert_allclose(warm.loglik, cold.loglik)
    assert (warm.steps <= 3).all()
    again = ets.auto(PANEL, PERIOD, start=chosen)
    assert (again.aicc < chosen.aicc + 1e-6).all() and again.steps.sum() < chosen.steps.sum() / 2


def test_a_start_whose_form_no_longer_suits_is_ignored():
    negative = PANEL - 2 * np.nanmax(PANEL)
    start = ets.auto(PANEL, PERIOD, form="MAM")
    expected = ets.auto(negative, PERIOD).aicc
    assert_allclose(ets.auto(negative, PERIOD, start=start).aicc, expected)


def test_too_few_steps_are_reported():
    with pytest.warns(jts.SeriesWarning, match="NOT_CONVERGED"):
        ets.fit(PAIR, "MAM", PERIOD, max_steps=1)


def test_a_history_that_starts_later_gets_new_initial_states():
    fit, later = ets.fit(PAIR, "MAM", PERIOD), jts.stack([PAIR[0, 5:], PAIR[1]])
    refit = ets.fit(later, "MAM", PERIOD, start=fit, fixed=("alpha", "beta", "gamma"))
    actual = jts.forecast(fit, later, 8).mean
    assert_allclose(actual[0], jts.forecast(refit, later, 8).mean[0], rtol=1e-6)
    assert_array_equal(actual[1], jts.forecast(fit, PAIR, 8).mean[1])
    stale = jts.forecast(dataclasses.replace(fit.model, checksums=None), later, 8).mean
    assert np.abs(stale[0] / actual[0] - 1).max() > 0.05


def test_regressors_are_estimated_and_a_useless_one_is_flagged():
    rng = np.random.default_rng(0)
    x = np.stack([rng.normal(size=208), np.ones(208)], -1)
    y = 50 + 0.3 * rng.normal(size=208).cumsum() + rng.normal(size=208) + 3 * x[:, 0]
    with pytest.warns(jts.SeriesWarning, match="COLLINEAR"):
        fit = ets.fit(y[:200], "ANN", x=x[:200])
    assert_allclose(fit.model.coef, [3, 0], atol=0.2)
    assert fit.num_params == 4
    effect = x @ fit.model.coef
    plain = dataclasses.replace(fit.model, coef=None, checksums=None)
    assert_allclose(ets.loglik(plain, (y - effect)[:200]), fit.loglik)
    forecast = jts.forecast(fit, y[:200], 8, x=x[:200], x_future=x[200:])
    assert_allclose(forecast.mean, jts.forecast(plain, (y - effect)[:200], 8).mean + effect[200:])


def test_a_period_above_24_recovers_its_parameters():
    season = 1 + 0.3 * np.sin(2 * np.pi * np.arange(52) / 52)
    model = build_model("MNM", gamma=0.0, initial_season=season, sigma2=1e-3)
    y = jts.sample_paths(model, [np.nan], 250, key=jax.random.key(0), paths=1)[0]
    fit = ets.auto(y, 52)
    assert (fit.model.form, fit.status) == ("MNM", Status.OK)
    assert abs(fit.model.alpha - 0.4) < 0.15
    assert_allclose(fit.model.initial_season, season, atol=0.06)


def test_another_optimizer_finds_the_same_optimum():
    expected = ets.auto(PAIR, PERIOD, form="MAN").loglik
    actual = ets.fit(PAIR, "MAN", optimizer=jts.optimize.bfgs()).loglik
    assert_allclose(actual, expected, atol=1e-5)


def test_the_accelerator_form_equals_the_cpu_form(accelerator_forms):
    with accelerator_forms():
        fit = ets.auto(PANEL[:4:2], form="ZZN")
    assert_allclose(fit.loglik, ets.auto(PANEL[:4:2], PERIOD, form="ZZN").loglik, rtol=1e-8)


def test_tables_backtests_summaries_and_files_take_it(chosen, tmp_path):
    dates = pd.date_range("2000-01-01", periods=PANEL.shape[1], freq="QS")
    table = pd.DataFrame(PANEL.T, dates).rename_axis("ds").reset_index()
    table = table.melt("ds", var_name="unique_id", value_name="y").dropna()
    table = table.astype({"unique_id": int})
    expected = jts.forecast(chosen, PANEL, 8).mean
    result = jts.frames.forecast(table, 8, model=ets.auto)
    assert_allclose(result["forecast"].to_numpy().reshape(expected.shape), expected)

    def fit(y):
        return ets.auto(y, PERIOD)

    y = PANEL[-4::2]
    backtest = jts.backtest(fit, jts.forecast, y, 4, step=1, window=40, refit=False)
    last_origin = jts.forecast(fit(y[:, -46:-6]), y[:, -44:-4], 4)
    assert_allclose(backtest.forecast.mean[:, -1], last_origin.mean)
    assert chosen[1].model.label in jts.summary(chosen[1], PANEL[1])
    assert jts.summary(chosen).startswith("24 series")
    jts.save(tmp_path / "fit.jts", chosen)
    assert_array_equal(jts.forecast(jts.load(tmp_path / "fit.jts"), PANEL, 8).mean, expected)
