"""Running two recurrent layers over a sequence, one in each direction."""

import functools
import inspect
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts._core import execution
from jts._core.arrays import Tensor, check_key
from jts._core.execution import get_batch_shape
from jts.nn._cell import Cell, read_input
from jts.nn._network import Network, apply_cell, call_with_padding


class Bidirectional(eqx.Module):
    """Two recurrent layers, whose outputs at each step are concatenated on the last axis.

    Inputs, masks and NaN are as for `Network`. Each layer sees only the steps that are not
    padding, so the layers need no support for masks.

    >>> import equinox as eqx
    >>> cells = [eqx.nn.GRUCell(5, 8, key=key) for key in jax.random.split(jax.random.key(0))]
    >>> jts.nn.Bidirectional(*cells)(jnp.ones((30, 5)), mask=jnp.arange(30) < 20).shape
    (30, 16)

    Attributes:
        forward: The layer that reads the steps in order: a network or a cell of `jts.nn`, an
            `eqx.nn.LSTMCell` or `GRUCell`, or any function or module from `(time, in_size)` to
            `(time, out_size)` whose output at a step depends on no later step.
        backward: The layer that reads them in reverse.
    """

    forward: Any
    backward: Any

    def __check_init__(self) -> None:
        for name, layer in (("forward", self.forward), ("backward", self.backward)):
            if not callable(layer) or isinstance(layer, type | Bidirectional):
                raise TypeError(f"{name} must be a causal recurrent layer or cell, got {layer!r}.")

    def __call__(
        self,
        xs: Float[Array, "... time in_size"],
        *,
        mask: Bool[Array, "... time"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "... time out_size"]:
        """Both outputs at each step, and zeros at padding. `key` is for layers that take one."""
        return self._apply(xs, mask, key, "sequence")

    def last(
        self,
        xs: Float[Array, "... time in_size"],
        *,
        mask: Bool[Array, "... time"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "... out_size"]:
        """The output of each layer after it has read the whole sequence."""
        return self._apply(xs, mask, key, "last")

    def _apply(self, xs: Any, mask: Any, key: Any, output: str) -> Array:
        layer = self.forward.cell if isinstance(self.forward, Network) else self.forward
        in_size = layer.in_size if isinstance(layer, Cell) else getattr(layer, "input_size", None)
        xs = read_input(xs, "xs", in_size, is_sequence=True)
        key = None if key is None else check_key(key)
        return call_with_padding(_run_layers, xs, mask, output, self, key)[0]


@functools.partial(execution.jit, wrap=eqx.filter_jit, debuggable=True)
def _run_layers(
    xs: Array, mask: Array | None, length: Tensor, output: str, model: Bidirectional, key: Any
) -> tuple[Array, None]:
    time = xs.shape[-2]
    if mask is None:
        mask = (jnp.cumsum(~jnp.isnan(xs).all(-1), -1) > 0) & (jnp.arange(time) < length)
    shape = get_batch_shape(xs=(xs, 2), mask=(mask, 1))
    mask = jnp.broadcast_to(mask, (*shape, time)).reshape(math.prod(shape), time)
    xs = jnp.broadcast_to(xs, shape + xs.shape[-2:]).reshape(*mask.shape, xs.shape[-1])
    xs = jnp.where(jnp.isnan(xs), 0, xs)
    sequences, ranks = jnp.arange(len(xs))[:, None], jnp.cumsum(mask, 1) - 1
    last_rank, keys = ranks[:, -1:], (None, None) if key is None else jax.random.split(key)

    def run_direction(layer: Any, rows: Array, key: Any) -> Array:
        # A causal layer cannot see padding that follows all the steps. Index `time` is dropped.
        rows = jnp.where(mask, rows, time)
        ys = _run_layer(layer, jnp.zeros_like(xs).at[sequences, rows].set(xs, mode="drop"), key)
        if output == "last":
            rows = jnp.where(last_rank >= 0, last_rank, time)
        return ys.at[sequences, rows].get(mode="fill", fill_value=0)

    forward = run_direction(model.forward, ranks, keys[0])
    ys = jnp.concatenate([forward, run_direction(model.backward, last_rank - ranks, keys[1])], -1)
    return ys.reshape(*shape, *ys.shape[2 if output == "last" else 1 :]), None


def _run_layer(layer: Any, xs: Float[Array, "batch time in_size"], key: Any) -> Array:
    if isinstance(layer, Network):
        return layer(xs)
    if isinstance(layer, Cell):
        return apply_cell(layer, None, xs, None, None, "sequence")[0]
    if isinstance(layer, eqx.nn.LSTMCell | eqx.nn.GRUCell):
        return jax.vmap(functools.partial(_scan_cell, layer))(xs)
    if key is not None and "key" in inspect.signature(layer).parameters:
        ys = jax.vmap(lambda x, key: layer(x, key=key))(xs, jax.random.split(key, len(xs)))
    else:
        ys = jax.vmap(lambda x: layer(x))(xs)
    if getattr(ys, "shape", ())[:-1] != xs.shape[:-1]:
        raise ValueError(
            "forward and backward must each map (time, in_size) to one array (time, out_size), "
            f"got {jax.tree.map(lambda y: y.shape[1:], ys)} from {xs.shape[1:]}."
        )
    return ys


def _scan_cell(cell: Any, xs: Float[Array, "time in_size"]) -> Float[Array, "time hidden_size"]:
    def step(state: Any, x: Array) -> tuple[Any, Array]:
        state = cell(x, state)
        return state, state[0] if is_lstm else state

    is_lstm = isinstance(cell, eqx.nn.LSTMCell)
    zeros = jnp.zeros(cell.hidden_size, jnp.result_type(xs, cell.weight_hh))
    return jax.lax.scan(step, (zeros, zeros) if is_lstm else zeros, xs)[1]
