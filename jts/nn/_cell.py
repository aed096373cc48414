"""What the tensorized and the stacked cells share: their state, gates and affine maps."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts._core import execution, series
from jts._core.arrays import as_float, check_dtype, check_number
from jts._core.execution import get_batch_shape, is_off_host

KINDS = ("lstm", "rnn")


class State(NamedTuple):
    """What a network carries from step to step. An RNN's `memory` is `None`.

    Each array is `(P, ..., P, channels)` for a tensorized cell, and `(layers, channels)` for a
    stacked one.
    """

    hidden: Float[Array, "*locations channels"]
    memory: Any = None


Inputs = Float[Array, "time batch in_size"]
ValidMask = Bool[Array, "time batch"]
SweepResult = tuple[Float[Array, "time batch channels"], State, State]


class Affine(eqx.Module):
    """`x @ weight + bias`."""

    weight: Float[Array, "inputs outputs"]
    bias: Float[Array, "outputs"]

    def __call__(self, x: Float[Array, "... inputs"], dtype: DTypeLike) -> Array:
        result = multiply(x, self.weight, dtype)
        return result + jnp.broadcast_to(self.bias.astype(result.dtype), result.shape)


class Cell(eqx.Module):
    """One step of a recurrent network: `state = cell(x, state)`."""

    project: eqx.AbstractVar[Affine]
    kind: eqx.AbstractVar[str]

    @property
    @abc.abstractmethod
    def state_shape(self) -> tuple[int, ...]:
        """The shape of each array of the state, for one sequence."""

    @property
    def delay(self) -> int:
        """How many steps after an input its result appears in `output`."""
        return 0

    @property
    def in_size(self) -> int:
        """The number of input features."""
        return self.project.weight.shape[-2]

    @property
    def channels(self) -> int:
        """The number of channels at each location or layer."""
        return self.project.weight.shape[-1]

    def initial_state(self, batch_shape: int | tuple[int, ...] = ()) -> State:
        """The state before any input: zeros."""
        shape = np.broadcast_shapes(batch_shape) + self.state_shape
        zeros = jnp.zeros(shape, get_accumulator_dtype(self.project.weight.dtype))
        return State(zeros, zeros if self.kind == "lstm" else None)

    def output(self, state: State) -> Float[Array, "... channels"]:
        """The hidden values of the last location or layer."""
        return state.hidden[(..., *[-1] * (len(self.state_shape) - 1), slice(None))]

    def __call__(self, x: Float[Array, "... in_size"], state: State | None = None) -> State:
        """Take one step from `state`, or from zeros. Leading axes are batch axes."""
        x = read_input(x, "x", self.in_size)
        return _take_step(self, x, self._read_state(state, x.dtype))

    @abc.abstractmethod
    def _sweep(self, xs: Inputs, valid_mask: ValidMask, state: State, final: State) -> SweepResult:
        """Run sequences whose valid steps come first. The batch axis is before the channels.

        Returns each step's `output`, the state to continue from, and the state after the last valid
        step (`final`, if there is none).
        """

    def _read_state(self, state: State | None, dtype: DTypeLike) -> State:
        if state is None:
            state = self.initial_state()
        rank = len(self.state_shape)
        shapes = jax.tree.map(lambda part: np.shape(part)[-rank:], state)
        if shapes != (self.state_shape, self.state_shape if self.kind == "lstm" else None):
            raise ValueError(
                "state must come from this model's initial_state or run, with arrays of shape "
                f"(..., {str(self.state_shape)[1:]}, got {jax.tree.map(np.shape, state)}."
            )
        return jax.tree.map(
            lambda part: jnp.asarray(part, get_accumulator_dtype(dtype)), State(*state)
        )


def read_input(x: Any, name: str, in_size: int | None, *, is_sequence: bool = False) -> Array:
    """Check an input of shape `(..., in_size)` or, for a sequence, `(..., time, in_size)`."""
    if x is None:
        raise TypeError(f"{name} must be given, and cannot be None.")
    if not (eqx.is_array(x) and x.dtype == jnp.bfloat16):
        x = as_float(x, name)
    if is_sequence and x.ndim == 1 and in_size in (1, None):
        x = (x if is_off_host(x) else np.asarray(x))[:, None]
    if not x.ndim or in_size not in (None, x.shape[-1]) or jnp.iscomplexobj(x):
        raise ValueError(
            f"{name} must be real, with in_size = {in_size} features on its last axis, got shape "
            f"{x.shape}. Encode tokens with jax.nn.one_hot."
        )
    if is_sequence and (x.ndim < 2 or not x.shape[-2]):
        raise ValueError(
            f"{name} must be (..., time, in_size) with at least one step, got shape {x.shape}. For "
            "a single step, pass x[None]."
        )
    return x


@execution.jit
def _take_step(cell: Cell, x: Float[Array, "... in_size"], state: State) -> State:
    rank = len(cell.state_shape)
    shape = get_batch_shape(x=(x, 1), state=(state, rank))
    xs, state = flatten_batch(zero_nans(x), 1, shape)[None], flatten_batch(state, rank, shape)
    _, state, _ = cell._sweep(xs, jnp.ones(xs.shape[:2], bool), state, state)
    return unflatten_batch(state, shape)


def flatten_batch(tree: Any, rank: int, shape: tuple[int, ...]) -> Any:
    """Broadcast the leading axes to `shape`, and make them one axis, just before the last.

    There, a shift across locations or steps moves whole blocks of memory.
    """
    return jax.tree.map(lambda x: jnp.moveaxis(series.flatten_batch(x, shape, rank), 0, -2), tree)


def unflatten_batch(tree: Any, shape: tuple[int, ...]) -> Any:
    """The inverse of `flatten_batch`."""
    return jax.tree.map(
        lambda x: jnp.moveaxis(x, -2, 0).reshape(*shape, *x.shape[:-2], x.shape[-1]), tree
    )


def select_state(valid_mask: Bool[Array, "batch"], new: State, old: State) -> State:
    """`new` for the sequences that are valid, and `old` for the rest."""
    valid_mask = jnp.broadcast_to(valid_mask[..., None], new.hidden.shape)
    return jax.tree.map(lambda a, b: jnp.where(valid_mask, a, b), new, old)


def zero_nans(x: Array) -> Array:
    """A missing feature adds nothing to the projection."""
    return jnp.where(jnp.isnan(x), 0, x)


def get_accumulator_dtype(dtype: DTypeLike) -> np.dtype:
    """Sums and states stay in float32 at least: in bfloat16 small updates would round to zero."""
    return jax.dtypes.canonicalize_dtype(np.float64 if np.dtype(dtype).itemsize > 4 else np.float32)


def multiply(x: Array, weight: Array, dtype: DTypeLike) -> Array:
    """Multiply in `dtype`, and sum in its accumulator."""
    rows = x.reshape(-1, x.shape[-1]).astype(dtype)
    result = jnp.matmul(
        rows, weight.astype(dtype), preferred_element_type=get_accumulator_dtype(dtype)
    )
    return result.reshape(*x.shape[:-1], weight.shape[-1])


def sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5  # Cheaper than an exponential and a division.


def update_lstm(
    gates: list[Array], memory: Array, normalize: Callable[[Array], Array] = lambda x: x
) -> State:
    """`C = G I + C F` and `H = tanh(norm(C)) O`, from the activations of G, I, F and O."""
    content, write, forget, read = jnp.tanh(gates[0]), *map(sigmoid, gates[1:])
    memory = content * write + memory * forget
    return State(jnp.tanh(normalize(memory)) * read, memory)


def draw_weight(key: PRNGKeyArray, shape: tuple[int, ...], fan_in: int, dtype: Any) -> Array:
    """Uniform, with variance `1 / fan_in`."""
    limit = (3 / fan_in) ** 0.5
    return jax.random.uniform(key, shape, read_dtype(dtype), -limit, limit)


def draw_affine(key: PRNGKeyArray, inputs: int, outputs: int, dtype: Any) -> Affine:
    weight = draw_weight(key, (inputs, outputs), inputs, dtype)
    return Affine(weight, jnp.zeros(outputs, weight.dtype))


def build_gate_bias(kind: str, channels: int, forget_bias: float) -> np.ndarray:
    forget_bias = check_number(forget_bias, "forget_bias", -np.inf, ends="()")
    return np.repeat([0.0, 0.0, forget_bias, 0.0] if kind == "lstm" else [0.0], channels)


def read_dtype(dtype: Any) -> np.dtype:
    choices = ("float32", "bfloat16", "float16", "float64")
    return jax.dtypes.canonicalize_dtype(check_dtype(float if dtype is None else dtype, choices))
