"""The common part of a model that learns from a whole panel, and the sample that it learns from."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.series import flatten_batch

Value = TypeVar("Value")

# The most series that the shared part of a model is learned from, and their most recent steps.
MAX_POOLED_SERIES, MAX_POOLED_STEPS = 2048, 2048


class Shared(eqx.Module, Generic[Value]):
    """The part of a model that all series have in common. Its arrays have no batch axes."""

    value: Value


def map_batched(function: Callable[..., Any], *trees: Any) -> Any:
    """`jax.tree.map` over the arrays that have batch axes. All else comes from the first tree."""

    def apply(*leaves: Any) -> Any:
        return function(*leaves) if eqx.is_array(leaves[0]) else leaves[0]

    return jax.tree.map(apply, *trees, is_leaf=lambda node: isinstance(node, Shared))


def take_batched(tree: Any, indices: np.ndarray) -> Any:
    """The series at `indices` of a fit, a model or another result with one batch axis."""
    return map_batched(lambda leaf: leaf[indices], tree)


def concatenate_batched(trees: Sequence[Any], sizes: Sequence[int]) -> Any:
    """Join results for `sizes` series along their first axis.

    A dict may lack a key in some of them, as an ensemble lacks a member that suits none of its
    series. Those series get copies of another's value.
    """

    def join(*nodes: Any) -> Any:
        if not isinstance(nodes[0], dict):
            return np.concatenate(nodes) if eqx.is_array(nodes[0]) else nodes[0]
        examples = {key: value for node in nodes for key, value in node.items()}
        return {
            key: concatenate_batched(
                [
                    node[key] if key in node else _repeat_first(example, size)
                    for node, size in zip(nodes, sizes, strict=True)
                ],
                sizes,
            )
            for key, example in examples.items()
        }

    return jax.tree.map(join, *trees, is_leaf=lambda node: isinstance(node, Shared | dict))


def _repeat_first(tree: Any, count: int) -> Any:
    return map_batched(lambda leaf: np.repeat(leaf[:1], count, 0), tree)


@np.errstate(all="ignore")
def sample_panel(
    y: Float[Tensor, "*batch time"], x: Float[Tensor, "*batch time k"] | None
) -> tuple[Float[Tensor, "series time"], Float[Tensor, "series time k"] | None]:
    """A bounded sample, in an order that depends on neither the order of the rows nor their units.

    Invalid series become wholly NaN, and come last.
    """
    xp, length = get_namespace(y, x), min(y.shape[-1], MAX_POOLED_STEPS)
    shape = y.shape[:-1] if x is None else np.broadcast_shapes(y.shape[:-1], x.shape[:-2])
    y = flatten_batch(y[..., -length:], shape, 1)
    x = None if x is None else flatten_batch(x[..., -length:, :], shape, 2)
    y, x = jax.tree.map(xp.asarray, (y, x))
    if is_traced(y, x):
        keys = _hash_series(y, x)
    else:  # In chunks, so that the temporaries of a large panel stay small.
        chunks = [slice(start, start + 4096) for start in range(0, len(y), 4096)]
        keys = xp.concatenate([_hash_series(y[c], None if x is None else x[c]) for c in chunks])
    indices = xp.argsort(keys)[:MAX_POOLED_SERIES]
    y = xp.where(xp.isfinite(keys[indices, None]), y[indices], xp.nan)
    return y, None if x is None else x[indices]


def _hash_series(y: Tensor, x: Tensor) -> Float[Tensor, "series"]:
    """A pseudo-random number from the shape of each series, or inf if it is invalid or constant."""
    xp = get_namespace(y, x)
    columns = y[..., None] if x is None else xp.concatenate([y[..., None], x], -1)
    is_finite = xp.isfinite(columns)
    low = xp.where(is_finite, columns, xp.inf).min(1, keepdims=True)
    span = xp.where(is_finite, columns, -xp.inf).max(1, keepdims=True) - low
    scaled = xp.where(is_finite & (span > 0), 1 + (columns - low) / span, 0)
    lags, count = np.arange(y.shape[1], 0, -1), columns.shape[-1]
    weights = np.sin(np.outer(lags, np.sqrt(2 + np.arange(count))) ** 2).astype(y.dtype)
    is_usable = ~xp.isinf(columns).any((1, 2)) & (span[:, 0, 0] > 0)
    return xp.where(is_usable, (scaled * weights).sum((1, 2)) * 7 % 1, xp.inf)
