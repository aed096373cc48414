"""Likelihood terms for each step, and the Bayesian examples."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import jts
from jts import dlm, hmm, kalman, sarima
from tests.kalman.dense import Joint, random_case

EXAMPLES = Path(__file__).parent.parent / "examples"
Y = np.random.default_rng(0).normal(size=12).cumsum()
GAPPED = np.where(np.isin(np.arange(12), [3, 4, 9]), np.nan, Y)


def compute_dense_terms(model, y, x=None):
    """The differences between the dense log-likelihoods of successive prefixes."""
    y, joint = y.reshape(len(y), -1), Joint(model, len(y), x)
    prefixes = [np.where(np.arange(len(y))[:, None] <= t, y, np.nan) for t in range(len(y))]
    return np.diff([0, *(joint.condition(prefix)[0] for prefix in prefixes)])


def test_kalman_terms():
    model, y, x = random_case(1, 3, 2, "diffuse")
    terms = kalman.loglik(model, y, x, per_step=True)
    assert_allclose(terms, compute_dense_terms(model, y, x), atol=1e-9)


def test_dlm_terms():
    model = dlm.Trend(0.3, 0.1) + dlm.Noise()
    terms = dlm.loglik(model, np.append(np.nan, GAPPED), per_step=True)
    assert_allclose(terms, [0, *compute_dense_terms(model.state_space(), GAPPED)], atol=1e-9)


def test_sarima_terms():
    walk = sarima.SARIMA(order=(0, 1, 0), drift=0.5, sigma2=2.0)
    panel = jts.stack([Y[:9], GAPPED])
    for y, terms in zip(panel, sarima.loglik(walk, panel, per_step=True), strict=True):
        times, expected = np.flatnonzero(~np.isnan(y)), np.zeros(12)
        gaps = np.diff(times)
        expected[times[1:]] = scipy.stats.norm.logpdf(
            np.diff(y[times]), gaps / 2, (2 * gaps) ** 0.5
        )
        assert_allclose(terms, expected, atol=1e-12)


def test_hmm_terms():
    initial, transition = np.array([0.6, 0.4]), np.array([[0.8, 0.2], [0.3, 0.7]])
    model = hmm.HMM(initial, transition, hmm.Gaussian([0.0, 1.0], 1.0))
    densities = np.nan_to_num(scipy.stats.norm.pdf(GAPPED[:6, None], [0, 1]), nan=1)
    paths = np.array(list(itertools.product((0, 1), repeat=6)))
    priors = initial[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1)
    likelihoods = priors @ densities[np.arange(6), paths].cumprod(1)
    expected = np.diff(np.log([1, *likelihoods]))
    assert_allclose(hmm.loglik(model, GAPPED[:6], per_step=True), expected, atol=1e-12)


@pytest.mark.optimized
def test_the_hierarchical_example_recovers_its_parameters():
    pytest.importorskip("numpyro")
    draws, truths, waic = runpy.run_path(EXAMPLES / "bayesian_shops.py")["main"](["--draws", "150"])
    for name, truth in truths.items():
        assert abs(draws[name].mean() - truth) < 3 * draws[name].std() < abs(truth) * 2, name
    assert np.isfinite(waic)


@pytest.mark.optimized
def test_the_counterfactual_example_recovers_the_lift():
    pytest.importorskip("blackjax")
    stds, lifts = runpy.run_path(EXAMPLES / "bayesian_impact.py")["main"](["--draws", "150"])
    assert abs(lifts.mean() - 5) < 3 * lifts.std() < 5
    assert_allclose(stds[2], 1, rtol=0.3)
