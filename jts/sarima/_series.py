"""One series and its regressors, from the user's arrays to the columns that the filters take."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core import boxcox, inputs
from jts._core.arrays import Tensor
from jts._core.execution import Rank, Routes
from jts._core.standardize import shift_left
from jts._core.toeplitz import shift
from jts.sarima._terms import AbstractSARIMA, Differences


class Data(NamedTuple):
    """The user's arrays, padded to a shared length.

    Attributes:
        residue: The error of rounding `y` to float32, so that differences keep their digits.
    """

    y: Float[Tensor, "*batch time"]
    residue: Float[Tensor, "*batch time"] | None
    x: Float[Tensor, "*batch time k"] | None

    def get_arguments(self) -> dict[str, tuple[Any, Rank]]:
        """The arrays with their ranks, for `map_series`."""
        return {"y": ((self.y, self.residue), 1), "x": (self.x, 2)}

    def route_by_gaps(self) -> Routes:
        """Whether each series has a missing value between its first and last."""
        return inputs.route_by_gaps(self.y, self.x)


def check_data(y: Tensor, x: Tensor, model: AbstractSARIMA | None = None) -> Tensor:
    """Check the shapes of `y` and `x`, and return `x` with its regressor axis."""
    return inputs.check_data(y, x, _count_regressors(model))


def check_regressors(x: Tensor, name: str, length: int, model: AbstractSARIMA | None) -> Tensor:
    """Check regressors against a length and a model, and return them with their last axis."""
    return inputs.check_regressors(x, name, length, _count_regressors(model))


def _count_regressors(model: AbstractSARIMA | None) -> int | None:
    return None if model is None else 0 if model.beta is None else model.beta.shape[-1]


def pack_data(y: Tensor, x: Tensor, dtype: Any) -> Data:
    """Pad on the left to a bucket's length, and cast."""
    y, x = inputs.pad_to_bucket(y, x)
    if y.dtype == dtype:
        return Data(y, None, x)
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = y.astype(dtype)
        return Data(rounded, (y - rounded).astype(dtype), x)


class Series(NamedTuple):
    """A series moved to the front of its array, as rows: any constant, the regressors, then `y`.

    Attributes:
        levels: The rows, with `y` transformed and less `origin`, and with zero for NaN.
        changes: The rows differenced, from the first that differencing leaves. Only a series
            without gaps can use them.
        origin: The first value of `y`, which is taken out so that a high level costs no digits.
        noise: The size of the rounding error in each value of `y`.
        observed: Whether `y` and every regressor are there at each step.
        first: How far the series was moved.
        length: The distance from its first value to its last.
        valid: False if it holds an infinite value.
        reference: The value of `y` that a Box-Cox transform was taken relative to, or `None`.
        relative_origin: `origin` less the transform of `reference`, without cancellation.
    """

    levels: Float[Array, "rows time"]
    changes: Float[Array, "rows time"]
    origin: Float[Array, ""]
    noise: Float[Array, ""]
    observed: Bool[Array, "time"]
    first: Int[Array, ""]
    length: Int[Array, ""]
    valid: Bool[Array, ""]
    reference: Float[Array, ""] | None
    relative_origin: Float[Array, ""]


def align(
    y: tuple[Array, Array | None],
    x: Array | None,
    box_cox: Array | None,
    differences: Differences,
    period: int,
    constant: bool,
) -> Series:
    """Build the `Series`. `y` is its values and their residue."""
    values, residue = y
    precision = jnp.finfo(values.dtype).eps if residue is None else np.finfo(np.float64).eps
    total, reference = differences.count_factors(), None
    has_origin = constant | (total > 0)
    if box_cox is not None:
        reference = jax.lax.stop_gradient(boxcox.choose_reference(values))[0]
        reference = jnp.where(has_origin, reference, 1)
        values = boxcox.transform_relative(values, box_cox, reference)
        residue, precision = None, jnp.finfo(values.dtype).eps
    rows = values[None] if x is None else jnp.concatenate([x.T, values[None]])
    observed = ~jnp.isnan(rows).any(0)
    valid = ~(jnp.isinf(rows) & observed).any()
    time = jnp.arange(values.size, dtype=jnp.int32)
    first = jnp.argmax(observed).astype(jnp.int32)
    length = jnp.max(jnp.where(observed, time - first + 1, 0))
    observed = shift_left(observed, first)
    rows = shift_left(jnp.where(jnp.isfinite(rows), rows, 0), first)
    if constant:
        trend = jnp.where(total == 0, 1, time).astype(rows.dtype)
        rows = jnp.concatenate([trend[None], rows])

    origin = jax.lax.stop_gradient(rows[-1, 0]) * has_origin
    is_y = (np.arange(len(rows)) == len(rows) - 1)[:, None]
    levels, changes = rows - is_y * origin, _difference(rows, differences, period)
    changes = jnp.where(total == 0, levels, changes)
    if residue is not None:
        residue = shift_left(jnp.where(jnp.isfinite(residue), residue, 0), first)
        levels += is_y * residue
        changes += is_y * _difference(residue, differences, period)
    changes = jnp.where(time < length - differences.count_consumed(period), changes, 0)
    noise = precision * jnp.max(jnp.where(observed, jnp.abs(rows[-1]), 0))
    relative_origin = origin
    if box_cox is not None and reference is not None:
        noise += precision * reference**box_cox * (1 + jnp.abs(jnp.log(reference)))
        origin += boxcox.transform(reference, box_cox)
    fields = levels, changes, origin, noise, observed, first, length, valid
    return Series(*fields, reference, relative_origin)


def align_for_model(
    model: AbstractSARIMA, y: tuple[Array, Array | None], x: Array | None
) -> Series:
    """Build the `Series` with the rows that a model has coefficients for."""
    constant = model.mean is not None or model.drift is not None
    return align(y, x, model.box_cox, model.differences(), model.period, constant)


def compute_row_weights(model: AbstractSARIMA, series: Series) -> Float[Array, "rows"]:
    """The combination of a series' rows that gives its ARIMA errors."""
    weights = [] if model.beta is None else [-model.beta]
    if model.mean is not None or model.drift is not None:
        mean, drift = (0 if term is None else term for term in (model.mean, model.drift))
        if model.box_cox is not None:
            mean = boxcox.to_relative(mean, model.box_cox, series.reference)
        if model.mean_residue is not None:
            mean += jax.lax.stop_gradient(model.mean_residue)
        offset = series.relative_origin - mean
        weights.insert(0, jnp.where(model.differences().count_factors() == 0, offset, -drift)[None])
    return jnp.concatenate([*weights, jnp.ones(1, series.origin.dtype)])


def build_mean(coef: Array, series: Series, box_cox: Array | None) -> tuple[Array, Array | None]:
    """`mean` and `mean_residue`, from the coefficient of a series' constant row."""
    relative = coef + series.relative_origin
    if box_cox is None:
        return relative, None
    mean = boxcox.from_relative(relative, box_cox, series.reference)
    residue = relative - boxcox.to_relative(mean, box_cox, series.reference)
    return mean, jax.lax.stop_gradient(residue)


def _difference(rows: Array, differences: Differences, period: int) -> Array:
    for lag, flag in differences.list_factors(period):
        rows = jnp.where(flag, shift(rows, min(lag, rows.shape[-1])) - rows, rows)
    return rows
