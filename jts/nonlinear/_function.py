"""A user's callable as a pytree whose leaves are all arrays."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jts._core.parameters import get_declared_ranks


class Function(eqx.Module):
    """A function or a callable pytree, in a form that `jax.jit` and `jax.grad` accept.

    Calls and attribute reads are forwarded to the original.

    Attributes:
        parameters: The callable, with `None` for each leaf that is not an array or a float.
        constants: Each leaf that was removed, such as a function, and `None` for the others.
        ranks: Each array's number of axes for one series. Axes that it gains later, as in the fit
            of a panel, are batch axes.
    """

    parameters: Any
    constants: tuple[Any, ...] = eqx.field(static=True)
    ranks: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, *arguments: Any) -> Any:
        return self.restore_callable()(*arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in Function.__annotations__:
            raise AttributeError(name)
        return getattr(self.restore_callable(), name)

    def restore_callable(self) -> Callable[..., Any]:
        leaves, structure = _flatten_with_none(self.parameters)
        pairs = zip(leaves, self.constants, strict=True)
        return structure.unflatten(constant if leaf is None else leaf for leaf, constant in pairs)


def _flatten_with_none(tree: Any) -> tuple[list[Any], Any]:
    return jax.tree_util.tree_flatten(tree, is_leaf=lambda node: node is None)


def wrap_function(function: Any) -> Any:
    """The `Function` of a callable. Any other value is returned, for the model to refuse."""
    if isinstance(function, Function) or not callable(function):
        return function
    leaves, structure = _flatten_with_none(function)
    leaves = [np.asarray(leaf) if isinstance(leaf, float) else leaf for leaf in leaves]
    parameters = structure.unflatten(leaf if eqx.is_array(leaf) else None for leaf in leaves)
    pairs = zip(jax.tree.leaves(parameters), get_declared_ranks(parameters), strict=True)
    return Function(
        parameters,
        tuple(None if eqx.is_array(leaf) else leaf for leaf in leaves),
        tuple(leaf.ndim if rank is None else rank for leaf, rank in pairs),
    )
