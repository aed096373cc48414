"""A predictive distribution for each step ahead."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from jts._core import boxcox
from jts._core.arrays import Tensor, as_float, check_probability, get_namespace, is_traced
from jts._core.display import Displayable, Table, select_rows
from jts._core.distributions import (
    Distribution,
    Empirical,
    Mixture,
    Normal,
    Quantiles,
    TransformedNormal,
    compute_weighted_sum,
)
from jts._core.execution import is_off_host
from jts._core.results import take_series
from jts._core.status import Status, combine_statuses, warn_statuses


class BoxCoxNormal(NamedTuple):
    """A forecast that is normal after a Box-Cox transform. Each field has the forecast's shape."""

    mean: Tensor
    variance: Tensor
    power: Tensor


class Forecast(Displayable):
    """Forecasts in the units of the data, with the steps ahead after any batch axes.

    The distribution is normal, unless it carries a transform, sample paths or a distribution.

    Attributes:
        mean: The expected value, which minimises squared error.
        median: The middle value, which minimises absolute error.
        variance: The variance about the mean.
        transform: The normal distribution on the Box-Cox scale, if there is one.
        paths: Simulated futures along the last axis, each joint across the steps.
        distribution: Any other distribution, such as quantiles or a mixture.
        confirmed_status: The statuses, if they were confirmed from the data. Read `status`.
    """

    mean: Float[Tensor, "*shape"]
    median: Float[Tensor, "*shape"]
    variance: Float[Tensor, "*shape"]
    transform: BoxCoxNormal | None = None
    paths: Float[Tensor, "*shape paths"] | None = None
    distribution: Distribution | None = None
    confirmed_status: Int[Tensor, "*shape"] | None = None

    @classmethod
    def normal(cls, mean: Tensor, variance: Tensor, *, box_cox: Tensor = None) -> Self:
        """A normal forecast, or one that is normal after a Box-Cox transform of this power."""
        mean, variance = as_float(mean, "mean"), as_float(variance, "variance")
        if mean.shape != variance.shape:
            mean, variance = get_namespace(mean, variance).broadcast_arrays(mean, variance)
        if box_cox is None:
            return cls(mean, mean, variance)
        power = get_namespace(mean, box_cox).broadcast_to(box_cox, mean.shape)
        with np.errstate(all="ignore"):
            moments = boxcox.compute_moments(mean, variance, power)
            median = boxcox.inverse(mean, power)
        return cls(moments[0], median, moments[1], BoxCoxNormal(mean, variance, power))

    @classmethod
    def from_paths(cls, paths: Float[Tensor, "*shape paths"]) -> Self:
        """The empirical distribution of simulated futures."""
        paths = as_float(paths, "paths")
        median = get_namespace(paths).median(paths, -1)
        return cls(paths.mean(-1), median, paths.var(-1), paths=paths)

    @classmethod
    @np.errstate(all="ignore")
    def from_quantiles(
        cls, levels: Sequence[float], values: Float[Tensor, "*shape levels"]
    ) -> Self:
        """The distribution through these quantiles, which are sorted so that they cannot cross.

        Between and beyond the `levels`, a quantile is linear in the normal score.
        """
        increasing = np.sort(check_probability(levels, "levels"), None)
        values = as_float(values, "values")
        if len(increasing) < 2 or not np.diff(increasing).all():
            raise ValueError(f"levels must be two or more distinct probabilities, got {levels}.")
        if values.shape[-1:] != increasing.shape:
            raise ValueError(f"values must have shape (..., {len(levels)}), got {values.shape}.")
        xp = get_namespace(values)
        values = xp.where(xp.isnan(values).any(-1, keepdims=True), xp.nan, xp.sort(values, -1))
        quantiles = Quantiles(values, tuple(increasing.tolist()))
        mean, variance = quantiles.compute_moments()
        return cls(mean, quantiles.quantile(np.array(0.5)), variance, distribution=quantiles)

    @classmethod
    @np.errstate(all="ignore")
    def from_mixture(cls, components: Sequence["Forecast"], weights: Tensor = None) -> Self:
        """A mixture of forecasts of one shape.

        `weights` is `(..., components)`, broadcasts with that shape, and is scaled to sum to 1. By
        default they are equal. A component with weight 0 is ignored, even if it is NaN.
        """
        if len(shapes := {component.mean.shape for component in components}) != 1:
            raise ValueError(f"components must be forecasts of one shape, got {sorted(shapes)}.")
        count, first = len(components), components[0].mean
        weights = as_float(np.ones(count) if weights is None else weights, "weights")
        if weights.shape[-1:] != (count,) or (not is_traced(weights) and (weights < 0).any()):
            raise ValueError(f"weights must be non-negative, with shape (..., {count}).")
        weights = (weights / weights.sum(-1, keepdims=True)).astype(first.dtype)
        weights = get_namespace(weights).broadcast_to(weights, (*first.shape, count))
        mixture = Mixture(tuple(part.get_distribution() for part in components), weights)
        mean = compute_weighted_sum(weights, [part.mean for part in components])
        variance = compute_weighted_sum(
            weights, [part.variance + (part.mean - mean) ** 2 for part in components]
        )
        return cls(mean, mixture.quantile(np.array(0.5)), variance, distribution=mixture)

    def get_distribution(self) -> Distribution:
        """The distribution of each step, in whichever form the forecast holds it."""
        if self.distribution is not None:
            return self.distribution
        if self.paths is not None:
            return Empirical(self.paths)
        if self.transform is not None:
            mean, variance, power = self.transform
            return TransformedNormal(Normal(mean, variance), power, self.median)
        return Normal(self.mean, self.variance)

    @property
    def status(self) -> Int[Tensor, "*shape"]:
        """A `Status` code for each step. It describes the forecast, and not the fit behind it.

        `TOO_SHORT` marks a step that the history does not determine: its variance is infinite, or
        it is NaN where other steps are not. `DIVERGED` marks an infinite mean. `INVALID` marks any
        other NaN mean, as after a missing regressor, invalid data or a failed fit.
        """
        if self.confirmed_status is not None:
            return self.confirmed_status
        xp, normal = get_namespace(self), self.transform or self
        is_missing = xp.isnan(normal.mean)
        has_other_steps = ~is_missing.all(-1, keepdims=True) if is_missing.ndim else False
        is_undetermined = is_missing & xp.isnan(normal.variance) & has_other_steps
        status = xp.where(xp.isfinite(self.mean), int(Status.OK), int(Status.DIVERGED))
        status = xp.where(is_missing, int(Status.INVALID), status)
        is_undetermined |= xp.isinf(normal.variance) & ~xp.isinf(normal.mean)
        return xp.where(is_undetermined, int(Status.TOO_SHORT), status).astype(np.int32)

    @np.errstate(all="ignore")
    def quantile(self, q: Any) -> Float[Tensor, "..."]:
        """The value with probability `q` below it. The axes of an array `q` come first."""
        q = check_probability(q, "q")
        return self.get_distribution().quantile(q.reshape(q.shape + (1,) * self.mean.ndim))

    @np.errstate(all="ignore")
    def cdf(self, value: Any) -> Float[Tensor, "..."]:
        """The probability of `value` or less at each step. It broadcasts with the forecast."""
        return self.get_distribution().cdf(as_float(value, "value"))

    def interval(self, level: Any = 0.95) -> tuple[Float[Tensor, "..."], Float[Tensor, "..."]]:
        """The lower and upper ends of the central interval with probability `level`."""
        level = check_probability(level, "level")
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, self.mean.shape)

    def build_table(self) -> Table:
        shape = self.mean.shape
        rows = select_rows(self.mean.size)
        indices = np.unravel_index(rows, shape) if shape else ()
        shown = self[indices] if shape else self
        columns = [shown.mean, shown.median, *shown.interval()]
        statuses = [Status(code).name for code in np.ravel(np.asarray(self.status)[indices])]
        labels = [", ".join(str(axis[i]) for axis in indices) for i in range(len(rows))]
        header = ("index", "mean", "median", "2.5%", "97.5%", "status")
        body = list(zip(labels, *map(np.ravel, columns), statuses, strict=True))
        return Table(f"Forecast of shape {shape}", header, body, row_count=self.mean.size)


