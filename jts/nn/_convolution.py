"""The two convolutions over the locations of a hidden tensor.

Inside a scan, `lax.conv` is tens of times slower on a CPU than shifted slices and one product.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts.nn._cell import multiply

_MAX_MATRIX_LOCATIONS = 100


def _get_margins(kernel_size: int, num_axes: int) -> list[tuple[int, int]]:
    radius = kernel_size // 2
    return [(radius, kernel_size - 1 - radius)] * num_axes + [(0, 0), (0, 0)]


def build_convolution(
    kernel: Float[Array, "*taps channels outputs"], dtype: DTypeLike
) -> Callable[[Array, Array], Array]:
    """The map from `(H, z)` to `A[p] = Σ_k Hcat[p + 1 - r + k] @ kernel[k]`."""
    kernel_size, num_axes = len(kernel), kernel.ndim - 2
    matrix = kernel.reshape(-1, kernel.shape[-1])

    def convolve(
        hidden: Float[Array, "*locations batch channels"], z: Float[Array, "batch channels"]
    ) -> Float[Array, "*locations batch outputs"]:
        padded = jnp.pad(hidden, _get_margins(kernel_size, num_axes))
        corner = np.zeros((*padded.shape[:-2], 1, 1), bool)
        corner[(kernel_size // 2 - 1,) * num_axes] = True
        windows = jnp.where(corner, z[(None,) * num_axes], padded)
        # Concatenate each location's neighbours on the channel axis.
        for axis in reversed(range(num_axes)):
            shifts = [
                jax.lax.slice_in_dim(windows, k, k + len(hidden), axis=axis)
                for k in range(kernel_size)
            ]
            windows = jnp.concatenate(shifts, -1)
        return multiply(windows, matrix, dtype)

    return convolve


def mix_memory(
    memory: Float[Array, "*locations batch channels"],
    weights: Float[Array, "*locations batch taps"],
    kernel_size: int,
    *,
    on_cpu: bool,
) -> Float[Array, "*locations batch channels"]:
    """`Σ_k weights[p, k] memory[clip(p - r + k)]`: a separate kernel at each location."""
    num_axes, size = memory.ndim - 2, len(memory)
    if on_cpu and num_axes > 1 and size**num_axes <= _MAX_MATRIX_LOCATIONS:
        return _mix_by_matrix(memory, weights, kernel_size)
    padded = jnp.pad(memory, _get_margins(kernel_size, num_axes), "edge")
    taps = itertools.product(range(kernel_size), repeat=num_axes)
    terms = (
        weights[..., i, None] * padded[tuple(slice(k, k + size) for k in tap)]
        for i, tap in enumerate(taps)
    )
    return functools.reduce(jnp.add, terms)


def _mix_by_matrix(memory: Array, weights: Array, kernel_size: int) -> Array:
    """With few locations and many taps, one small product a sequence is twice as fast on a CPU."""
    *locations, batch, channels = memory.shape
    params = np.indices(locations).reshape(len(locations), -1, 1)
    taps = np.indices([kernel_size] * len(locations)).reshape(len(locations), 1, -1)
    sources: Any = np.ravel_multi_index(tuple(params - kernel_size // 2 + taps), locations, "clip")
    select = np.eye(len(sources), dtype=memory.dtype)[sources]
    matrix = jnp.matmul(weights.reshape(len(sources), batch, -1), select, precision="highest")
    rows = memory.reshape(len(sources), batch, channels)
    mixed = jnp.matmul(matrix.swapaxes(0, 1), rows.swapaxes(0, 1), precision="highest")
    return mixed.swapaxes(0, 1).reshape(memory.shape)
