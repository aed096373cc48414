"""A model's linear coefficients in the units of the data, for summaries and tables."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, safe_reciprocal
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts.narx._arguments import Skeleton, get_ranks, partition_module
from jts.narx._fields import AbstractNARX, list_input_taps


def name_coefficients(model: AbstractNARX) -> dict[str, Tensor]:
    """`intercept`, `y_lag1`, `x_lag0` and so on. With several outputs, `y2.y1_lag1` explains y2."""
    outputs = _name_columns("y", model.y_mean)
    columns = [*outputs, *(model.regressor_names or _name_columns("x", model.x_mean))]
    terms = ["intercept", *(f"{columns[column]}_lag{lag}" for lag, column in _list_taps(model))]
    coefficients = _compute_coefficients(model)
    return {
        f"{output}.{term}" if len(outputs) > 1 else term: coefficients[..., row, column]
        for (row, output), (column, term) in product(enumerate(outputs), enumerate(terms))
    }


def _name_columns(prefix: str, mean: Tensor) -> Sequence[str]:
    count = 0 if mean is None else mean.shape[-1]
    return [prefix] if count == 1 else [f"{prefix}{index + 1}" for index in range(count)]


def _list_taps(model: AbstractNARX) -> list[tuple[int, int]]:
    """The `(lag, column)` of each tap, where the columns are the outputs and then the inputs."""
    width = model.y_mean.shape[-1]
    x_taps = list_input_taps(model.x_lags, 0 if model.x_mean is None else model.x_mean.shape[-1])
    return [*product(model.y_lags, range(width)), *((lag, width + i) for lag, i in x_taps)]


@apply_precision_policy("model")
def _compute_coefficients(model: AbstractNARX, *, dtype: DTypeLike | None = None) -> Any:
    arrays, skeleton = partition_module(model)
    return map_series(_linearize_model, skeleton=skeleton)(model=(arrays, get_ranks(arrays)))


def _linearize_model(arrays: AbstractNARX, *, skeleton: Skeleton) -> Float[Array, "outputs 1+taps"]:
    """The intercept and the slopes of the tangent at the means, where standardised taps are 0."""
    model = skeleton.combine(arrays)
    columns = np.array([column for _, column in _list_taps(model)])
    mean = jnp.concatenate(jax.tree.leaves([model.y_mean, model.x_mean]))[columns]
    scale = jnp.concatenate(jax.tree.leaves([model.y_scale, model.x_scale]))[columns]
    origin = jnp.zeros_like(mean)
    gains = jax.jacrev(lambda taps: model.network(taps))(origin)
    slopes = model.y_scale[:, None] * gains * safe_reciprocal(scale)
    intercept = model.y_mean + model.y_scale * model.network(origin) - slopes @ mean
    return jnp.column_stack([intercept, slopes])
