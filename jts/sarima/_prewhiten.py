"""A model's whitening filter, applied to a series that may have another level."""

import jax.numpy as jnp
from jaxtyping import Array

from jts._core.arrays import Tensor
from jts._core.execution import map_series
from jts._core.inputs import take_last
from jts._core.regression import orthogonalize
from jts._core.standardize import shift_left
from jts.sarima import _arma
from jts.sarima._series import align, pack_data
from jts.sarima._terms import AbstractSARIMA
from jts.sarima._whiten import build_route


def prewhiten(model: AbstractSARIMA, y: Tensor) -> Tensor:
    """See `jts.stats.prewhiten`."""
    if model.box_cox is not None:
        raise ValueError(
            "model has a Box-Cox transform, which need not suit y. Transform the series with "
            "jts.stats.box_cox, and fit the model without box_cox."
        )
    data = pack_data(y, None, model.sigma2.dtype)
    run = map_series(_prewhiten_series)
    return take_last(run(model=(model, "model"), y=data.get_arguments()["y"]), y.shape[-1])


def _prewhiten_series(model: AbstractSARIMA, y: tuple) -> Array:
    differences, process = model.differences(), _arma.from_model(model)
    series = align(y, None, None, differences, model.period, constant=True)
    route = build_route(series, differences, model.period, has_gaps=True)
    constant, values = route.whiten(process, model.period, fitting=False).rows
    # Two differences remove a drift, and leave only rounding error in its row.
    constant = jnp.where(differences.count_factors() < 2, constant, 0)
    values = orthogonalize(jnp.stack([constant, values]), 1).remainders[1]
    is_defined = shift_left(route.is_counted & series.valid & process.stationary, -series.first)
    return jnp.where(is_defined, shift_left(values, -series.first), jnp.nan)
