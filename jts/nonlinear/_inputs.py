"""Checking the arguments of the public functions."""

import math
from typing import Any

import numpy as np

from jts._core.arrays import Tensor, check_key
from jts._core.execution import get_batch_shape
from jts._core.limits import check_size
from jts._core.series import as_mask
from jts.kalman.engine import check_table
from jts.nonlinear._methods import Method, Particle
from jts.nonlinear._model import StateSpace, build_model_argument

# The `name=(value, rank)` pairs that `map_series` takes.
Arguments = dict[str, tuple[Any, Any]]


def check_arguments(model: Any, y: Tensor, x: Tensor, mask: Any, method: Method) -> Arguments:
    model, ranks = build_model_argument(model)
    if model.observation is None and not isinstance(method, Particle):
        raise ValueError("A model with observation_logpdf needs method='particle'.")
    y = check_table(y, "y", model.num_observed)
    x = None if x is None else check_table(x, "x", None, y.shape[-2])
    mask = None if mask is None else as_mask(mask, y.shape[-2])
    return {"model": (model, ranks), "y": (y, 2), "x": (x, 2), "mask": (mask, 1)}


def check_sampler(model: StateSpace) -> None:
    if model.observation is None and model.observation_sampler is None:
        raise ValueError("A model with observation_logpdf needs observation_sampler to draw y.")


def check_unused(**options: Any) -> None:
    """Refuse the options of the particle filter in a call with a Gaussian method."""
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name} applies only to method='particle'.")


def build_random_arguments(key: Any, shape: tuple[int, ...]) -> Arguments:
    """The key, and the index that a kernel folds into it to give each series its own noise."""
    indices = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    return {"key": (check_key(key), None), "index": (indices, 0)}


def add_particle_arguments(
    arguments: Arguments, key: Any, method: Particle, result_rows: int, **extra: tuple[Any, Any]
) -> Arguments:
    """Append the random arguments and `extra`. Each series returns `result_rows` per particle."""
    shape, y = get_batch_shape(**arguments, **extra), arguments["y"][0]
    rows = max(math.prod(shape) * result_rows, arguments["model"][0].num_states)
    remedy = "Lower count, or pass fewer series in a call."
    check_size(rows * method.count, y.size, f"method={method}", remedy)
    return arguments | build_random_arguments(key, shape) | extra
