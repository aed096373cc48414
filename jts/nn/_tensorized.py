"""The tensorized cell of He, Gao, Xiao, Liu, He & Barber (2017)."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import check_choice, check_integer, check_key
from jts._core.execution import select_form
from jts.nn import _convolution, _winograd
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
    select_state,
    update_lstm,
)

_NORM_EPSILON = 1e-5
_MAX_TAPS = 256
# Unrolling saves kernel launches, but compile time grows in proportion.
_ACCELERATOR_UNROLL = 2
# Memory starts by moving towards the output, like a delay line. An even mix would blur its order.
_FORWARD_MIX_BIAS = 2.0


class ChannelNorm(eqx.Module):
    """Standardise the channels of each location, then apply its own gains and biases.

    Statistics taken across locations would leak later inputs into earlier outputs.
    """

    gain: Float[Array, "*locations channels"]
    bias: Float[Array, "*locations channels"]

    def __call__(self, x: Float[Array, "*locations batch channels"]) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + _NORM_EPSILON)
        gain, bias = (w.astype(x.dtype)[..., None, :] for w in (self.gain, self.bias))
        return centred * scale * gain + bias


class TensorizedCell(Cell):
    """One step of a `TensorizedLSTM` or, with `kind="rnn"`, of a `TensorizedRNN`.

    The result for an input appears in `cell.output(state)` after `cell.delay` more steps.

    >>> cell = jts.nn.TensorizedCell(2, 8, 3, ndim=3, key=jax.random.key(0))
    >>> state = cell(jnp.ones(2), cell.initial_state())
    >>> state.hidden.shape, cell.output(state).shape, cell.delay
    ((3, 3, 8), (8,), 2)

    Attributes:
        project: The input projection.
        kernel: `(K, ..., K, channels, outputs)`. An LSTM's outputs are G, I, F and O, each of
            `channels` entries, and then Q.
        bias: The bias of those outputs.
        norm: The channel normalisation, or `None`.
    """

    project: Affine
    kernel: Float[Array, "*taps channels outputs"]
    bias: Float[Array, "outputs"]
    norm: ChannelNorm | None
    kind: str = eqx.field(static=True)
    tensor_size: int = eqx.field(static=True)
    ndim: int = eqx.field(static=True)
    kernel_size: int = eqx.field(static=True)
    memory_convolution: bool = eqx.field(static=True)

    def __init__(
        self,
        in_size: int,
        channels: int,
        tensor_size: int,
        *,
        kind: str = "lstm",
        ndim: int = 2,
        kernel_size: int = 3,
        memory_convolution: bool = True,
        normalize: bool = True,
        forget_bias: float = 1.0,
        dtype: DTypeLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        in_size = check_integer(in_size, "in_size", 1)
        channels = check_integer(channels, "channels", 2 if normalize else 1)
        self.kind = check_choice(kind, "kind", KINDS)
        self.tensor_size = check_integer(tensor_size, "tensor_size", 1)
        self.ndim = check_integer(ndim, "ndim", 2)
        self.kernel_size = check_integer(kernel_size, "kernel_size", 2)
        self.memory_convolution = bool(memory_convolution) and self.kind == "lstm"
        taps = self.kernel_size ** (self.ndim - 1)
        if taps > _MAX_TAPS:
            raise ValueError(
                f"kernel_size ** (ndim - 1) must be at most {_MAX_TAPS}, got {taps}. Lower one."
            )

        project_key, kernel_key, bias_key = jax.random.split(check_key(key), 3)
        bias = build_gate_bias(self.kind, channels, forget_bias)
        if self.memory_convolution:
            bias = np.append(bias, _FORWARD_MIX_BIAS * np.eye(1, taps))
        shape = (*[self.kernel_size] * (self.ndim - 1), channels, len(bias))
        self.project = draw_affine(project_key, in_size, channels, dtype)
        self.kernel = draw_weight(kernel_key, shape, taps * channels, dtype)
        self.bias = jnp.asarray(bias, self.kernel.dtype)
        self.norm = None
        if normalize:
            ones = jnp.ones(self.state_shape, self.kernel.dtype)
            self.norm = ChannelNorm(ones, jnp.zeros_like(ones))
            # With no bias, a location that the input has yet to reach would normalise a vector of
            # zeros, and multiply the gradient by hundreds at each step.
            self.bias = self.bias.at[:channels].set(draw_weight(bias_key, (channels,), 12, dtype))

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*[self.tensor_size] * (self.ndim - 1), self.channels)

    @property
    def depth(self) -> int:
        """`ceil(P / r)`: how many updates lie between an input and its output."""
        return -(-self.tensor_size // (self.kernel_size // 2))

    @property
    def delay(self) -> int:
        return self.depth - 1

    def _update(
        self, activation: Float[Array, "*locations batch outputs"], state: State, on_cpu: bool
    ) -> State:
        normalize = self.norm or (lambda x: x)
        if self.kind == "rnn":
            return State(jnp.tanh(normalize(activation)))
        *gates, mixing = jnp.split(activation, self.channels * np.arange(1, 5), axis=-1)
        memory = state.memory
        if self.memory_convolution:
            weights = jax.nn.softmax(mixing)
            memory = _convolution.mix_memory(memory, weights, self.kernel_size, on_cpu=on_cpu)
        return update_lstm(gates, memory, normalize)

    def _sweep(self, xs: Inputs, valid_mask: ValidMask, state: State, final: State) -> SweepResult:
        return select_form(
            *(xs, valid_mask, state, final),
            cpu=functools.partial(self._scan_steps, on_cpu=True),
            accelerator=functools.partial(self._scan_steps, on_cpu=False),
        )

    def _scan_steps(
        self, xs: Inputs, valid_mask: ValidMask, state: State, final: State, *, on_cpu: bool
    ) -> SweepResult:
        is_winograd = (
            on_cpu and len(xs) > 1 and _winograd.is_faster(self.kernel, state.hidden, xs.dtype)
        )
        convolve = (_winograd if is_winograd else _convolution).build_convolution(
            self.kernel, xs.dtype
        )
        bias = self.bias.astype(state.hidden.dtype)[(None,) * self.ndim]

        def advance(state: State, z: Float[Array, "batch channels"]) -> State:
            convolved = checkpoint_name(convolve(state.hidden, z), "convolved")
            return self._update(convolved + bias, state, on_cpu)

        # All but the convolution is cheaper to redo in the backward pass than to store.
        policy = jax.checkpoint_policies.save_only_these_names("convolved")
        advance = jax.checkpoint(advance, prevent_cse=False, policy=policy)

        def step(carry: tuple[State, State], inputs: tuple[Array, Array]) -> tuple[tuple, Array]:
            state = advance(carry[0], inputs[0])
            far_corner = state.hidden[(-1,) * (self.ndim - 1)]
            return (state, select_state(inputs[1], state, carry[1])), far_corner

        zs = self.project(xs, xs.dtype)
        unroll = 1 if on_cpu else _ACCELERATOR_UNROLL
        (state, final), outputs = jax.lax.scan(
            step, (state, final), (zs, valid_mask), unroll=unroll
        )
        return outputs, state, final
