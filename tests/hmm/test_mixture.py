"""Mixture emissions, against the HMM that has a state for each component."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jts
from jts import hmm

TRANSITION, WEIGHTS = np.array([[0.9, 0.1], [0.2, 0.8]]), np.array([[0.3, 0.7], [0.6, 0.4]])
# The components of the two states alternate, so no split of the values separates the states.
COMPONENTS = hmm.Gaussian(
    [[-6.0, 1], [2, 0], [-2, 0], [6, 1]], [[1, 1], [0.5, 1], [0.5, 2], [1, 1]]
)
TRUTH = hmm.HMM([0.5, 0.5], TRANSITION, hmm.Mixture(WEIGHTS, COMPONENTS))


@pytest.fixture(scope="module")
def simulation():
    states, y = hmm.simulate(TRUTH, 500, key=jax.random.key(0))
    y[np.random.default_rng(0).random(y.shape) < 0.05] = np.nan
    return states, y


def compute_expanded_loglik(model, y):
    weights = model.emission.weights.ravel()
    transition = np.kron(model.transition, np.ones((2, 2))) * weights
    expanded = hmm.HMM(model.initial.repeat(2) * weights, transition, model.emission.components)
    return hmm.loglik(expanded, y)


def test_random_starts_find_interleaved_components(simulation):
    _, y = simulation
    fit = hmm.fit(2, y, components=2, tolerance=1e-12)
    assert fit.status == jts.Status.OK and fit.num_params == 1 + 2 + 2 + 16
    assert_allclose(fit.loglik, compute_expanded_loglik(fit.model, y))
    assert fit.loglik > compute_expanded_loglik(TRUTH, y)
    means = sorted(np.sort(fit.model.emission.components.mean[:, 0].reshape(2, 2)).tolist())
    assert_allclose(means, [[-6, 2], [-2, 6]], atol=0.3)
    free, rng = jts.unconstrain(fit.model.emission), np.random.default_rng(1)
    change = jax.tree.map(lambda leaf: 1e-3 * rng.normal(size=leaf.shape), free)
    for move in (np.add, np.subtract):
        emission = jts.constrain(jax.tree.map(move, free, change))[0]
        moved = hmm.HMM(fit.model.initial, fit.model.transition, emission)
        assert compute_expanded_loglik(moved, y) < fit.loglik


@pytest.mark.slow
@pytest.mark.parametrize("emission", ["gaussian", "full_gaussian"])
def test_known_states_give_the_mixture_of_each(simulation, emission):
    states, y = simulation
    fitted = hmm.fit_supervised(2, y, states, emission=emission, components=2).model.emission
    assert_allclose(
        np.sort(fitted.components.mean[:, 0].reshape(2, 2)), [[-6, 2], [-2, 6]], atol=0.3
    )
    assert_allclose(np.sort(fitted.weights), np.sort(WEIGHTS), atol=0.08)
