"""Which of a model's parameters a fit holds fixed, and how many remain free."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor, as_float, flatten, get_namespace
from jts._core.constraints import covariance, invertible, positive, simplex, stationary
from jts._core.parameters import Model, get_declarations


def fix_constants(model: Any, fixed_mask: Any) -> Any:
    """Add to the masks of `fix_parameters` each field that is declared constant."""
    masks, structure = flatten(fixed_mask)
    pairs = zip(masks, get_declarations(model), strict=True)
    return structure.unflatten(
        mask | True if data.get("constant") else mask for mask, data in pairs
    )


@np.errstate(all="ignore")
def fix_boundaries(model: Any, fixed_mask: Any) -> Any:
    """`fix_constants`, and each value, such as a variance of 0, that no free number gives."""
    masks, structure = flatten(fix_constants(model, fixed_mask))
    pairs: Any = zip(jax.tree.leaves(model), get_declarations(model), strict=True)
    for i, (leaf, metadata) in enumerate(pairs):
        if (constraint := metadata.get("constraint")) not in (None, simplex, covariance):
            free = constraint.inverse(leaf)
            if free.shape == leaf.shape:
                masks[i] = masks[i] | get_namespace(free).isinf(free)
    return structure.unflatten(masks)


@np.errstate(all="ignore")
def count_free_parameters(model: Any, fixed_mask: Any) -> Tensor:
    """How many free numbers each series' model has, given the masks of `fix_parameters`.

    A row of probabilities has one fewer than its entries above zero, and a covariance has those of
    its lower triangle.
    """
    total: Tensor = np.int32(0)
    leaves: Any = jax.tree.leaves(model), jax.tree.leaves(fixed_mask), get_declarations(model)
    for value, mask, metadata in zip(*leaves, strict=True):
        if metadata.get("constant"):
            continue
        is_free, constraint = ~mask, metadata.get("constraint")
        axes = tuple(range(-metadata.get("rank", np.ndim(value)), 0))
        if constraint is simplex:
            count = ((is_free & (value > 0)).sum(-1, keepdims=True) - 1).clip(0).sum(axes)
        elif constraint is covariance:
            count = (is_free & np.tri(value.shape[-1], dtype=bool)).sum(axes)
        elif constraint not in (None, positive, stationary, invertible) and value.size:
            count = is_free.sum(axes) * constraint.inverse(value).size // value.size
        else:
            count = is_free.sum(axes)
        total = total + count.astype(np.int32)
    return total


def check_fixed_values(fixed: Any, start: Any, example: str) -> None:
    """Refuse a `fixed=` of names alone without a `start=` that has their values."""
    if fixed is not None and start is None and not isinstance(fixed, Mapping):
        raise ValueError(f"fixed needs values, as in {example}, or a start= that has them.")


def fix_parameters(model: Model, fixed: Any) -> tuple[Model, Any]:
    """Read a `fixed=` option.

    Args:
        model: The starting model.
        fixed: `None`; a name or several, such as `"sigma2"` or `"layers.0"`, held at the model's
            values; a dict from names to the values to hold, with NaN for an entry left free; or
            a pytree like the model with `True` where a leaf, or an entry of one, is held.

    Returns:
        The model with the held values in place, and a boolean mask for each of its leaves.
    """
    paths = jax.tree.leaves_with_path(model)
    names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
    leaves, structure = flatten(model)
    flags = jax.tree.leaves(fixed)
    if jax.tree.structure(fixed) == structure and all(
        jnp.result_type(f) == np.bool_ for f in flags
    ):
        masks = [
            get_namespace(f).broadcast_to(f, np.shape(x))
            for f, x in zip(flags, leaves, strict=True)
        ]
        return model, structure.unflatten(masks)

    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys([fixed] if isinstance(fixed, str) else fixed or (), True)
    masks = [np.zeros(np.shape(leaf), bool) for leaf in leaves]
    for name, value in fixed.items():
        matches = [i for i, full in enumerate(names) if f".{name}." in f".{full}."]
        if not matches:
            raise ValueError(f"fixed names {name!r}, but the parameters are {', '.join(names)}.")
        for i in matches:
            if isinstance(value, bool):
                masks[i] = np.full(np.shape(leaves[i]), value)
                continue
            values = as_float(value, f"fixed[{name!r}]")
            xp = get_namespace(values, leaves[i])
            try:
                masks[i] = xp.broadcast_to(~xp.isnan(values), np.shape(leaves[i]))
            except ValueError:
                raise ValueError(
                    f"fixed[{name!r}] must have shape {np.shape(leaves[i])}, got {values.shape}."
                ) from None
            leaves[i] = xp.where(masks[i], values, leaves[i]).astype(xp.result_type(leaves[i]))
    return structure.unflatten(leaves), structure.unflatten(masks)
