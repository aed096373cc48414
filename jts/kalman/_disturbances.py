"""The disturbance smoother (Koopman 1993), and auxiliary residuals (Harvey & Koopman 1992)."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.precision import apply_precision_policy
from jts.kalman._algebra import matmul
from jts.kalman._backward import (
    SavedUpdate,
    SmootherState,
    build_final_state,
    compute_smoothing_errors,
    filter_and_save,
    smooth_step,
)
from jts.kalman._inputs import check_data
from jts.kalman._model import StateSpace
from jts.kalman._panel import KalmanPanel, build_panel
from jts.kalman._records import Record
from jts.kalman._recursion import Belief
from jts.kalman._system import Step, System
from jts.kalman._unknowns import Unknowns, resolve_unknowns


class Disturbance(NamedTuple):
    """A noise term at each step, given all the data.

    Attributes:
        mean: The smoothed disturbance.
        variance: Its variance given the data.
        auxiliary_residual: `mean` divided by its own standard deviation under the model: the z
            statistic of an extra shock at that step. It is defined even if the noise has variance
            0, and is NaN where the data cannot reveal such a shock.
    """

    mean: Float[Tensor, "*shape"]
    variance: Float[Tensor, "*shape"]
    auxiliary_residual: Float[Tensor, "*shape"]


class Disturbances(NamedTuple):
    """The noise of the observations, `(..., time, p)`, and that of the states, `(..., time, n)`.

    Entry `t` of `transition` belongs to the move from `t` to `t + 1`, as in `StateSpace`.
    """

    observation: Disturbance
    transition: Disturbance


@apply_precision_policy("model", "y", "x")
def smooth_disturbances(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    dtype: DTypeLike | None = None,
) -> Disturbances:
    """Both noises given all the data, with the auxiliary residuals that find outliers and breaks.

    The results are exact through the diffuse steps. The arguments are those of `loglik`.

    >>> model = jts.kalman.StateSpace([[1.0]], [[0.1]], [[1.0]], [[1.0]])
    >>> result = jts.kalman.smooth_disturbances(model, [0.0, 0, 0, 5, 5, 5])
    >>> int(np.nanargmax(result.transition.auxiliary_residual[:, 0]))
    2
    """
    return smooth_panel_disturbances(build_panel(model, *check_data(model, y, x, mask)))


def smooth_panel_disturbances(
    panel: KalmanPanel, rows: Float[Tensor, "r n"] | None = None
) -> Disturbances:
    """`smooth_disturbances`. With `rows`, `transition` describes `rows @ noise`."""
    fields = panel.unpack(panel.run(_smooth_series, (rows, None)))
    return Disturbances(*map(Disturbance, *(fields[name] for name in Disturbance._fields)))


def _condition_noise(
    cov: Float[Array, "k k"], rows: Float[Array, "r k"], state: SmootherState, unknowns: Unknowns
) -> Disturbance:
    """The moments of `rows @ noise`, from the log-likelihood's gradient and curvature in it."""
    weights = matmul(rows, cov)
    prior_variance = jnp.sum(weights * rows, 1)
    has_noise = prior_variance != 0
    # The ratio of the mean to its deviation has this limit as the variance tends to 0.
    weights = jnp.where(has_noise[:, None], weights, rows)
    means, root = resolve_unknowns(unknowns, matmul(weights, state.gradient))
    curvature = jnp.sum(matmul(weights, state.curvature) * weights, 1)
    explained = curvature - jnp.sum(root**2, 1)
    # A shock that a diffuse state absorbs leaves only rounding error in that difference.
    is_absorbed = explained <= jnp.finfo(cov.dtype).eps ** 0.5 * jnp.abs(curvature)
    scores = means / jnp.sqrt(jnp.where(is_absorbed, 1, explained))[:, None]
    is_informed = has_noise & ~is_absorbed
    return Disturbance(
        jnp.where(is_informed[:, None], means, 0),
        jnp.maximum(prior_variance - jnp.where(is_informed, explained, 0), 0),
        jnp.where(is_absorbed[:, None], jnp.nan, scores),
    )


def _smooth_series(belief: Belief, system: System, rows: Tensor) -> Record:
    updates, unknowns = filter_and_save(belief, system)
    dtype, unfrozen = belief.cov.dtype, system.drop_field("frozen")
    rows = jnp.eye(len(belief.cov), dtype=dtype) if rows is None else rows.astype(dtype)

    def run_step(later: SmootherState, step: Step, saved: SavedUpdate, time: Array) -> Any:
        errors = compute_smoothing_errors(later, step, saved)
        identity = jnp.eye(len(step.y), dtype=dtype)
        observation = _condition_noise(step.observation_cov, identity, errors, unknowns)
        transition = _condition_noise(unfrozen.get_step(time).transition_cov, rows, later, unknowns)
        is_valid = system.varying["mask"][time] if "mask" in system.varying else True
        residuals = (
            jnp.where(step.is_observed[:, None], observation.auxiliary_residual, jnp.nan),
            jnp.where(is_valid, transition.auxiliary_residual, jnp.nan),
        )
        record = Record(
            {"variance": (observation.variance, transition.variance)},
            {"mean": (observation.mean, transition.mean), "auxiliary_residual": residuals},
        )
        return smooth_step(later, step, saved, unknowns)[0], record

    times = jnp.arange(len(system.y))
    return system.scan(run_step, build_final_state(belief), updates, times, reverse=True)[1]
