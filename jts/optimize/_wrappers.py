"""Calling any Optax transformation, including `lookahead`, which needs two sets of parameters."""

from collections import Counter
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import PyTree


class LookaheadState(NamedTuple):
    """The state of a lookahead optimiser, and its fast and slow parameters."""

    inner: optax.OptState
    params: optax.LookaheadParams


@eqx.filter_jit
def initialize_state(optimizer: optax.GradientTransformation, params: PyTree) -> Any:
    """`optimizer.init(params)`, for use with `compute_update`."""

    def is_lookahead(node: Any) -> bool:
        return isinstance(node, optax.LookaheadState)

    state = optimizer.init(params)
    if not any(map(is_lookahead, jax.tree.leaves(state, is_leaf=is_lookahead))):
        return state
    return LookaheadState(state, optax.LookaheadParams.init_synced(params))


def compute_update(
    optimizer: optax.GradientTransformation,
    gradient: PyTree,
    state: Any,
    params: PyTree,
    **extra_args: Any,
) -> tuple[PyTree, Any]:
    """`optimizer.update`. Under lookahead, `params` and their update are the fast ones."""
    update = optax.with_extra_args_support(optimizer).update
    if not isinstance(state, LookaheadState):
        return update(gradient, state, params, **extra_args)
    updates: Any
    updates, inner = update(gradient, state.inner, state.params, **extra_args)
    return updates.fast, LookaheadState(inner, optax.apply_updates(state.params, updates))


def name_state_leaves(state: Any) -> dict[str, Any]:
    """An optimiser's arrays, in order, under names such as `"ScaleByAdamState.mu.weight"`.

    A name has no position in a chain, so a stateless step such as clipping can come and go.
    """
    named: dict[str, Any] = {}
    counts: Counter[str] = Counter()
    for part in jax.tree.leaves(state, is_leaf=lambda node: hasattr(node, "_fields")):
        kind = type(part).__name__ if hasattr(part, "_fields") else "array"
        counts[kind] += 1
        prefix = kind if counts[kind] == 1 else f"{kind}_{counts[kind]}"
        for path, leaf in jax.tree.leaves_with_path(part):
            named[f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}"] = leaf
    return named


def restore_state(state: Any, saved: dict[str, Any]) -> Any:
    """`state` with the arrays that `name_state_leaves` gave for an earlier one."""
    expected = name_state_leaves(state)
    # Files of format version 1 have no names, so their arrays are numbered.
    if len(saved) == len(expected) and all(map(str.isdigit, saved)):
        saved = {name: saved[str(index)] for index, name in enumerate(expected)}
    shapes = [{name: np.shape(leaf) for name, leaf in d.items()}.items() for d in (saved, expected)]
    if differences := sorted(shapes[0] ^ shapes[1]):
        raise ValueError(
            f"optimizer is not of the kind that this Training used: their states differ in "
            f"{differences[0][0]}. To start a new one from its weights, pass its .model."
        )
    return jax.tree.unflatten(jax.tree.structure(state), [saved[name] for name in expected])
