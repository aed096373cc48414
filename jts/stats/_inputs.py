"""The input steps and the linear trend that several statistics share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace, is_traced, safe_divide
from jts._core.execution import map_series
from jts._core.inputs import check_series, find_first_value, pad_to_bucket
from jts._core.series import is_large_panel
from jts._core.standardize import Standardized, get_offset_noise


def prepare_panel(y: Tensor, dtype: Any, *, center: bool = True) -> Tensor:
    """Check a panel, cast it to `dtype` and pad it. With `center`, the cast may shift a series."""
    check_series(y)
    if center and y.dtype != dtype and not is_traced(y):
        xp, first = get_namespace(y), find_first_value(y)[..., None]
        y, is_finite = y - first, xp.isfinite(y)
        # Without its level, the rounding error of a constant series would pass for a signal.
        deviation = xp.max(xp.abs(y), -1, keepdims=True, where=is_finite, initial=0)
        y = xp.where(is_finite & (deviation <= get_offset_noise(np.float64) * abs(first)), 0, y)
    y = y if is_traced(y) else y.astype(dtype, copy=False)
    return pad_to_bucket(y, exact=is_large_panel(y), min_length=2)[0]


def map_statistic(kernel: Callable[..., Any], y: Tensor, dtype: Any, **static: Any) -> Any:
    """Apply a kernel that is invariant to the level and the left padding of its series."""
    return map_series(kernel, **static)(y=(prepare_panel(y, dtype), 1))


def fit_line(sample: Standardized) -> Float[Tensor, "time"]:
    """The least-squares line through `sample.values`, and zero at missing values."""
    time = jnp.arange(len(sample.values), dtype=sample.values.dtype)
    mean_time = safe_divide(jnp.sum(time * sample.is_observed), sample.count)
    time = jnp.where(sample.is_observed, time - mean_time, 0)
    return time * safe_divide(jnp.sum(time * sample.values), jnp.sum(time**2))
