"""Filtering a whole series, or one step at a time."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Bool, Float, Int

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts.kalman import _parallel
from jts.kalman._forward import Recorder, Score, run_forward
from jts.kalman._inputs import check_data, check_inputs, check_model, check_parallel, select_scan
from jts.kalman._model import StateSpace, get_varying_lengths
from jts.kalman._panel import BELIEF_RANKS, KalmanPanel, build_panel
from jts.kalman._records import Record, record_filtered, record_innovations
from jts.kalman._recursion import Belief
from jts.kalman._start import build_initial_belief, select_series
from jts.kalman._steady_state import can_segment, filter_segments
from jts.kalman._system import System, build_system

STATE_RANKS = [*BELIEF_RANKS, 0, 0]


class FilterState(eqx.Module):
    """All that `step` needs to continue. Its size does not grow with the data.

    Attributes:
        belief: The distribution of the next state, with whatever is still diffuse.
        loglik: The log-likelihood so far.
        time: How many steps have passed.
    """

    belief: Belief
    loglik: Float[Tensor, "*batch"]
    time: Int[Tensor, "*batch"]


class Filtered(NamedTuple):
    """What the data up to each step say about it. From `step`, there is no time axis.

    While a state or a prediction is still diffuse its variance is inf, and its other moments are
    of no use. Series that share their covariances may share one read-only array of them.

    Attributes:
        mean: The mean of the state, given the observations up to and including its step.
        cov: Its covariance.
        prediction: The mean of each observation, given those of earlier steps.
        prediction_variance: Its variance.
        innovations: The errors of prediction, standardised. Each element is also conditioned on
            those before it in its step, so under the model all are independent standard normals.
            They are NaN where the observation is missing, diffuse or certain.
        state: The state from which `step` continues.
    """

    mean: Float[Tensor, "*batch time n"]
    cov: Float[Tensor, "*batch time n n"]
    prediction: Float[Tensor, "*batch time p"]
    prediction_variance: Float[Tensor, "*batch time p"]
    innovations: Float[Tensor, "*batch time p"]
    state: FilterState

    @property
    def loglik(self) -> Float[Tensor, "*batch"]:
        """The log-likelihood of all the data so far."""
        return self.state.loglik


@apply_precision_policy("model", "y", "x")
def filter(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    parallel: bool | None = None,
    dtype: DTypeLike | None = None,
) -> Filtered:
    """The distribution of each state given the data up to it, and the one-step predictions.

    The arguments are as in `loglik`.

    >>> model = jts.kalman.StateSpace([[1.0]], [[0.0]], [[1.0]], [[1.0]])
    >>> jts.kalman.filter(model, [1.0, 3.0, 2.0, 6.0]).mean[:, 0].round(6)
    array([1., 2., 2., 3.])
    """
    y, x, mask = check_data(model, y, x, mask)
    panel = build_panel(model, y, x, mask)
    return Filtered(**run_filter(panel, record_filtered, check_parallel(parallel, y)))


def compute_innovations(panel: KalmanPanel) -> Float[Tensor, "*batch time p"]:
    """`filter(...).innovations`, without the cost of the other results."""
    parallel = check_parallel(None, panel.y[..., 0])
    return run_filter(panel, record_innovations, parallel)["innovations"]


def run_filter(panel: KalmanPanel, record: Recorder, parallel: bool | None) -> dict[str, Any]:
    """The records of all steps by name, and the final `state`."""
    if parallel or not can_segment(panel):
        return panel.collect(_filter_series, record=record, parallel=parallel)
    (belief, score, records, _), _ = filter_segments(panel, record)
    state = map_series(_build_states)(
        belief=(belief, BELIEF_RANKS), score=(score, [0, 1, 0]), steps=(np.int32(panel.steps), None)
    )
    return panel.unpack(Record(records.shared, records.per_series | {"state": state}))


def _filter_series(
    belief: Belief, system: System, *, record: Recorder, parallel: bool | None
) -> Record:
    def run(is_parallel: bool) -> Any:
        return (_parallel.run_forward if is_parallel else run_forward)(belief, system, record)[:3]

    last, score, records = select_scan(parallel, system, run)
    state = _build_states(last, score, len(system.y))
    return Record(records.shared, records.per_series | {"state": state})


def _build_states(belief: Belief, score: Score, steps: Tensor) -> FilterState:
    def build_state(index: Tensor, loglik: Tensor) -> FilterState:
        return FilterState(select_series(belief, index), loglik, jnp.int32(steps))

    return jax.vmap(build_state, out_axes=-1)(jnp.arange(len(score.squares)), score.loglik)


@apply_precision_policy("model", "state", "y", "x")
def step(
    model: StateSpace,
    state: FilterState | None,
    y: Float[Tensor, "*batch p"],
    x: Float[Tensor, "*batch k"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Filtered:
    """Filter one more observation. The result is the last step of filtering everything again.

    >>> model = jts.kalman.StateSpace([[1.0]], [[0.0]], [[1.0]], [[1.0]])
    >>> so_far = jts.kalman.filter(model, [1.0, 3.0, 2.0])
    >>> jts.kalman.step(model, so_far.state, 6.0).mean.round(6)
    array([3.])

    Args:
        model: The model. Matrices that vary are read at `state.time`.
        state: The `state` of the last result of `filter` or `step`, or `None` at the beginning.
        y: One step's observations. A single number may leave out the last axis.
        x: One step's inputs.
        dtype: `float32` to compute in single precision.
    """
    if state is not None and not isinstance(state, FilterState):
        raise TypeError("state must be None, or the `state` field of a result of filter or step.")
    if state is not None and state.belief.unknowns.log_scale is None:  # From a version 1 file.
        unknowns = state.belief.unknowns
        unknowns = unknowns._replace(log_scale=0 * unknowns.precision)
        state = FilterState(state.belief._replace(unknowns=unknowns), state.loglik, state.time)
    time = 0 if state is None or is_traced(state.time) else int(np.max(state.time))
    check_model(model, time + 1)
    y = get_namespace(y).atleast_1d(y)
    if y.shape[-1] != model.num_observed:
        raise ValueError(
            f"y must be one step, of shape (..., {model.num_observed}), got {y.shape}."
        )
    x = check_inputs(model, None if x is None else get_namespace(x).atleast_1d(x)[..., None, :], 1)
    ranks = None if state is None else STATE_RANKS
    return map_series(_filter_step)(
        model=(model, "model"), state=(state, ranks), y=(y, 1), x=(x, 2)
    )


def _filter_step(model: StateSpace, state: FilterState | None, y: Tensor, x: Tensor) -> Filtered:
    system = build_system(model, y[None, :, None], x, None, 0 if state is None else state.time)
    if state is None:
        start = build_initial_belief(model, system, vague=model.initial_cov is not None)
        state = FilterState(select_series(start, 0), jnp.zeros((), y.dtype), jnp.int32(0))
    belief = state.belief
    if lengths := get_varying_lengths(model):  # A traced time past their end cannot raise.
        columns = belief.columns + jnp.where(state.time >= min(lengths.values()), jnp.nan, 0)
        belief = belief._replace(columns=columns)
    if "diffuse" in model.starts:
        system.varying["rebase"] = jnp.isnan(system.y).any((1, 2))
    belief, score, records, _ = run_forward(belief, system, record_filtered)
    return Filtered(
        **{name: value[0] for name, value in records.shared.items()},
        **{name: value[0, :, 0] for name, value in records.per_series.items()},
        state=FilterState(belief, state.loglik + score.loglik[0], state.time + 1),
    )
