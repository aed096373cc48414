"""Coordinates around a fitted model, in which to take the curvature of its loss.

Unlike those of `to_free`, they reproduce the model exactly, and are exact for a simplex or a lag
polynomial of which only a part is fixed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from jts._core.arrays import flatten
from jts._core.constraints import covariance, invertible, simplex, stationary
from jts._core.parameters import get_constraints

# A smaller probability is on its boundary, and its curvature may underflow.
_MIN_PROBABILITY = 1e-12


class LocalCoordinates(NamedTuple):
    """A flat vector of coordinates for the float leaves of a model.

    Attributes:
        origin: The coordinates of the model itself.
        is_logarithmic: Whether each coordinate reaches a boundary only at infinity.
    """

    origin: Float[Array, "n"]
    is_logarithmic: Bool[Array, "n"]


def _is_linear(constraint: Any) -> bool:
    return constraint in (None, stationary, invertible, covariance)


def _get_origin(value: Array, constraint: Any) -> Array:
    if _is_linear(constraint):
        return value
    free = jnp.log(value) if constraint is simplex else constraint.inverse(value)
    return jnp.where(jnp.isfinite(free), free, 0)


def get_local_coordinates(params: PyTree) -> LocalCoordinates:
    """The coordinates at which `move_parameters` returns `params`."""
    pairs = list(zip(jax.tree.leaves(params), get_constraints(params), strict=True))
    origins = [_get_origin(jax.lax.stop_gradient(x), constraint) for x, constraint in pairs]
    flags = [jnp.full(x.size, not _is_linear(c)) for x, (_, c) in zip(origins, pairs, strict=True)]
    return LocalCoordinates(jnp.concatenate([x.ravel() for x in origins]), jnp.concatenate(flags))


def move_parameters(change: Float[Array, "n"], params: PyTree, fixed_mask: PyTree) -> PyTree:
    """The model at the coordinates `origin + change`. Fixed entries keep their own derivative."""
    values, structure = flatten(params)
    moved, offset = [], 0
    for value, mask, constraint in zip(
        values, jax.tree.leaves(fixed_mask), get_constraints(params), strict=True
    ):
        origin = _get_origin(jax.lax.stop_gradient(value), constraint)
        step = change[offset : (offset := offset + origin.size)].reshape(origin.shape)
        if constraint is simplex:
            moved.append(_move_probabilities(step, value, mask))
            continue
        if constraint is covariance:
            step = (step + step.mT) / 2
        elif not _is_linear(constraint):
            forward: Callable[..., Any] = constraint.forward
            step = forward(origin + step)[0] - forward(origin)[0]
        moved.append(jnp.where(mask, value, value + step))
    return structure.unflatten(moved)


def _move_probabilities(step: Array, value: Array, fixed_mask: Array) -> Array:
    """The largest free entry of each row takes what the others leave."""
    constant = jax.lax.stop_gradient(value)
    is_free = ~fixed_mask & (constant > _MIN_PROBABILITY)
    largest = jnp.argmax(jnp.where(is_free, constant, -1), -1, keepdims=True)
    is_largest = is_free & (jnp.arange(value.shape[-1]) == largest)
    others = jnp.where(is_free & ~is_largest, value * jnp.exp(step), value)
    return others - is_largest * (others - constant).sum(-1, keepdims=True)
