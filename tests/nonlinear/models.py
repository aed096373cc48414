"""Small models that the tests share, and data for them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jts import kalman, nonlinear

KEY = jax.random.key(0)
STEPS = 12


class Affine(eqx.Module):
    matrix: jax.Array
    input_matrix: jax.Array

    def __call__(self, state, x):
        return self.matrix @ state + self.input_matrix @ x


def convert_linear_model(model):
    return nonlinear.StateSpace(
        Affine(model.transition, model.transition_input),
        model.transition_cov,
        Affine(model.observation, model.observation_input),
        model.observation_cov,
        model.initial_mean,
        model.initial_cov,
    )


LINEAR = kalman.StateSpace(
    transition=[[0.8, 0.3], [-0.2, 0.6]],
    transition_cov=[[0.3, 0.1], [0.1, 0.2]],
    observation=[[1.0, 0.5], [0.2, -1.0]],
    observation_cov=[[1.0, 0.4], [0.4, 0.8]],
    initial_mean=[0.5, -0.5],
    initial_cov=[[1.0, 0.3], [0.3, 0.5]],
    transition_input=[[0.5], [-0.3]],
    observation_input=[[0.4], [0.1]],
)
_rng = np.random.default_rng(0)
X = _rng.normal(size=(STEPS, 1))
Y = _rng.normal(size=(STEPS, 2))
Y[2, 0] = Y[5, 1] = Y[7] = np.nan
MASK = ~np.isin(np.arange(STEPS), (0, 4))


def swing_pendulum(state, xp=jnp):
    return xp.array([state[0] + 0.3 * state[1], state[1] - 0.6 * xp.sin(state[0])])


def measure_position(state, xp=jnp):
    return xp.array([xp.sin(state[0]), xp.exp(state[1] / 2)])


PENDULUM = nonlinear.StateSpace(
    swing_pendulum,
    [[0.02, 0.01], [0.01, 0.05]],
    measure_position,
    [[0.1, 0.03], [0.03, 0.2]],
    [0.8, 0.0],
    [[0.3, 0.1], [0.1, 0.2]],
)
PENDULUM_Y = np.stack([0.7 * np.cos(0.45 * np.arange(STEPS)), np.ones(STEPS)], 1) + 0.3 * Y
