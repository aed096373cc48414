"""The ordinary deep recurrent cell, which is the tensorized one's baseline."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import check_choice, check_integer, check_key
from jts.nn._cell import (
    KINDS,
    Affine,
    Cell,
    Inputs,
    State,
    SweepResult,
    ValidMask,
    build_gate_bias,
    draw_affine,
    draw_weight,
)
from jts.nn._layer import run_layer


class StackedCell(Cell):
    """One step through every layer of a `StackedLSTM` or, with `kind="rnn"`, a `StackedRNN`.

    Attributes:
        project: The input projection.
        kernel: `(layers, 2, channels, outputs)`: the weights on the layer below, and on the
            layer's own last step. Shared weights have one layer. An LSTM's outputs are G, I, F
            and O, each of `channels` entries.
        bias: `(layers, outputs)`.
    """

    project: Affine
    kernel: Float[Array, "layers 2 channels outputs"]
    bias: Float[Array, "layers outputs"]
    kind: str = eqx.field(static=True)
    depth: int = eqx.field(static=True)

    def __init__(
        self,
        in_size: int,
        channels: int,
        depth: int,
        *,
        kind: str = "lstm",
        shared: bool = False,
        forget_bias: float = 1.0,
        dtype: DTypeLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        in_size = check_integer(in_size, "in_size", 1)
        channels = check_integer(channels, "channels", 1)
        self.kind = check_choice(kind, "kind", KINDS)
        self.depth = check_integer(depth, "depth", 1)

        project_key, kernel_key = jax.random.split(check_key(key))
        bias = build_gate_bias(self.kind, channels, forget_bias)
        shape = (1 if shared else self.depth, 2, channels, len(bias))
        self.project = draw_affine(project_key, in_size, channels, dtype)
        self.kernel = draw_weight(kernel_key, shape, channels, dtype)
        self.bias = jnp.tile(jnp.asarray(bias, self.kernel.dtype), (len(self.kernel), 1))

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (self.depth, self.channels)

    def _sweep(self, xs: Inputs, valid_mask: ValidMask, state: State, final: State) -> SweepResult:
        # Each layer finishes before the next, whose input then takes one large product.
        def scan_layer(below: Array, params: tuple[Array, Array, State]) -> tuple[Array, State]:
            (input_weight, recurrent_weight), bias, start = params
            return run_layer(
                xs.dtype,
                recurrent_weight,
                Affine(input_weight, bias)(below, xs.dtype),
                start,
                valid_mask,
            )

        kernel, bias = (
            jnp.broadcast_to(w.astype(state.hidden.dtype), (self.depth, *w.shape[1:]))
            for w in (self.kernel, self.bias)
        )
        outputs, state = jax.lax.scan(scan_layer, self.project(xs, xs.dtype), (kernel, bias, state))
        return outputs, state, state
