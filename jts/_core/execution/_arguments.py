"""Separating the series axes of a kernel's arguments from the axes of one series."""

import functools
import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor, flatten, get_namespace
from jts._core.execution import _devices
from jts._core.parameters import get_declared_ranks

# How many axes an argument's arrays have for one series: a number; None if it is shared by all
# series; "model" if its fields declare their ranks; or a list with an entry for each leaf.
Rank = int | None | Literal["model"] | list[int | None]
Shape = tuple[int, ...]


class Arguments(NamedTuple):
    """Flattened arguments, the series axes of each leaf, and the shape that those broadcast to."""

    leaves: list[Any]
    structure: Any
    batch_shape: Shape
    leading_shapes: list[Shape]

    def prepare_leaves(self, *, traced: bool) -> list[Tensor]:
        """Arrays, with the leading axes of each that has any broadcast and flattened to one."""
        arrays = []
        for leaf, shape in zip(self.leaves, self.leading_shapes, strict=True):
            if not (_is_key(leaf) or _devices.is_on_accelerator(leaf)):
                leaf = jnp.asarray(leaf) if traced else np.asarray(leaf)
            arrays.append(_flatten_batch(leaf, len(shape), self.batch_shape) if shape else leaf)
        return arrays


def get_batch_shape(**arguments: tuple[Any, Rank]) -> Shape:
    """The leading axes that `map_series` would give its outputs."""
    return flatten_arguments(arguments).batch_shape


def flatten_arguments(arguments: dict[str, tuple[Any, Rank]]) -> Arguments:
    leaves, structure = flatten([value for value, _ in arguments.values()])
    ranks = [(name, (*r,) if isinstance(r, list) else r) for name, (_, r) in arguments.items()]
    shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
    return Arguments(leaves, structure, *_broadcast_axes(structure, tuple(ranks), tuple(shapes)))


@functools.lru_cache(maxsize=512)
def _broadcast_axes(structure: Any, ranks: tuple, shapes: tuple) -> tuple[Shape, list[Shape]]:
    """The batch shape, and the leading axes of each leaf."""
    named: list[tuple[str, Shape]] = []
    for (name, rank), part in zip(ranks, structure.children(), strict=True):
        if rank == "model":
            rank = tuple(get_declared_ranks(part.unflatten([0] * part.num_leaves)))
        leaf_shapes = shapes[len(named) : len(named) + part.num_leaves]
        leaf_ranks = rank if isinstance(rank, tuple) else [rank] * len(leaf_shapes)
        for shape, axes in zip(leaf_shapes, leaf_ranks, strict=True):
            if axes is not None and len(shape) < axes:
                raise ValueError(f"{name} needs at least {axes} axes, got shape {shape}.")
            named.append((name, () if axes is None else shape[: len(shape) - axes]))
    leading = [shape for _, shape in named]
    try:
        return np.broadcast_shapes(*set(leading)), leading
    except ValueError:
        listing = ", ".join(f"{name} has {shape}" for name, shape in dict.fromkeys(named) if shape)
        raise ValueError(f"The leading (series) axes must broadcast, but {listing}.") from None


def _is_key(leaf: Any) -> bool:
    return get_namespace(leaf) is jnp and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _flatten_batch(leaf: Tensor, leading_count: int, batch_shape: Shape) -> Tensor:
    core = leaf.shape[leading_count:]
    if leaf.shape[:leading_count] != batch_shape:
        leaf = (np if isinstance(leaf, np.ndarray) else jnp).broadcast_to(leaf, batch_shape + core)
    return leaf.reshape((math.prod(batch_shape), *core))
