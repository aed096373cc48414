"""The distribution of the states given all the data."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.precision import apply_precision_policy
from jts.kalman import _parallel
from jts.kalman._backward import run_backward
from jts.kalman._gaps import backcast_gap
from jts.kalman._inputs import check_data, check_parallel, select_scan
from jts.kalman._model import StateSpace
from jts.kalman._panel import KalmanPanel, build_panel
from jts.kalman._records import Record, compute_marginals, record_moments
from jts.kalman._recursion import Belief
from jts.kalman._steady_state import can_segment, smooth_segments
from jts.kalman._system import Step, System


class Smoothed(NamedTuple):
    """The mean and covariance of each state. One that is never determined has variance inf."""

    mean: Float[Tensor, "*batch time n"]
    cov: Float[Tensor, "*batch time n n"]


@apply_precision_policy("model", "y", "x")
def smooth(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    parallel: bool | None = None,
    dtype: DTypeLike | None = None,
) -> Smoothed:
    """The distribution of each state given all the data, exact through the diffuse steps.

    The arguments are those of `loglik`.

    >>> model = jts.kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[0.0]])
    >>> jts.kalman.smooth(model, [1.0, np.nan, np.nan, 4.0]).mean[:, 0].round(6)
    array([1., 2., 3., 4.])
    """
    y, x, mask = check_data(model, y, x, mask)
    panel, parallel = build_panel(model, y, x, mask), check_parallel(parallel, y)
    if parallel or not can_segment(panel):
        return Smoothed(**panel.collect(_smooth_series, parallel=parallel))
    return Smoothed(**panel.unpack(smooth_segments(panel, record_moments)))


def _smooth_series(belief: Belief, system: System, *, parallel: bool | None) -> Record:
    def run(is_parallel: bool) -> Record:
        backward = _parallel.run_backward if is_parallel else run_backward
        return backward(belief, system, record_moments).records

    records = select_scan(parallel, system, run)
    means, covs = backcast_gap(system, records.per_series["mean"], records.shared["cov"])
    return Record({"cov": covs}, {"mean": means})


def smooth_components(
    panel: KalmanPanel, members: Bool[np.ndarray, "r n"] | None
) -> tuple[Float[Array, "time r"], Float[Array, "time r"]]:
    """The smoothed mean and variance of each group of states' share in a univariate observation.

    `panel` holds one series with no leading gap. Without `members`, the result is about each state.
    """

    def get_projection(step: Step) -> Tensor:
        return None if members is None else jnp.where(members, jnp.nan_to_num(step.observation), 0)

    def record(smoothed: Belief, step: Step) -> tuple[Array, Array]:
        rows = jnp.eye(len(smoothed.cov), dtype=smoothed.cov.dtype)
        if members is not None:  # A missing regressor makes its group NaN.
            rows += 0 * jnp.where(members, step.observation, 0).sum(1, keepdims=True)
        return compute_marginals(smoothed, rows)

    belief, system = panel.build_start()
    means, variances = run_backward(belief, system, record, None, get_projection).records
    return means[..., 0], variances
