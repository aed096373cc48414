"""Model parameters: their shapes for one series, and their constraints."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import numpy as np

from jts._core.arrays import Tensor, as_float, check_integer, flatten, get_namespace, is_traced
from jts._core.constants import StaticArray
from jts._core.constraints import Constraint, covariance, invertible, positive, stationary

Model = TypeVar("Model")


def parameter(
    constraint: Constraint | None = None,
    *,
    rank: int = 0,
    constant: bool = False,
    **field_options: Any,
) -> Any:
    """Declare a field of an Equinox module as a parameter.

    Numbers and lists given for it become float arrays.

    Args:
        constraint: The values that it may take. `None` allows any.
        rank: Its number of axes for one series. Any axes before those are batch axes.
        constant: It is data that the model carries, which no fit or sampler may change.
        field_options: Passed to `equinox.field`, such as `default=`.
    """
    if not isinstance(constraint, Constraint | None):
        raise TypeError(f"constraint must be a jts.optimize.Constraint, got {constraint!r}.")
    metadata = {"constraint": constraint, "rank": check_integer(rank, "rank"), "constant": constant}
    # The field learns its name when its class is made, which is before any value arrives.
    field: Any = eqx.field(
        converter=lambda value: as_float(value, field.name), metadata=metadata, **field_options
    )
    return field


def get_declarations(model: Any) -> tuple[Mapping[str, Any], ...]:
    """For each leaf, the metadata of the innermost module field that holds it."""
    return _collect_declarations(jax.tree.structure(model))


@functools.lru_cache(maxsize=512)
def _collect_declarations(structure: Any) -> tuple[Mapping[str, Any], ...]:
    """`get_declarations`, from the structure of a model."""

    def walk(tree: Any, metadata: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        if not isinstance(tree, eqx.Module):
            nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, eqx.Module))
            nested = (walk(n, {}) if isinstance(n, eqx.Module) else [metadata] for n in nodes)
        else:
            fields = (f for f in dataclasses.fields(tree) if not f.metadata.get("static"))
            nested = (walk(getattr(tree, f.name), f.metadata) for f in fields)
        return [entry for entries in nested for entry in entries]

    return tuple(walk(structure.unflatten([0] * structure.num_leaves), {}))


def get_declared_ranks(model: Any) -> list[int | None]:
    """Each leaf's rank for one series, or `None` where it is undeclared and so never batched."""
    return [metadata.get("rank") for metadata in get_declarations(model)]


def get_constraints(model: Any) -> list[Any]:
    """Each leaf's `Constraint`, or `None`."""
    return [metadata.get("constraint") for metadata in get_declarations(model)]


def invert_constraints(model: Model) -> Model:
    """The free numbers of each leaf. They are not finite for a value on its boundary."""
    leaves, structure = flatten(model)
    return structure.unflatten(
        leaf if constraint is None else constraint.inverse(leaf)
        for leaf, constraint in zip(leaves, get_constraints(model), strict=True)
    )


@np.errstate(all="ignore")
def unconstrain(model: Model) -> Model:
    """Map a model's parameters to finite free numbers, in a pytree of the same class.

    A value on its boundary, such as a variance of 0, moves inside by about a rounding error. A
    concrete constant, such as a Box-Cox power, becomes static until `constrain` restores it.
    """
    leaves, structure = flatten(model)
    pairs = list(zip(leaves, get_declarations(model), strict=True))
    # A variance of 0 has no units of its own, so it takes those of the model's largest.
    sizes = [
        leaf.max(tuple(range(leaf.ndim - metadata["rank"], leaf.ndim)), initial=0)
        for leaf, metadata in pairs
        if metadata.get("constraint") is positive
    ]
    largest = functools.reduce(get_namespace(sizes).maximum, sizes, 0)

    def convert(leaf: Tensor, metadata: Mapping[str, Any]) -> Any:
        if metadata.get("constant") and not is_traced(leaf):
            return StaticArray.from_array(np.asarray(leaf))
        if (constraint := metadata.get("constraint")) is None:
            return leaf
        free = constraint.inverse(_move_inside(leaf, constraint, metadata["rank"], largest))
        xp = get_namespace(free)
        return xp.where(xp.isinf(free), -xp.sign(free) * xp.log(xp.finfo(free.dtype).eps), free)

    return structure.unflatten(convert(*pair) for pair in pairs)


def _move_inside(value: Tensor, constraint: Constraint, rank: int, largest: Tensor) -> Tensor:
    """Replace a value on the boundary of its constraint with one just inside."""
    xp, eps = get_namespace(value, largest), float(np.finfo(value.dtype).eps)
    if constraint is positive:
        batch_shape = value.shape[: value.ndim - rank]
        size = largest if np.shape(largest) == batch_shape else xp.max(largest)
        size = xp.where(size > 0, size, 1).reshape(np.shape(size) + (1,) * rank)
        return xp.where(value == 0, eps * size, value).astype(value.dtype)
    if constraint in (stationary, invertible):
        inside = xp.isfinite(constraint.inverse(value)).all(-1, keepdims=True)
        shrinkage = (1 - eps ** (1 / 3)) ** np.arange(1, value.shape[-1] + 1)
        return xp.where(inside, value, value * shrinkage.astype(value.dtype))
    if constraint is covariance:
        identity = xp.eye(value.shape[-1], dtype=value.dtype)
        variances = (value * identity).sum(-1)
        size = variances.max(-1, keepdims=True)
        variances = xp.where(variances > 0, variances, xp.where(size > 0, size, 1))
        return value + 4 * len(identity) * eps * variances[..., None] * identity
    return value


@np.errstate(invalid="ignore")  # A failed fit in a batch gives NaN, quietly.
def constrain(free: Model) -> tuple[Model, Tensor]:
    """The inverse of `unconstrain`: a valid model, and the log-Jacobian that a sampler needs.

    The log-Jacobian has the model's batch shape.
    """
    structure: Any
    leaves, structure = jax.tree_util.tree_flatten(free, lambda x: isinstance(x, StaticArray))
    declarations = _collect_declarations(structure)
    log_jacobian: Tensor = 0.0
    for i, metadata in enumerate(declarations):
        if metadata.get("constraint") is not None:
            leaves[i], terms = metadata["constraint"].forward(leaves[i])
            batch_axes = leaves[i].ndim - metadata["rank"]
            log_jacobian = log_jacobian + terms.sum(tuple(range(batch_axes, terms.ndim)))
    for i, metadata in enumerate(declarations):
        if isinstance(leaves[i], StaticArray):
            is_scalar = metadata["rank"] == 0 and np.ndim(log_jacobian) <= len(leaves[i].shape)
            leaves[i] = leaves[i].to_array(np.shape(log_jacobian) if is_scalar else leaves[i].shape)
        elif metadata.get("constant") and is_traced(leaves[i]):
            leaves[i] = jax.lax.stop_gradient(leaves[i])
    return structure.unflatten(leaves), log_jacobian


def name_leaves(model: Any) -> dict[str, Tensor]:
    """The float arrays of a model by path, such as `"layers.0.weight"`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(model)
        if eqx.is_inexact_array(leaf)
    }
