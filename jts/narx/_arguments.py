"""Checking the arrays and the model in a call."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jts._core.arrays import Tensor, check_model_type, flatten
from jts._core.series import as_table
from jts.narx._fields import AbstractNARX


def read_inputs(x: Tensor, name: str, model: AbstractNARX, length: int | None = None) -> Tensor:
    """A model's inputs as `(..., time, k)`, or `None` if it takes none."""
    if model.x_mean is None:
        if x is not None:
            raise ValueError(f"The model has no inputs, so leave out {name}.")
        return None
    if x is None:
        raise ValueError(f"The model has inputs, so it needs {name}.")
    return as_table(x, name, model.x_mean.shape[-1], length)


def check_model(model: Any) -> None:
    check_model_type(model, AbstractNARX, "a NARX")


class Skeleton(NamedTuple):
    """The leaves of a module that are not arrays, such as functions, in a hashable form."""

    leaves: tuple[Any, ...]
    structure: Any

    def combine(self, arrays: Any) -> Any:
        return eqx.combine(arrays, self.structure.unflatten(self.leaves))


def partition_module(module: Any) -> tuple[Any, Skeleton]:
    arrays, rest = eqx.partition(module, eqx.is_array)
    leaves, structure = flatten(rest)
    return arrays, Skeleton(tuple(leaves), structure)


def get_ranks(arrays: AbstractNARX) -> list[int | None]:
    """Each leaf's axes for one series. Any module may be inside, so `y_mean` defines the batch."""
    batch_axes = arrays.y_mean.ndim - 1
    return [
        np.ndim(leaf) - batch_axes if np.ndim(leaf) >= batch_axes else None
        for leaf in jax.tree.leaves(arrays)
    ]
