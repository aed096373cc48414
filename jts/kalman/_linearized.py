"""A filter for a univariate observation that is made Gaussian around each step's prediction."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.kalman._panel import KalmanPanel
from jts.kalman._records import compute_marginals
from jts.kalman._recursion import Belief, predict, update
from jts.kalman._system import Step


def filter_linearized(
    panel: KalmanPanel, linearize: Callable[..., tuple[Array, Array]], *inputs: Array
) -> tuple[Float[Array, "time"], Float[Array, "time"]]:
    """The predicted mean and variance of `observation @ state`, for one series with no leading gap.

    `linearize(mean, variance, *slices of inputs)` gives the value and the noise variance that
    replace each observed step's own.
    """

    def filter_step(belief: Belief, step: Step, *slices: Array) -> tuple[Belief, Any]:
        means, variances = compute_marginals(belief, step.observation)
        value, noise = linearize(means[0, 0], variances[0], *slices)
        y = jnp.where(jnp.isnan(step.y), jnp.nan, value)
        step = step._replace(y=y, observation_cov=noise[None, None])
        return predict(update(belief, step).posterior, step), (means[0, 0], variances[0])

    belief, system = panel.build_start()
    return system.scan(filter_step, belief, *inputs)[1]
