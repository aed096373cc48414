"""A transfer model as a regression on its response, which `jts.sarima` scores and forecasts."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_model_type
from jts._core.execution import map_series
from jts._core.inputs import check_data, pad_to_bucket, take_last
from jts._core.parameters import parameter
from jts._core.series import pad_right
from jts.sarima import SARIMA
from jts.transfer._filters import (
    RationalFilter,
    build_regressors,
    mask_undefined_steps,
    prepare_inputs,
)


class AbstractTransferModel(eqx.Module):
    """The fields of `TransferModel`, for the functions that its methods call."""

    filters: tuple[RationalFilter, ...] = eqx.field(converter=tuple)
    noise: SARIMA
    initial: Float[Tensor, "*batch n"] | None = parameter(rank=1, default=None)


def check_model(model: Any) -> None:
    """Refuse anything but a model."""
    check_model_type(model, AbstractTransferModel, "a TransferModel")


def is_differenced(noise: SARIMA) -> bool:
    """Whether the noise model ignores the level of a series."""
    return noise.order[1] + noise.seasonal[1] > 0


def build_regression(model: AbstractTransferModel) -> SARIMA:
    """The noise model, with a coefficient of 1 on the response."""
    return dataclasses.replace(model.noise, beta=np.ones(1, model.noise.sigma2.dtype))


def compute_response(
    model: AbstractTransferModel, y: Tensor, x: Float[Tensor, "*batch length k"]
) -> Float[Tensor, "*batch length 1"]:
    """The total effect of the inputs, as a regressor. `x` may continue after the end of `y`."""
    length = x.shape[-2]
    y = pad_right(y.astype(x.dtype, copy=False), length)
    y, x = pad_to_bucket(mask_undefined_steps(model.filters, y, x), x)
    response = map_series(compute_series_response)(model=(model, "model"), y=(y, 1), x=(x, 2))
    return take_last(mask_undefined_steps(model.filters, response, x), length)[..., None]


def compute_series_response(model: AbstractTransferModel, y: Array, x: Array) -> Array:
    """The response of one series. It is infinite if any input is, which marks the data invalid."""
    inputs = prepare_inputs(y, x)
    rows = build_regressors(model.filters, inputs, not is_differenced(model.noise))
    initial = [] if model.initial is None else [model.initial]
    coef = jnp.concatenate([*(part.omega for part in model.filters), *initial])
    return jnp.where(inputs.is_invalid, jnp.inf, jnp.sum(coef[:, None] * rows[: len(coef)], 0))


def check_inputs(model: Any, y: Tensor, x: Tensor) -> Tensor:
    """Check a model and its data, and return `x` with shape `(..., time, k)`."""
    check_model(model)
    return check_data(y, x, len(model.filters))
