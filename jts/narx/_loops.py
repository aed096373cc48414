"""The open and the closed loop for one series, on standardised data."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor
from jts._core.status import Status
from jts.narx._fields import AbstractNARX, list_input_taps

# A simulation this many standard deviations from the training data has diverged.
DIVERGENCE_LIMIT = 1e6

Network = Callable[[Float[Array, "taps"]], Float[Array, "outputs"]]


class Masked(NamedTuple):
    """Values and a mask. A missing value is zero, so that gradients stay finite."""

    values: Float[Array, "*shape"]
    known: Bool[Array, "*shape"]

    @classmethod
    def standardize(cls, data: Array, mean: Tensor, scale: Tensor) -> Self:
        known = jnp.isfinite(data)
        is_varying = scale != 0
        values = (jnp.where(known, data, mean) - mean) / jnp.where(is_varying, scale, 1)
        return cls(jnp.where(is_varying, values, 0), known)

    def take_lags(self, lags: tuple[int, ...]) -> Self:
        """Turn `(time, k)` into `(time, lags, k)`. Lags before the series are missing."""

        def delay(rows: Array) -> Array:
            max_lag = max(lags, default=0)
            padded = jnp.pad(rows, [(max_lag, 0), (0, 0)])
            return padded[jnp.arange(max_lag, len(padded))[:, None] - jnp.array(lags, int)]

        return jax.tree.map(delay, self)

    @property
    def is_complete(self) -> Bool[Array, "time"]:
        return self.known.all(tuple(range(1, self.known.ndim)))


def standardize(model: AbstractNARX, y: Array, x: Array | None) -> tuple[Masked, Masked]:
    """The standardised outputs, `(time, k)`, and lagged inputs, `(time, x_lags, inputs)`.

    Where each input has its own lags, the lagged inputs are `(time, taps, 1)`.
    """
    outputs = Masked.standardize(y, model.y_mean, model.y_scale)
    inputs = outputs if x is None else Masked.standardize(x, model.x_mean, model.x_scale)
    lags: Any = model.x_lags
    if not (lags and isinstance(lags[0], tuple)):
        return outputs, inputs.take_lags(lags)
    lags, columns = zip(*list_input_taps(lags, inputs.values.shape[1]), strict=True)
    taps = np.arange(len(lags)), np.array(columns)
    return outputs, jax.tree.map(lambda x: x[:, *taps, None], inputs.take_lags(lags))


def unstandardize(model: AbstractNARX, outputs: Masked) -> Array:
    """Standardised outputs in the units of the data, with NaN for the missing ones."""
    values = model.y_mean + model.y_scale * outputs.values
    values = values if model.bounds is None else jnp.clip(values, *model.bounds)
    return jnp.where(outputs.known, values, jnp.nan)


def build_step_function(model: AbstractNARX, shock: Array | None = None) -> Network:
    """The model's network, plus any shock, clipped to its bounds."""

    def add_shock(taps: Array) -> Array:
        return model.network(taps) if shock is None else model.network(taps) + shock

    if model.bounds is None:
        return add_shock
    limits = Masked.standardize(model.bounds, model.y_mean, model.y_scale)
    low, high = (jnp.where(limits.known[i], limits.values[i], model.bounds[i]) for i in (0, 1))
    return lambda taps: jnp.clip(add_shock(taps), low, high)


def join_taps(y_taps: Float[Array, "y_lags k"], x_taps: Float[Array, "x_lags m"]) -> Array:
    return jnp.concatenate([y_taps.ravel(), x_taps.ravel()])


def run_open_loop(network: Network, y_taps: Masked, x_taps: Masked) -> Masked:
    """One-step predictions from measured taps."""
    values = jax.vmap(network)(jax.vmap(join_taps)(y_taps.values, x_taps.values))
    known = y_taps.is_complete & x_taps.is_complete
    return Masked(values, jnp.broadcast_to(known[:, None], values.shape))


def get_memory_lags(y_lags: tuple[int, ...]) -> tuple[int, ...]:
    """The lags that a closed loop must remember. Row `d - 1` of its memory holds lag `d`."""
    return tuple(range(1, max(y_lags, default=1) + 1))


def select_taps(memory: Array, y_lags: tuple[int, ...]) -> Array:
    """The rows of a memory that are inputs of the network."""
    if y_lags == get_memory_lags(y_lags):
        return memory
    return jnp.concatenate([memory[:0], *(memory[lag - 1 : lag] for lag in y_lags)])


def push_memory(memory: Array, newest: Array) -> Array:
    return jnp.concatenate([newest[None], memory[:-1]])


def step_closed_loop(
    network: Network, y_lags: tuple[int, ...], memory: Masked, measured: Masked, x_taps: Masked
) -> tuple[Masked, tuple[Masked, Bool[Array, ""]]]:
    """Take the measured outputs where there are any, and the model's own elsewhere.

    Returns the new memory, the outputs, and whether they diverged at this step.
    """
    prediction = network(join_taps(select_taps(memory.values, y_lags), x_taps.values))
    has_taps = select_taps(memory.known, y_lags).all() & x_taps.known.all()
    is_bounded = jnp.all(jnp.abs(prediction) <= DIVERGENCE_LIMIT)
    is_valid = has_taps & is_bounded
    values = jnp.where(measured.known, measured.values, jnp.where(is_valid, prediction, 0))
    outputs = Masked(values, measured.known | is_valid)
    diverged = has_taps & jnp.any(jnp.abs(prediction) > DIVERGENCE_LIMIT) & ~measured.known.all()
    return jax.tree.map(push_memory, memory, outputs), (outputs, diverged)


def run_closed_loop(
    network: Network, y_lags: tuple[int, ...], measured: Masked, x_taps: Masked
) -> tuple[Masked, Bool[Array, ""]]:
    """Every step's outputs, and whether any diverged."""
    depth = len(get_memory_lags(y_lags))
    empty = jax.tree.map(lambda rows: jnp.zeros((depth, rows.shape[1]), rows.dtype), measured)
    step = partial(step_closed_loop, network, y_lags)
    outputs, diverged = jax.lax.scan(lambda m, row: step(m, *row), empty, (measured, x_taps))[1]
    return outputs, diverged.any()


def classify_simulation(complete: Bool[Array, ""], diverged: Bool[Array, ""]) -> Int[Array, ""]:
    """The `Status` of a simulation."""
    failure = jnp.where(diverged, Status.DIVERGED, Status.INVALID)
    return jnp.where(complete, Status.OK, failure).astype(jnp.int32)


def split_windows(
    can_start: Bool[Array, "time"], can_continue: Bool[Array, "time"], horizon: Int[Array, ""]
) -> tuple[Bool[Array, "time"], Bool[Array, "time"]]:
    """Split time into simulations of `horizon` steps: which steps start one, and which are in one.

    A simulation starts from measured outputs, so it continues past the horizon until those exist.
    """

    def step(age: Array, flags: tuple[Array, Array]) -> tuple[Array, Array]:
        can_start, can_continue = flags
        start = can_start & ((age == 0) | (age >= horizon))
        age = jnp.where(can_continue, jnp.where(start, 1, age + (age > 0)), 0)
        return age, age

    _, ages = jax.lax.scan(step, jnp.int32(0), (can_start, can_continue))
    return ages == 1, ages > 0
