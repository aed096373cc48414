"""Cutting a long series into segments, on the host.

Once the covariance has converged, only the means are updated until the next missing value. All
steps of such a segment have one covariance, which the host copies into the result.
"""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jts._core.arrays import Tensor
from jts._core.execution import is_off_host
from jts._core.series import round_up_size
from jts.kalman._backward import BeliefRecorder, SmootherState
from jts.kalman._forward import ForwardPass, Recorder
from jts.kalman._panel import BELIEF_RANKS, KalmanPanel, allocate_aligned
from jts.kalman._records import Record, record_nothing
from jts.kalman._steady_state.segments import filter_full, filter_steady, smooth_full, smooth_steady
from jts.kalman._unknowns import Unknowns

_MIN_STEPS = 1024
_MAX_SEGMENT_VALUES = 1 << 18


class Segment(NamedTuple):
    """Steps `start` to `stop`, and the belief before them.

    Attributes:
        predictions: If the segment is steady, the predicted means at each step.
        dropped_unknowns: If it is steady, the unknowns that were resolved just before it.
    """

    start: int
    stop: int
    belief: Any
    predictions: Tensor = None
    dropped_unknowns: Unknowns | None = None


def can_segment(panel: KalmanPanel) -> bool:
    if panel.steps < _MIN_STEPS or panel.has_gap:
        return False
    if is_off_host(panel) or not panel.model.is_time_invariant:
        return False
    length, _ = _choose_lengths(panel)
    return panel.steps >= 12 * length and _find_incomplete(panel).mean() * length < 0.25


def _choose_lengths(panel: KalmanPanel) -> tuple[int, int]:
    """The number of steps in a full segment (about 0.5 ms of work), and in a steady one."""
    states, observed = panel.model.num_states, panel.model.num_observed
    step_cost = states**3 + 4 * observed * states**2 + 400 * observed
    max_steps = _MAX_SEGMENT_VALUES // (states + observed) // panel.y.shape[-1]
    full_length = max(1 << round(math.log2(1.5e6 / step_cost)), 64)
    return full_length, round_up_size(min(panel.steps, max_steps))


def _find_incomplete(panel: KalmanPanel) -> np.ndarray:
    """Whether each step is masked, or has a missing value, in some series."""
    flags = [np.isnan(panel.y[..., 0]).any(-1)]
    flags += [] if panel.x is None else [np.isnan(panel.x).any(-1)]
    flags += [] if panel.mask is None else [~np.asarray(panel.mask)]
    return np.any([rows.reshape(-1, panel.steps).any(0) for rows in flags], 0)


def _slice_steps(panel: KalmanPanel, start: int, stop: int, length: int) -> KalmanPanel:
    """Steps `start` to `stop`, padded to `length` by masked copies of the last."""
    index = np.arange(start, start + length)
    source = np.minimum(index, stop - 1)
    mask = (index < stop) & (True if panel.mask is None else np.asarray(panel.mask)[..., source])
    x = None if panel.x is None else panel.x.take(source, -2)
    return panel._replace(y=panel.y.take(source, -3), x=x, mask=mask)


def _write_records(output: Any, part: Record, start: int, stop: int, steps: int, axis: int) -> Any:
    """Copy a segment's records into `output`. A time axis of length one is broadcast."""
    if output is None:
        output = jax.tree.map(
            lambda a: allocate_aligned((*a.shape[:axis], steps, *a.shape[axis + 1 :]), a.dtype),
            part,
        )
    for target, values in zip(jax.tree.leaves(output), jax.tree.leaves(part), strict=True):
        np.moveaxis(target, axis, 0)[start:stop] = np.moveaxis(values, axis, 0)[: stop - start]
    return output


def filter_segments(panel: KalmanPanel, record: Recorder) -> tuple[ForwardPass, list[Segment]]:
    """`run_forward` for a panel, and the segments that it used."""
    full_length, steady_length = _choose_lengths(panel)
    incomplete = np.append(np.flatnonzero(_find_incomplete(panel)), panel.steps)
    belief: Any = None
    resolved, records, start, scores, segments = None, None, 0, [], []
    while start < panel.steps:
        next_incomplete = int(incomplete[np.searchsorted(incomplete, start)])
        if resolved is not None and next_incomplete > start:
            stop = min(next_incomplete, start + steady_length)
            part = _slice_steps(panel, start, stop, steady_length)
            output = part.run(filter_steady, belief=resolved, record=record)
            segments.append(Segment(start, stop, resolved, output.predictions, belief.unknowns))
        else:
            stop = min(panel.steps, start + full_length)
            part = _slice_steps(panel, start, stop, full_length)
            output = part.run(filter_full, belief=belief, record=record)
            segments.append(Segment(start, stop, belief))
        resolved = output.resolved if next_incomplete >= stop and output.is_steady.all() else None
        belief, score, new_records, _ = output.result
        scores.append(score)
        records = _write_records(records, new_records, start, stop, panel.steps, score.count.ndim)
        start = stop
    total = jax.tree.map(lambda *terms: np.sum(terms, 0), *scores)
    return ForwardPass(belief, total, records), segments


def smooth_segments(panel: KalmanPanel, record: BeliefRecorder) -> Record:
    """`run_backward` for a panel. It is steady where the filter was and the curvature converged."""
    (last, score, *_), segments = filter_segments(panel, record_nothing)
    full_length, steady_length = _choose_lengths(panel)
    state: Any = jax.tree.map(np.zeros_like, SmootherState(last.columns, last.cov))
    unknowns, is_steady, axis = last.unknowns, False, np.ndim(score.count)
    records: Any = None
    for segment in reversed(segments):
        stop, was_steady = segment.stop, segment.predictions is not None
        while stop > segment.start:
            is_steady = is_steady and was_steady
            length, body = (
                (steady_length, smooth_steady) if is_steady else (full_length, smooth_full)
            )
            start, belief = max(segment.start, stop - length), segment.belief
            if was_steady:
                means = segment.predictions[..., start - segment.start, :, :]
                belief = belief._replace(columns=means)
            part = _slice_steps(panel, start, stop, length + is_steady)
            (state, new_records), has_converged = part.run(
                body, (state, 2), (unknowns, BELIEF_RANKS[2:]), belief=belief, record=record
            )
            records = _write_records(records, new_records, start, stop, panel.steps, axis)
            stop, is_steady = start, was_steady and has_converged.all()
        if segment.dropped_unknowns is not None:
            unknowns = segment.dropped_unknowns
            widths = [(0, 0)] * (axis + 1) + [(unknowns.precision.shape[-1], 0)]
            state = state._replace(gradient=np.pad(state.gradient, widths))
    return records
