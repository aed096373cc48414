"""Running a kernel over a panel. Series that share their covariances become columns of one run."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import (
    get_batch_shape,
    is_off_host,
    map_series,
    mark_heavy,
    mark_vectorized,
)
from jts._core.lengths import round_up_length
from jts._core.series import pad_right
from jts.kalman._algebra import MAX_SMALL_SIZE
from jts.kalman._gaps import mark_gaps, may_have_gap
from jts.kalman._model import StateSpace, resize_model
from jts.kalman._records import Record
from jts.kalman._recursion import Belief
from jts.kalman._start import build_initial_belief, detect_vague_start, is_vague
from jts.kalman._system import ConvergingSystem, System, build_system

_COLUMN_COUNTS = (8, 32, 64, 128)
# A model with this few states and observations costs less for each step than a call does. Rows that
# are a large power of two apart would share a cache set when they are transposed.
_MAX_TINY_SIZE, _TINY_COLUMN_COUNTS = 4, (*_COLUMN_COUNTS, 264, 520)
BELIEF_RANKS: list[int | None] = [2, 2, 2, 1, 2, 1]


class KalmanPanel(NamedTuple):
    """Checked arguments, with `y` as `(..., time, p, m)`.

    Attributes:
        shared_shape: The batch shape of the series, if they have been made columns.
        leading_gap: Whether steps may be missing while a state is diffuse.
    """

    model: StateSpace
    y: Tensor
    x: Tensor
    mask: Tensor
    shared_shape: tuple[int, ...] | None = None
    has_gap: bool = False

    @property
    def steps(self) -> int:
        return self.y.shape[-3]

    @property
    def shares_model(self) -> bool:
        return not get_batch_shape(**self._get_arguments() | {"y": (None, 3)})

    def run(
        self,
        body: Callable[..., Any],
        *extra: tuple[Any, Any],
        belief: Belief | None = None,
        split_vague: bool = True,
        **options: Any,
    ) -> Any:
        """Call `body(belief, system, *extra, **options)` for each series, or group of columns.

        `belief` defaults to the model's start. Without `split_vague`, a vague known start stays in
        its covariance.
        """
        is_large = max(self.model.num_states, self.model.num_observed) > MAX_SMALL_SIZE
        has_columns = self.y.shape[-1] > 1
        return map_series(
            _run_columns if has_columns else _run_heavy if is_large else _run_series,
            body=body,
            vague=split_vague and belief is None and detect_vague_start(self.model),
            has_gap=self.has_gap,
            is_converging=has_columns and self.model.is_time_invariant and not is_off_host(self),
            options=tuple(options.items()),
        )(
            **self._get_arguments(),
            state=(belief, None if belief is None else BELIEF_RANKS),
            **{f"argument {i}": pair for i, pair in enumerate(extra)},
        )

    def build_start(self) -> tuple[Belief, System]:
        """The first belief and the system of one series with no leading gap, inside a kernel."""
        system = build_system(self.model, self.y, self.x, self.mask)
        is_vague_start = detect_vague_start(self.model) is not False
        return build_initial_belief(self.model, system, is_vague_start), system

    def collect(self, body: Callable[..., Record], **options: Any) -> dict[str, Any]:
        """`unpack(run(body))`, with the transposition inside the kernel, where it is faster."""
        return self._ungroup(self.run(_run_and_transpose, inner=body, **options))

    def unpack(self, record: Record) -> dict[str, Any]:
        """Give every result the batch axes of the series, and no axis of columns."""
        return self._ungroup(_transpose(record, len(get_batch_shape(**self._get_arguments()))))

    def pad_to_bucket(self) -> "KalmanPanel":
        """Append masked steps, so that nearby lengths share a compilation."""
        length = round_up_length(self.steps)
        mask = np.ones(self.steps, bool) if self.mask is None else self.mask
        return self._replace(
            model=resize_model(self.model, length),
            y=pad_right(self.y, length, axis=-3, fill=0),
            x=None if self.x is None else pad_right(self.x, length, axis=-2, fill=0),
            mask=pad_right(mask, length, fill=False),
        )

    def _ungroup(self, record: Record) -> dict[str, Any]:
        groups = get_batch_shape(**self._get_arguments())
        shape = groups if self.shared_shape is None else self.shared_shape

        def broadcast_shared(leaf: Tensor) -> Tensor:
            if self.shared_shape is None:
                return leaf
            return get_namespace(leaf).broadcast_to(leaf[0], shape + leaf.shape[1:])

        def merge_groups(leaf: Tensor) -> Tensor:
            core = leaf.shape[len(groups) + 1 :]
            rows = leaf.reshape(math.prod(leaf.shape[: len(groups) + 1]), *core)
            return rows[: math.prod(shape)].reshape(shape + core)

        shared = jax.tree.map(broadcast_shared, record.shared)
        return shared | jax.tree.map(merge_groups, record.per_series)

    def _get_arguments(self) -> dict[str, Any]:
        data = {"y": (self.y, 3), "x": (self.x, 2), "mask": (self.mask, 1)}
        return {"model": (self.model, "model"), **data}


def _transpose(record: Record, axis: int) -> Record:
    """Move the axis of columns from the end to `axis`."""
    moved = jax.tree.map(lambda x: get_namespace(x).moveaxis(x, -1, axis), record.per_series)
    return Record(record.shared, moved)


def _run_and_transpose(belief: Belief, system: System, *, inner: Any, **options: Any) -> Record:
    return _transpose(inner(belief, system, **options), 0)


def allocate_aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Aligned to 64 bytes, so that JAX can adopt it without a copy."""
    size = math.prod(shape) * dtype.itemsize
    buffer = np.empty(size + 64, np.uint8)
    return buffer[-buffer.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def build_panel(model: StateSpace, y: Tensor, x: Tensor, mask: Tensor) -> KalmanPanel:
    """Make columns of the series if their covariances are known to be the same."""
    panel = KalmanPanel(model, y[..., None], x, mask, None, may_have_gap(model, y, x, mask))
    if is_off_host(panel) or y.ndim == 2 or y.size == 0 or not panel.shares_model:
        return panel
    rows = y.reshape(-1, *y.shape[-2:])
    is_missing = np.isnan(rows)
    if len(rows) < 4 or (is_missing.any() and np.any(is_missing != is_missing[0])):
        return panel
    is_tiny = model.num_states + model.num_observed <= _MAX_TINY_SIZE
    widths = _TINY_COLUMN_COUNTS if is_tiny else _COLUMN_COUNTS
    width = next((size for size in widths if len(rows) <= size), widths[-1])
    if 16 < max(model.num_states, model.num_observed) <= MAX_SMALL_SIZE:
        width = min(width, MAX_SMALL_SIZE)  # Keeps every product small enough to compile inline.
    columns = allocate_aligned((-(-len(rows) // width), *y.shape[-2:], width), y.dtype)
    for group, start in zip(columns, range(0, len(rows), width), strict=True):
        members = rows[start : start + width]
        group[..., : len(members)] = members.transpose(1, 2, 0)
        group[..., len(members) :] = members[0, ..., None]
    return panel._replace(y=columns, shared_shape=y.shape[:-2])


def _run_series(
    model: StateSpace,
    y: Tensor,
    x: Tensor,
    mask: Tensor,
    belief: Belief | None,
    *extra: Any,
    body: Callable[..., Any],
    vague: bool | None,
    has_gap: bool,
    is_converging: bool,
    options: tuple[tuple[str, Any], ...],
) -> Any:
    system = build_system(model, y, x, mask)
    if has_gap:
        system = mark_gaps(model, system)
    if is_converging:
        system = ConvergingSystem(*system)

    def run_body(vague: bool) -> Any:
        start = belief or build_initial_belief(model, system, vague)
        return body(start, system, *extra, **dict(options))

    if vague is None:
        return jax.lax.cond(is_vague(model), lambda: run_body(True), lambda: run_body(False))
    return run_body(vague)


@mark_heavy
def _run_heavy(*arguments: Any, **static: Any) -> Any:
    return _run_series(*arguments, **static)


@mark_vectorized
def _run_columns(*arguments: Any, **static: Any) -> Any:
    return _run_series(*arguments, **static)
