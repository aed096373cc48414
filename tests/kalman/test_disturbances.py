"""Smoothed disturbances equal those of one dense joint Gaussian."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jts import kalman
from tests.kalman.dense import Joint, get_field, random_case

MIXED = ("diffuse", "known", "stationary", "diffuse")


def condition_noises(model, y, x):
    """Each noise is a linear function of the states and observations, less its prior mean."""
    steps, n, p = len(y), model.num_states, model.num_observed
    joint = Joint(model, steps, x)
    _, mean, cov = joint.condition(y)
    states, observations = np.split(np.eye(len(mean)), [steps * n])
    states, observations = states.reshape(steps, n, -1), observations.reshape(steps, p, -1)
    maps = (
        [observations[t] - get_field(model, "observation", t) @ states[t] for t in range(steps)],
        [states[t + 1] - get_field(model, "transition", t) @ states[t] for t in range(steps - 1)],
    )
    for rows in map(np.array, maps):
        variance, prior = (np.sum(rows @ matrix * rows, -1) for matrix in (cov, joint.cov))
        yield rows @ (mean - joint.mean), variance, prior - variance


@pytest.mark.parametrize(
    "leading_gap", [0, pytest.param(8, marks=pytest.mark.slow)], ids=["mixed", "leading gap"]
)
def test_disturbances_equal_the_dense_ones(leading_gap):
    if leading_gap:
        model, y, x = random_case(6, 2, 1, "diffuse", steps=20)
        model = kalman.StateSpace(**vars(model) | {"transition": [[0.9, 0.1], [0, 0.3]]})
        y[:leading_gap] = np.nan
    else:
        model, y, x = random_case(4, 4, 3, MIXED, varying=True, noise_rank=2)
        y[0] = 1.0
    result = kalman.smooth_disturbances(model, y, x)
    expected = condition_noises(model, y, x)
    for actual, (mean, variance, explained) in zip(result, expected, strict=True):
        steps = slice(leading_gap, len(mean))
        assert_allclose(actual.mean[steps], mean[steps], atol=1e-6)
        assert_allclose(actual.variance[steps], variance[steps], atol=1e-6)
        residual = actual.auxiliary_residual[steps]
        is_defined = np.isfinite(residual)
        assert is_defined.mean() > 0.5
        scores = mean[steps][is_defined] / np.sqrt(explained[steps][is_defined])
        assert_allclose(residual[is_defined], scores, atol=1e-5)
    assert np.isnan(result.observation.auxiliary_residual[np.isnan(y)]).all()
    assert np.isnan(result.transition.auxiliary_residual[-1]).all()
    # A diffuse state absorbs every shock before the first observation.
    assert np.isnan(result.transition.auxiliary_residual[:leading_gap]).all()
    assert np.all(result.transition.mean[:leading_gap] == 0)
    for variance in result.transition.variance[:leading_gap]:
        assert_allclose(variance, np.diag(model.transition_cov))
