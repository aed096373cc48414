"""Fitting the intermittent-demand models. None needs the general optimiser."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_choice, check_integer, check_number, safe_divide
from jts._core.execution import map_series, mark_light
from jts._core.inputs import check_history, pad_to_bucket
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.standardize import get_relative_noise
from jts._core.status import Status, classify_status, warn_statuses
from jts.intermittent._models import CROSTON_METHODS, Aggregation, Croston
from jts.intermittent._recursions import Demand, read_demand, smooth_aggregates
from jts.optimize import engine
from jts.stats.engine import evaluate_polynomial

_CROSTON_ALPHA = 0.1
_ALPHA_BOUNDS, _GRID_SIZE, _NEWTON_STEPS = (0.1, 0.3), 5, 2
# A fixed number of levels gives the models of all series the same shapes.
_MAX_LEVEL_COUNT = 16


@apply_precision_policy("y")
def fit(
    y: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    method: str = "imapa",
    alpha: float | None = None,
    occurrence_alpha: float | None = None,
    dtype: DTypeLike | None = None,
) -> Fit[Croston | Aggregation]:
    """Fit a model of non-negative demand that is often zero.

    >>> y = [0, 0, 0, 6, 0, 0]
    >>> forecast = jts.forecast(jts.intermittent.fit(y, method="croston"), y, 2)
    >>> forecast.mean, forecast.quantile(0.9)
    (array([1.5, 1.5]), array([6., 6.]))

    Args:
        y: Series. A missing step is skipped, and a negative value makes its series `INVALID`.
        period: Not used, because these models have no season.
        method: `"croston"`, `"sba"` or `"tsb"` smooth the sizes and the occurrences of demands.
            `"adida"` smooths blocks as long as the mean interval between demands. `"imapa"`
            averages over block lengths from 1 to that interval, evenly spaced if there are over 16.
        alpha: The smoothing weight. The default is 0.1, or for `"adida"` and `"imapa"` the value
            from 0.1 to 0.3 with the least squared one-step error at each block length.
        occurrence_alpha: The weight for the occurrences, where they are smoothed. The default is
            `alpha`.
        dtype: `float32` to compute in single precision.
    """
    check_history(y)
    check_integer(period, "period", 1)
    method = check_choice(method, "method", (*CROSTON_METHODS, "adida", "imapa"))
    alpha, occurrence_alpha = (
        value if value is None else check_number(value, name, 0, 1, ends="(]")
        for name, value in {"alpha": alpha, "occurrence_alpha": occurrence_alpha}.items()
    )
    if method in CROSTON_METHODS:
        alpha = _CROSTON_ALPHA if alpha is None else alpha
        alphas = alpha, alpha if occurrence_alpha is None else occurrence_alpha
    elif occurrence_alpha is None:
        alphas = _ALPHA_BOUNDS if alpha is None else (alpha, alpha)
    else:
        raise ValueError(f"occurrence_alpha does not apply to method={method!r}.")
    result = map_series(_fit_series, method=method)(
        y=(pad_to_bucket(y)[0], 1), alphas=(tuple(np.zeros((), dtype) + a for a in alphas), None)
    )
    warn_statuses(result.status, "jts.intermittent.fit")
    return result


@mark_light
@engine.guard_derivatives
def _fit_series(y: Array, alphas: tuple[Array, Array], *, method: str) -> Fit:
    demand = read_demand(y)
    values, count, nobs = demand.values, demand.count_demands(), demand.count_observations()
    mean_size = safe_divide(values.sum(), count)
    squares = jnp.sum(jnp.where(values > 0, values - mean_size, 0) ** 2)
    variation = safe_divide(squares, (count - 1) * mean_size**2)
    model: Any
    if method in CROSTON_METHODS:
        model = Croston(*alphas, variation, method)
        probability, size = model.estimate_demand(demand, in_sample=True)
        is_counted = demand.is_observed & (jnp.arange(len(y)) > jnp.argmax(demand.is_observed))
        errors = jnp.where(is_counted, values - probability * size, 0)
        objective = safe_divide(jnp.sum(errors**2), nobs - 1)
    else:
        levels = _choose_levels(demand, method)
        alpha, level_squares = _choose_alphas(demand, levels, *alphas)
        model = Aggregation(alpha, levels, variation)
        error_count = jnp.floor(nobs / jnp.maximum(levels, 1)) - 1
        objective = jnp.mean(safe_divide(level_squares, error_count), where=levels > 0)
    has_one_size = variation <= get_relative_noise(y.dtype) ** 2
    is_constant = (count == 0) | ((count == nobs) & has_one_size)
    status = classify_status(nobs=nobs, is_invalid=demand.is_invalid, is_constant=is_constant)
    has_failed = (status == Status.INVALID) | (status == Status.TOO_SHORT)
    model, objective = jax.tree.map(
        lambda leaf: jnp.where(has_failed, jnp.nan, leaf), (model, demand.scale**2 * objective)
    )
    return Fit(model, objective, status, jnp.int32(0), nobs=nobs.astype(jnp.int32))


def _choose_levels(demand: Demand, method: str) -> Float[Array, "levels"]:
    """Block lengths up to the mean interval between demands, and 0 for the unused entries."""
    time = jnp.arange(len(demand.values))
    last_demand = jnp.max(jnp.where(demand.values > 0, time, -1))
    span = jnp.sum(demand.is_observed & (time <= last_demand)).astype(demand.values.dtype)
    max_level = jnp.maximum(jnp.round(safe_divide(span, demand.count_demands())), 1)
    if method == "adida":
        return max_level[None]
    indices = jnp.arange(_MAX_LEVEL_COUNT, dtype=span.dtype)
    spacing = jnp.maximum((max_level - 1) / (_MAX_LEVEL_COUNT - 1), 1)
    return jnp.where(indices < max_level, jnp.round(1 + spacing * indices), 0)


def _choose_alphas(demand: Demand, levels: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Each level's least-squares weight, and its lowest sum of squares on the grid.

    One pass evaluates the grid. Newton's method then refines its best point on the polynomial
    through those sums, which needs no further pass over the series.
    """
    grid, dtype = np.linspace(0, 1, _GRID_SIZE), levels.dtype
    candidates = low + (high - low) * grid.astype(dtype)[:, None] + jnp.zeros_like(levels)
    squares = smooth_aggregates(demand, candidates, levels)[1]
    minimum = squares.min(0)
    noise = 256 * jnp.finfo(dtype).eps * minimum
    inverse = np.linalg.inv(np.vander(grid)).astype(dtype)
    coefficients = jnp.sum(inverse[..., None] * (squares - minimum), 1)

    def compute_slope(position: Array) -> Array:
        return jax.grad(lambda x: evaluate_polynomial(list(coefficients), x).sum())(position)

    position = best = jnp.argmin(squares, 0).astype(dtype) * float(grid[1])
    lower, upper = (jnp.clip(best + float(side * grid[1]), 0, 1) for side in (-1, 1))
    for _ in range(_NEWTON_STEPS):
        slope, curvature = jax.jvp(compute_slope, (position,), (jnp.ones_like(position),))
        step = slope / jnp.where(curvature > noise, curvature, jnp.inf)
        position = jnp.clip(position - step, lower, upper)
    # With two blocks, or a demand only in the last, the errors do not depend on the weight.
    position = jnp.where(squares.max(0) - minimum <= noise, 0.5, position)
    return low + (high - low) * position, minimum
