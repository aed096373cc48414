"""The four public networks."""

import jax
from jax.typing import DTypeLike
from jaxtyping import PRNGKeyArray

from jts._core.arrays import check_integer
from jts.nn._cell import Affine, Cell, draw_affine
from jts.nn._network import Network
from jts.nn._stacked import StackedCell
from jts.nn._tensorized import TensorizedCell


def _draw_readout(cell: Cell, out_size: int, key: PRNGKeyArray) -> Affine:
    out_size = check_integer(out_size, "out_size", 1)
    dtype = cell.project.weight.dtype
    return draw_affine(jax.random.fold_in(key, 1 << 16), cell.channels, out_size, dtype)


class TensorizedLSTM(Network):
    """An LSTM whose hidden state is a tensor, made deep by delaying its output.

    With `r = K // 2`, `Hcat` the last hidden tensor with the projected input before its first
    corner, and zeros outside it, each location `p` computes

        G, I, F, O, Q = b + Σ_k Hcat[p + 1 - r + k] W[k]
        C[p] = tanh(G) σ(I) + σ(F) Σ_k softmax(Q)[k] C[clip(p - r + k)]
        H[p] = tanh(norm(C[p])) σ(O)

    The output for a step is read from the far corner `ceil(P / r) - 1` steps later, and returned
    at the index of its input. See `Network` for the methods. The model is from He, Gao, Xiao, Liu,
    He & Barber, "Wider and Deeper, Cheaper and Faster" (NIPS 2017).

    >>> model = jts.nn.TensorizedLSTM(5, 2, 16, 4, ndim=3, key=jax.random.key(0))
    >>> model(jnp.ones((30, 5))).shape, model.cell.depth
    ((30, 2), 4)

    Args:
        in_size: Features of each input step.
        out_size: Features of each output step.
        channels: M, the channels at each location.
        tensor_size: P, the locations along each axis.
        ndim: Axes of the hidden tensor, channels included: 2 is P x M, and 3 is P x P x M.
        kernel_size: K. At 2 there is no feedback from deeper locations.
        memory_convolution: Mix neighbouring memory cells with the kernels Q.
        normalize: Standardise the channels of each location, with learned gains and biases.
        forget_bias: The initial bias of F. Use about 4 for sequences of hundreds of steps.
        dtype: Of the weights. The default is JAX's default float.
        key: Draws the initial weights.
    """

    cell: TensorizedCell
    readout: Affine

    def __init__(
        self,
        in_size: int,
        out_size: int,
        channels: int,
        tensor_size: int,
        *,
        ndim: int = 2,
        kernel_size: int = 3,
        memory_convolution: bool = True,
        normalize: bool = True,
        forget_bias: float = 1.0,
        dtype: DTypeLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        self.cell = TensorizedCell(
            *(in_size, channels, tensor_size),
            ndim=ndim,
            kernel_size=kernel_size,
            memory_convolution=memory_convolution,
            normalize=normalize,
            forget_bias=forget_bias,
            dtype=dtype,
            key=key,
        )
        self.readout = _draw_readout(self.cell, out_size, key)


class TensorizedRNN(Network):
    """The tensorized network without gates: `H[p] = tanh(b + Σ_k Hcat[p + 1 - r + k] W[k])`.

    The arguments are those of `TensorizedLSTM`. `normalize` acts on the argument of the `tanh`.
    """

    cell: TensorizedCell
    readout: Affine

    def __init__(
        self,
        in_size: int,
        out_size: int,
        channels: int,
        tensor_size: int,
        *,
        ndim: int = 2,
        kernel_size: int = 3,
        normalize: bool = False,
        dtype: DTypeLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        self.cell = TensorizedCell(
            *(in_size, channels, tensor_size),
            kind="rnn",
            ndim=ndim,
            kernel_size=kernel_size,
            normalize=normalize,
            dtype=dtype,
            key=key,
        )
        self.readout = _draw_readout(self.cell, out_size, key)


class StackedLSTM(Network):
    """An input projection, `depth` ordinary LSTM layers, and a readout.

    >>> model = jts.nn.StackedLSTM(5, 2, 16, 3, shared=True, key=jax.random.key(0))
    >>> model.last(jnp.ones((8, 30, 5))).shape
    (8, 2)

    Args:
        in_size: Features of each input step.
        out_size: Features of each output step.
        channels: The width of each layer.
        depth: The number of layers.
        shared: Use one set of weights for all layers.
        forget_bias: The initial bias of the forget gates.
        dtype: Of the weights. The default is JAX's default float.
        key: Draws the initial weights.
    """

    cell: StackedCell
    readout: Affine

    def __init__(
        self,
        in_size: int,
        out_size: int,
        channels: int,
        depth: int,
        *,
        shared: bool = False,
        forget_bias: float = 1.0,
        dtype: DTypeLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        self.cell = StackedCell(
            in_size, channels, depth, shared=shared, forget_bias=forget_bias, dtype=dtype, key=key
        )
        self.readout = _draw_readout(self.cell, out_size, key)


class StackedRNN(Network):
    """Layers of `h = tanh(b + below W[0] + h W[1])`, with the arguments of `StackedLSTM`."""

    cell: StackedCell
    readout: Affine

    def __init__(
        self,
        in_size: int,
        out_size: int,
        channels: int,
        depth: int,
        *,
        shared: bool = False,
        dtype: DTypeLike | None = None,
        key: PRNGKeyArray,
    ) -> None:
        self.cell = StackedCell(
            in_size, channels, depth, kind="rnn", shared=shared, dtype=dtype, key=key
        )
        self.readout = _draw_readout(self.cell, out_size, key)
