"""Switching autoregressions on a panel, beside statsmodels. Both use their default starts."""

import functools
import warnings

import jax
import numpy as np

import jts
from bench.harness import Row, installed, measure, measure_on_all_cores
from jts import hmm

PEER_SAMPLE = 40


def draw_panel(form, count, length, seed=2):
    """Two-state AR(1) series, each with its own persistence, levels, coefficients and variances."""
    rng = np.random.default_rng(seed)
    stay = rng.uniform(0.8, 0.98, (count, 2, 1))
    truth = hmm.SwitchingRegression(
        np.where(np.eye(2), stay, 1 - stay),
        **{form: rng.uniform(0.5, 2, (count, 2)) * [-1, 1]},
        ar=rng.uniform(-0.2, 0.8, (count, 2, 1)),
        variance=rng.uniform(0.5, 2, (count, 2)),
    )
    return hmm.simulate(truth, length, key=jax.random.key(seed)).y


def fit_statsmodels(form, y):
    from statsmodels.tsa.api import MarkovAutoregression, MarkovRegression

    if form == "mean":
        peer = MarkovAutoregression(y, 2, 1, switching_variance=True)
    else:
        peer = MarkovRegression(y[1:], 2, exog=y[:-1], switching_variance=True)
    with warnings.catch_warnings(action="ignore"):
        try:
            return peer.fit(cov_type="none").llf
        except (np.linalg.LinAlgError, RuntimeError):
            return np.nan


def _compare(form, quick):
    y = draw_panel(form, 20 if quick else 1000, 200)
    sample, peers, expected = y[:PEER_SAMPLE], {}, []

    def score(logliks):
        logliks = np.asarray(logliks)[: len(sample)]
        expected[:] = expected or logliks
        differences = logliks - expected
        return {
            "median loglik": np.nanmedian(logliks),
            "share higher by 0.01": np.mean(differences > 0.01),
            "share lower by 0.01": np.mean(differences < -0.01),
        }

    def fit_panel(y):
        with warnings.catch_warnings(action="ignore", category=jts.SeriesWarning):
            return hmm.fit(2, y, lags=1, form=form).loglik

    if installed("statsmodels"):
        timing = measure_on_all_cores(
            functools.partial(fit_statsmodels, form), sample, quality=score
        )
        timing.seconds *= len(y) / len(sample)
        peers["statsmodels"] = timing
    work = f"{len(y):,} switching AR(1) fits of 200 steps, {form} form"
    yield Row(work, measure(lambda: fit_panel(y), quality=score), peers)
    with jax.enable_x64(True):
        timing = measure(functools.partial(jax.jit(fit_panel), y), quality=score)
    yield Row(f"{work}, under jit", timing, peers)


def intercept_form(quick):
    return _compare("intercept", quick)


def mean_form(quick):
    return _compare("mean", quick)


CASES = [intercept_form, mean_form]