@np.errstate(all="ignore")
def build_box_cox_forecast(
    mean: Tensor, variance: Tensor, power: Tensor, reference: Tensor
) -> Forecast:
    """The forecast of `y`, from the normal one of `transform_relative(y, power, reference)`."""
    unit = reference**power
    ratio = Forecast.normal(mean / unit, variance / unit / unit, box_cox=power)
    assert ratio.transform is not None
    mean = mean + boxcox.transform(reference, power)
    return Forecast(
        ratio.mean * reference,
        ratio.median * reference,
        ratio.variance * reference * reference,
        ratio.transform._replace(mean=mean, variance=variance),
    )


def classify_steps(
    forecast: Forecast,
    y: Tensor,
    x: Tensor = None,
    x_future: Tensor = None,
    *,
    model: Any = None,
    rank: int = 1,
) -> Int[Tensor, "..."]:
    """`forecast.status`, with the cause of each failure confirmed from the data.

    `rank` is the number of axes of one series of `y`, and of its forecast. A `model` that is a
    `Forecaster` says which values of `y` are impossible. Infinite ones always are.
    """
    if not is_off_host(forecast):  # Each eager operation on a JAX array would compile.
        forecast = jax.tree.map(np.asarray, forecast)
    status = forecast.status
    if forecast.confirmed_status is not None or (not is_traced(status) and not status.any()):
        return status
    xp, normal = get_namespace(status, y, x, x_future), forecast.transform or forecast
    has_support = hasattr(model, "find_impossible_values")
    is_impossible = has_support and model.find_impossible_values(y, x=x)
    if forecast.transform is not None:
        with np.errstate(all="ignore"):
            y = boxcox.transform(y, xp.take(forecast.transform.power, np.array([0]), -rank))
    is_invalid = (xp.isinf(y) | is_impossible).any(tuple(range(-rank, 0)), keepdims=True)
    if x is not None:
        has_invalid_x = xp.isinf(x).any((-2, -1))[..., None] | ~xp.isfinite(x_future).all(-1)
        is_invalid = is_invalid | has_invalid_x.reshape(has_invalid_x.shape + (1,) * (rank - 1))
    is_undetermined = xp.isnan(normal.mean) & xp.isnan(normal.variance)
    cause = xp.where(is_undetermined, int(Status.TOO_SHORT), status)
    cause = xp.where(is_invalid, int(Status.INVALID), cause)
    return xp.where(status == Status.OK, status, cause).astype(np.int32)


def merge_reports(status: Tensor, reports: list[tuple], rank: int = 1) -> Int[Tensor, "..."]:
    """The statuses of a forecast's steps, with those that `suppress_warnings` collected.

    A series' reported status applies to its failed steps, or else to all of them.
    """
    for series_status, *details in reports:
        if series_status.shape != status.shape[:-rank]:
            warn_statuses(series_status, *details)
            continue
        has_failed = (status != Status.OK).any(tuple(range(-rank, 0)), keepdims=True)
        is_affected = (status != Status.OK) | ~has_failed
        status = combine_statuses(status, is_affected * series_status.reshape(has_failed.shape))
    return status
