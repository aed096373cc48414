"""Running a cell over sequences: the output delay, masks, batches and rematerialisation."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core import execution
from jts._core.arrays import Tensor, is_traced
from jts._core.execution import get_batch_shape, is_off_host, place_result
from jts._core.lengths import round_up_finely
from jts._core.series import pad_right
from jts.chain.engine import read_mask
from jts.nn._cell import (
    Affine,
    Cell,
    Inputs,
    State,
    flatten_batch,
    read_input,
    select_state,
    unflatten_batch,
    zero_nans,
)

# The backward pass stores about six numbers for each hidden value of each step. Past this many
# hidden values (400 MB in float32), it stores checkpoints and recomputes between them.
_MAX_STORED_VALUES = 1 << 24
_MIN_BATCH_SIZE = 16  # A caller's vmap hides the size of its batch.


class Network(eqx.Module):
    """A cell and a linear readout. The four models share these methods.

    Inputs are `(..., time, in_size)`, and a 1-D array is one sequence of one feature. NaN marks a
    missing feature, which adds nothing to the input projection. Matrix products use the dtype of
    the input, and so does the output. The state is never narrower than float32.

    A `mask` of shape `(..., time)` is `False` on padding, which may be anywhere. Those steps are
    skipped, and their outputs are zero. Without a mask, the padding is that of `jts.stack`: steps
    that are wholly NaN, at the start of a sequence that starts from the initial state.
    """

    cell: eqx.AbstractVar[Cell]
    readout: eqx.AbstractVar[Affine]

    @property
    def num_params(self) -> int:
        """How many numbers are trained."""
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self))

    def initial_state(self, batch_shape: int | tuple[int, ...] = ()) -> State:
        """The state before any input: zeros."""
        return self.cell.initial_state(batch_shape)

    def __call__(
        self, xs: Float[Array, "... time in_size"], *, mask: Bool[Array, "... time"] | None = None
    ) -> Float[Array, "... time out_size"]:
        """One output for each step, which depends on the inputs up to that step."""
        return apply_cell(self.cell, self.readout, xs, None, mask, "sequence")[0]

    def run(
        self,
        xs: Float[Array, "... time in_size"],
        state: State | None = None,
        *,
        mask: Bool[Array, "... time"] | None = None,
    ) -> tuple[Float[Array, "... time out_size"], State]:
        """Continue from `state`: the outputs of these steps, and the state for the next call."""
        return apply_cell(self.cell, self.readout, xs, state, mask, "both")

    def last(
        self,
        xs: Float[Array, "... time in_size"],
        state: State | None = None,
        *,
        mask: Bool[Array, "... time"] | None = None,
    ) -> Float[Array, "... out_size"]:
        """The output of the last step that is not padding, for sequence-to-one tasks."""
        return apply_cell(self.cell, self.readout, xs, state, mask, "last")[0]


def apply_cell(
    cell: Cell, readout: Affine | None, xs: Any, state: State | None, mask: Any, output: str
) -> tuple[Array, Any]:
    """`output` is `"sequence"`, `"last"` or `"both"`: the sequence and the final state."""
    xs = read_input(xs, "xs", cell.in_size, is_sequence=True)
    state = cell._read_state(state, xs.dtype)
    return call_with_padding(_run_cell, xs, mask, output, cell, readout, state)


def call_with_padding(
    function: Callable[..., Any], xs: Tensor, mask: Any, output: str, *others: Any
) -> tuple[Array, Any]:
    """`function(xs, mask, length, output, *others)`, which returns outputs and a state.

    A concrete call is padded by at most a quarter, so that nearby lengths share a compilation.
    """
    length = xs.shape[-2]
    mask = None if mask is None else read_mask(mask, length)
    size = length if is_traced(xs, mask, others) else round_up_finely(length, 3)
    if size > length:
        xs = pad_right(xs if is_off_host(xs) else np.asarray(xs), size, axis=-2)
        mask = None if mask is None else pad_right(mask, size, fill=False)
    ys, state = function(xs, mask, np.int32(length), output, *others)
    if size > length and output != "last":
        ys = place_result((ys if is_off_host(ys) else np.asarray(ys))[..., :length, :])
    return ys, state


@functools.partial(execution.jit, static_argnames="output")
def _run_cell(
    xs: Array, mask: Any, length: Array, output: str, cell: Cell, readout: Any, state: State
) -> tuple[Array, State | None]:
    rank = len(cell.state_shape)
    shape = get_batch_shape(xs=(xs, 2), state=(state, rank), mask=(mask, 1))
    xs, state = flatten_batch(xs, 2, shape), flatten_batch(state, rank, shape)
    time, batch, _ = xs.shape
    sequences, steps = jnp.arange(batch)[None], jnp.arange(time)[:, None]
    # With the valid steps first, the delay is the same number of rows for all of them.
    if mask is None:
        padding = _count_leading_padding(xs, state)[None]
        row = steps - padding
        valid_mask, xs = (row >= 0) & (steps < length), xs[(steps + padding) % time, sequences]
    else:
        valid_mask = flatten_batch(mask[..., None], 2, shape)[..., 0]
        row = jnp.cumsum(valid_mask, 0) - 1
        xs = jnp.zeros_like(xs).at[jnp.where(valid_mask, row, time), sequences].set(xs, mode="drop")
    xs, count = zero_nans(xs), valid_mask.sum(0)
    # Inside the sweep, an infinite input could reach earlier outputs, as 0 times infinity.
    is_infinite = jnp.isinf(xs).any(-1)
    is_corrupted = steps >= jnp.where(is_infinite.any(0), is_infinite.argmax(0), time)[None]
    hidden, state = _compute_hidden(cell, jnp.where(is_infinite[..., None], 0, xs), count, state)
    hidden = jnp.where(is_corrupted[..., None], jnp.nan, hidden)
    state = select_state(
        is_corrupted[-1], jax.tree.map(lambda x: jnp.full_like(x, jnp.nan), state), state
    )

    if output == "last":
        hidden, valid_mask = hidden[count - 1, sequences[0]], count > 0
    else:
        hidden = hidden[row, sequences]
    ys = hidden if readout is None else readout(hidden, xs.dtype)
    ys = jnp.where(valid_mask[..., None], ys.astype(xs.dtype), 0)
    return unflatten_batch((ys, state if output == "both" else None), shape)


def _count_leading_padding(xs: Inputs, state: State) -> Int[Array, "batch"]:
    """Only from the initial state, so that a chunk that starts with NaN continues its sequence."""
    is_observed = ~jnp.isnan(xs).all(-1)
    is_initial = (state.hidden == 0).all(-1).reshape(math.prod(state.hidden.shape[:-2]), -1).all(0)
    return jnp.where(is_initial, jnp.where(is_observed.any(0), is_observed.argmax(0), len(xs)), 0)


def _compute_hidden(
    cell: Cell, xs: Inputs, count: Int[Array, "batch"], state: State
) -> tuple[Float[Array, "time batch channels"], State]:
    """Each input's hidden values, with the delay removed, and the state after `count` steps."""
    steps = len(xs) + cell.delay
    stored = steps * max(state.hidden.size, _MIN_BATCH_SIZE * math.prod(cell.state_shape))
    chunks = math.isqrt(steps) if stored > _MAX_STORED_VALUES else 1
    length = -(-steps // chunks)
    padded = jnp.pad(xs, ((0, chunks * length - len(xs)), (0, 0), (0, 0)))
    inputs = padded, jnp.arange(len(padded))[:, None] < count[None]

    def sweep(carry: tuple[State, State], inputs: tuple[Array, Array]) -> tuple[Any, Array]:
        hidden, state, final = cell._sweep(*inputs, *carry)
        return (state, final), hidden

    if chunks == 1:
        (_, final), hidden = sweep((state, state), inputs)
    else:
        inputs = jax.tree.map(lambda x: x.reshape(chunks, length, *x.shape[1:]), inputs)
        sweep = jax.checkpoint(sweep, prevent_cse=False)
        (_, final), hidden = jax.lax.scan(sweep, (state, state), inputs)
        hidden = hidden.reshape(len(padded), *hidden.shape[2:])
    return hidden[cell.delay : steps], final
