"""What a model says of the effect of each input, without any data."""

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_integer, get_namespace
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts.transfer._filters import Filters
from jts.transfer._regression import AbstractTransferModel, check_model


@apply_precision_policy("model")
def impulse_response(
    model: AbstractTransferModel, lags: int, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch lags+1 k"]:
    """The effect on the output, from lag 0 on, of raising each input by 1 for one step.

    >>> response = jts.transfer.RationalFilter([2.0], [0.5], delay=1)
    >>> model = jts.transfer.TransferModel([response], jts.sarima.SARIMA())
    >>> jts.transfer.impulse_response(model, 3)[:, 0]
    array([0. , 2. , 1. , 0.5])
    """
    check_model(model)
    run = map_series(_compute_impulse_response, size=check_integer(lags, "lags") + 1)
    return run(model=(model.filters, "model"))


@apply_precision_policy("model")
def step_response(
    model: AbstractTransferModel, lags: int, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch lags+1 k"]:
    """The effect on the output, from lag 0 on, of raising each input by 1 permanently."""
    return impulse_response(model, lags, dtype=dtype).cumsum(-2)


@apply_precision_policy("model")
def gain(
    model: AbstractTransferModel, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch k"]:
    """The limit of each input's step response: `sum(omega) / (1 - sum(delta))`."""
    check_model(model)
    with np.errstate(all="ignore"):
        gains, xp = [part.compute_gain() for part in model.filters], get_namespace(model)
    return xp.stack(xp.broadcast_arrays(*gains), -1)


def _compute_impulse_response(filters: Filters, *, size: int) -> Array:
    impulse = jnp.eye(1, size, dtype=filters[0].omega.dtype)[0]
    return jnp.stack([(f.omega[:, None] * f.build_rows(impulse)).sum(0) for f in filters], -1)
