"""The log-likelihood, and the choice of the fastest exact route to it."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_flag
from jts._core.execution import is_off_host
from jts._core.precision import apply_precision_policy
from jts._core.status import warn_on_invalid_data
from jts.kalman import _parallel
from jts.kalman._filter import run_filter
from jts.kalman._forward import Score, run_forward
from jts.kalman._gradient import compute_series_loglik
from jts.kalman._inputs import check_data, check_parallel, select_scan
from jts.kalman._model import StateSpace
from jts.kalman._panel import KalmanPanel, build_panel
from jts.kalman._records import Record, record_loglik
from jts.kalman._recursion import Belief
from jts.kalman._steady_state import can_try_steady_loglik, record_steady_loglik
from jts.kalman._system import System

_MIN_PADDED_STEPS = 1024


@apply_precision_policy("model", "y", "x")
@warn_on_invalid_data("jts.kalman.loglik", y_rank=2)
def loglik(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    per_step: bool = False,
    parallel: bool | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The exact log-likelihood, computed without storing the filter's history.

    With a diffuse start it is the limit of `log L + d/2 log(2 pi kappa)` as the prior variance
    `kappa` of each diffuse state grows, where the data determine `d` of them. So, as in KFAS, each
    diffuse observation adds `-log(F_inf) / 2` and no constant. An observation that the model holds
    for certain adds nothing, or -inf if it is not as predicted. A stationary start that does not
    exist gives NaN.

    >>> model = jts.kalman.StateSpace([[1.0]], [[0.5]], [[1.0]], [[2.0]])
    >>> print(jts.kalman.loglik(model, [4.0, np.nan, 5.0, 7.0]).round(4))
    -4.1751

    Args:
        model: The model, or a batch of them.
        y: The observations. Any element may be NaN. Only a 1-D array may leave out the last axis.
        x: The inputs, if the model has `transition_input` or `observation_input`.
        mask: False at padding: steps that never happened, through which the state does not move.
        per_step: Return each step's log-density given the steps before it, as `(..., time)`. The
            terms add up to the log-likelihood, and are 0 at missing steps.
        parallel: Whether to scan over time in logarithmic depth. The result is the same. By
            default that is done for a few long series on an accelerator.
        dtype: `float32` to compute in single precision.
    """
    y, x, mask = check_data(model, y, x, mask)
    is_parallel_requested, parallel = parallel, check_parallel(parallel, y)
    panel = build_panel(model, y, x, mask)
    if check_flag(per_step, "per_step"):
        return run_filter(panel, record_loglik, parallel)["terms"]
    may_be_steady = not is_parallel_requested and can_try_steady_loglik(panel)
    if may_be_steady and is_off_host(panel):
        return compute_traced_loglik(model, y, x, None, parallel=parallel)
    if panel.steps >= _MIN_PADDED_STEPS and not is_off_host(panel):
        panel = panel.pad_to_bucket()
    if not may_be_steady:
        return compute_general_loglik(panel, parallel)
    steady = panel.collect(record_steady_loglik, split_vague=False)
    if steady["is_accurate"].all():
        return steady["loglik"]
    general = compute_general_loglik(panel, parallel)
    return np.where(steady["is_accurate"], steady["loglik"], general)


@functools.partial(jax.jit, static_argnames="parallel")
def compute_traced_loglik(
    model: StateSpace, y: Array, x: Tensor, mask: Tensor, parallel: bool | None = None
) -> Array:
    """The steady-state route, or else the general one. `mask` may be False only at NaN in `y`."""
    panel = KalmanPanel(model, y[..., None], x, None)
    if panel.shares_model:
        columns = jnp.moveaxis(y.reshape(-1, *y.shape[-2:]), 0, -1)
        panel = KalmanPanel(model, columns[None], x, None, y.shape[:-2])
    steady = panel.collect(record_steady_loglik, split_vague=False)

    # Without the checkpoint, a gradient fills this branch's whole history even when it is unused.
    @jax.checkpoint
    def run_general() -> Array:
        return compute_general_loglik(build_panel(model, y, x, mask), parallel)

    return jax.lax.cond(steady["is_accurate"].all(), lambda: steady["loglik"], run_general)


def compute_general_loglik(panel: KalmanPanel, parallel: bool | None = False) -> Tensor:
    """The log-likelihood by the full recursion, with the smoother's gradient."""
    return panel.collect(_record_general_loglik, parallel=parallel)["loglik"]


def compute_score(panel: KalmanPanel) -> Score:
    return panel.run(_compute_series_score)


def _compute_series_score(belief: Belief, system: System) -> Score:
    return run_forward(belief, system).score


def _record_general_loglik(belief: Belief, system: System, *, parallel: bool | None) -> Record:
    def compute(parallel: bool) -> Array:
        if parallel or system.y.shape[-1] > 1:
            return (_parallel.run_forward if parallel else run_forward)(belief, system).score.loglik
        return compute_series_loglik(belief, system)[None]

    return Record({}, {"loglik": select_scan(parallel, system, compute)})
