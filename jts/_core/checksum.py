"""A checksum of the observations behind a likelihood, by which `compare_fits` tells data apart."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import is_off_host, map_chunks
from jts._core.results import Fit

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result", bound=Fit)


def attach_checksum(fit: Result, y: Float[Tensor, "*batch time"]) -> Result:
    """Set `fit.data_checksum` from `y`, which is NaN or 0 where the likelihood omits a value.

    It is a weighted sum of magnitudes. The weights count steps from the end, so left padding
    changes nothing. All terms are positive, so equal data agree to a few rounding errors.
    """
    xp, dtype = get_namespace(y), fit.objective.dtype
    weights = np.arange(y.shape[-1], 0, -1).astype(dtype)
    with np.errstate(over="ignore"):
        y = y.astype(dtype, copy=False)
        total = map_chunks(lambda rows: xp.abs(xp.where(xp.isfinite(rows), rows, 0)) @ weights, y)
    return dataclasses.replace(fit, data_checksum=total + xp.zeros(fit.status.shape, dtype))


def record_checksum(y_rank: int) -> Callable[[Function], Function]:
    """`attach_checksum` for a fit that counts every observation. Put it below the precision policy.

    Args:
        y_rank: The number of axes of one series of `y`. At rank 1, a step with a missing
            regressor is not an observation. At rank 2, nor is a step outside `mask`.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(**arguments: Any) -> Any:
            fit = function(**arguments)
            y, x, mask = (arguments.get(name) for name in ("y", "x", "mask"))
            xp = get_namespace(y, x, mask) if is_off_host([y, x, mask]) else np
            y = xp.asarray(y)
            if y_rank == 2:
                y = y[:, None] if y.ndim == 1 else y
                y = y if mask is None else xp.where(xp.asarray(mask)[..., None], y, 0)
                y = y.reshape(*y.shape[:-2], math.prod(y.shape[-2:]))
            elif x is not None:
                y = xp.where(xp.isnan(x[:, None] if x.ndim == 1 else x).any(-1), 0, y)
            return attach_checksum(fit, y)

        return wrapper

    return decorate
