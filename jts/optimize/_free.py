"""The split of a model into fixed values and the free coordinates that an optimiser moves."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from jts._core.arrays import Tensor, flatten, get_namespace
from jts._core.parameters import constrain, invert_constraints
from jts._core.results import get_model


def merge_start(model: PyTree, start: PyTree) -> PyTree:
    """Read a `start=` option: its values, with those of `model` where an earlier fit failed."""
    if start is None:
        return model
    (defaults, structure), (values, found) = flatten(model), flatten(get_model(start))
    if found != structure:
        raise ValueError(f"start must be a fit or a model with structure {structure}, got {found}.")

    def select(value: Tensor, default: Tensor) -> Tensor:
        if not eqx.is_inexact_array(value):
            return value
        if value.shape[max(value.ndim - jnp.ndim(default), 0) :] != jnp.shape(default):
            raise ValueError(
                f"start has a parameter of shape {value.shape}, where the model has "
                f"{jnp.shape(default)}."
            )
        xp = get_namespace(value, default)
        return xp.where(xp.isnan(value), default, value)

    return structure.unflatten(map(select, values, defaults))


def to_free(start: PyTree) -> PyTree:
    """The unconstrained coordinates of a model. They are 0 where it has no finite ones."""
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), invert_constraints(start))


def restore_fixed(values: PyTree, start: PyTree, fixed_mask: PyTree) -> PyTree:
    """`values`, with the entries of `start` wherever `fixed_mask` is true. `None` fixes none."""

    def select(value: Tensor, fixed_value: Tensor, mask: Tensor) -> Tensor:
        return value if mask is None else jnp.where(mask, fixed_value, value)

    return values if fixed_mask is None else jax.tree.map(select, values, start, fixed_mask)


def from_free(free: PyTree, start: PyTree, fixed_mask: PyTree, constants: PyTree = None) -> PyTree:
    """The inverse of `to_free`, with fixed entries from `start` and non-float `constants`."""
    model = restore_fixed(constrain(free)[0], start, fixed_mask)
    return model if constants is None else eqx.combine(model, constants)
