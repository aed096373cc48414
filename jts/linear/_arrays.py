"""The shapes of a linear problem, and the scaling of its columns."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, is_traced


def as_matrix(x: Tensor, name: str) -> Float[Tensor, "*batch rows k"]:
    """A 1-D array is one column."""
    if x is None or x.ndim == 0 or (x.ndim > 1 and x.shape[-1] == 0):
        raise ValueError(f"{name} must have shape (..., rows, columns), got {jnp.shape(x)}.")
    return x[:, None] if x.ndim == 1 else x


def as_targets(
    y: Tensor, x: Tensor, y_name: str, x_name: str
) -> tuple[Float[Tensor, "*batch rows m"], bool]:
    """`y` with a last axis of outputs, and whether it had one: if it has as many axes as `x`."""
    if y is None:
        raise TypeError(f"{y_name} must be an array, got None.")
    has_outputs = y.ndim >= x.ndim
    targets = y if has_outputs else y[..., None]
    if targets.ndim < 2 or targets.shape[-2] != x.shape[-2] or 0 in targets.shape[-2:]:
        raise ValueError(
            f"{y_name} must have one row for each of the {x.shape[-2]} in {x_name}, and at least "
            f"one: shape (..., rows), or (..., rows, outputs) with as many axes as {x_name}. Got "
            f"{y.shape}. For a panel that shares its matrix, pass {x_name}[None]."
        )
    return targets, has_outputs


def apply_with_nan_guard(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function(x)`, with a gradient that a NaN in `x` leaves finite."""
    result = function(x)
    if not is_traced(result):
        return result
    return jnp.where(jnp.isnan(result), jnp.nan, function(jnp.where(jnp.isnan(x), 1, x)))


def compute_binary_scale(values: Array, axis: int) -> Array:
    """The power of two below the largest magnitude, or 1. Dividing by it is exact."""
    largest = jnp.max(jnp.abs(jax.lax.stop_gradient(values)), axis)
    info = jnp.finfo(values.dtype)
    bits = largest.view(f"int{info.bits}")
    power = (bits >> info.nmant << info.nmant).view(values.dtype)
    return jnp.where(power > 0, power, 1)
