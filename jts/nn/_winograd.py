"""A fast path for the 3 x 3 cross-layer convolution: Winograd's F(2 x 2, 3 x 3).

It takes 16 products for each 2 x 2 tile of locations, where the direct form takes 36. Each output
is still a sum over its own 3 x 3 window alone, so causality stays exact. Larger tiles would add
and then cancel terms from outside the window, and let rounding errors through from the future.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

_FROM_WINDOW = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_TO_TILE = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def is_faster(
    kernel: Array, hidden: Float[Array, "*locations batch channels"], dtype: DTypeLike
) -> bool:
    """Whether a CPU has products large enough to outweigh the transforms."""
    size, (batch, channels) = len(hidden), hidden.shape[-2:]
    return (
        kernel.shape[:-2] == (3, 3)
        and dtype == hidden.dtype
        and channels >= 64
        and size not in (1, 3)
        and batch * size**2 >= 256
        and 2 * size**2 <= kernel.shape[-1]
    )


def build_convolution(
    kernel: Float[Array, "3 3 channels outputs"], dtype: DTypeLike
) -> Callable[[Array, Array], Array]:
    """The same map as the direct `build_convolution`."""
    weights = [w for row in _transform_taps(kernel.astype(dtype)) for w in _transform_taps(row)]

    def convolve(
        hidden: Float[Array, "size size batch channels"], z: Float[Array, "batch channels"]
    ) -> Float[Array, "size size batch outputs"]:
        size, _, batch, channels = hidden.shape
        tiles = -(-size // 2)
        sources = jnp.concatenate([z.reshape(1, -1), hidden.reshape(size**2, -1)])
        windows = (_build_window_matrix(size).astype(dtype) @ sources).reshape(16, -1, channels)
        # Separate products run in parallel, and are faster than one batched product.
        products = [x @ w for x, w in zip(jnp.unstack(windows), weights, strict=True)]
        corners = [_sum_signed(signs, products) for signs in np.kron(_TO_TILE, _TO_TILE)]
        tiled = jnp.stack(corners).reshape(2, 2, tiles, tiles, batch, -1)
        whole = tiled.transpose(2, 0, 3, 1, 4, 5).reshape(2 * tiles, 2 * tiles, batch, -1)
        return whole[:size, :size]

    return convolve


def _transform_taps(taps: Array) -> list[Array]:
    before, here, after = jnp.unstack(taps)
    return [before, (before + here + after) / 2, (before - here + after) / 2, after]


def _build_window_matrix(size: int) -> Float[np.ndarray, "16*tiles**2 1+size**2"]:
    """From `z` and the locations to the transformed window of each tile, zero padding included."""
    tiles = -(-size // 2)
    line = np.zeros((4, tiles, 2 * tiles + 2))
    for tile in range(tiles):
        line[:, tile, 2 * tile : 2 * tile + 4] = _FROM_WINDOW
    grid = np.einsum("aip,bjq->abijpq", line, line).reshape(-1, *line.shape[-1:] * 2)
    return np.hstack([grid[:, 0, :1], grid[:, 1 : size + 1, 1 : size + 1].reshape(-1, size**2)])


def _sum_signed(signs: np.ndarray, terms: list[Array]) -> Array:
    signed = [term if sign > 0 else -term for sign, term in zip(signs, terms, strict=True) if sign]
    return functools.reduce(jnp.add, signed)
