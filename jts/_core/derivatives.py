"""Stopping derivatives, or refusing them where an iteration would give a silent zero."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jts._core.arrays import flatten

Tree = TypeVar("Tree")

_DEFAULT_REMEDY = (
    "Differentiate the likelihood or the loss at fit.model, or pass its inputs through "
    "jax.lax.stop_gradient to treat the fit as a constant."
)


def stop_gradients(inputs: Tree) -> Tree:
    """`jax.lax.stop_gradient` on traced leaves alone, so that NumPy arrays keep their dtype."""
    return jax.tree.map(
        lambda x: jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x, inputs
    )


def forbid_derivatives(inputs: Tree, caller: str, remedy: str = _DEFAULT_REMEDY) -> Tree:
    """Return `inputs`, such that differentiating with respect to any of them raises TypeError."""
    leaves, structure = flatten(inputs)
    traced = [
        isinstance(leaf, jax.core.Tracer) and jnp.issubdtype(leaf.dtype, jnp.inexact)
        for leaf in leaves
    ]
    if not any(traced):
        return inputs
    message = f"{caller} is not differentiable. {remedy}"
    return structure.unflatten(
        _identity(message, leaf) if flag else leaf
        for leaf, flag in zip(leaves, traced, strict=True)
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _identity(message: str, value: Any) -> Any:
    return value


def _raise_if_perturbed(message: str, primals: tuple, tangents: tuple) -> tuple[Any, Any]:
    if not isinstance(tangents[0], SymbolicZero):
        raise TypeError(message)
    return _identity(message, primals[0]), tangents[0]


_identity.defjvp(_raise_if_perturbed, symbolic_zeros=True)


def push_tangents(
    function: Callable[..., Tree], primals: tuple, tangents: tuple
) -> tuple[Tree, Tree]:
    """`jax.jvp` for a rule with `symbolic_zeros`: an argument with no tangent costs nothing."""
    leaves, structure = flatten(primals)
    pairs = enumerate(jax.tree.leaves(tangents))
    changes = {index: tangent for index, tangent in pairs if not isinstance(tangent, SymbolicZero)}

    def call(perturbed: dict[int, Any]) -> Tree:
        return function(*structure.unflatten(perturbed.get(*pair) for pair in enumerate(leaves)))

    return jax.jvp(call, ({index: leaves[index] for index in changes},), (changes,))
