"""Choosing a model for each series."""

import functools
import math
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_choice, check_integer, check_optimizer, is_traced
from jts._core.checksum import record_checksum
from jts._core.derivatives import stop_gradients
from jts._core.execution import get_batch_shape, map_series, save_for_derivative
from jts._core.inputs import check_history
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, take_series
from jts._core.status import Status, classify_status, warn_statuses
from jts.optimize import engine
from jts.sarima import _candidate, _estimate
from jts.sarima._candidate import SearchOptions
from jts.sarima._differencing import choose_differences
from jts.sarima._model import SARIMA, SARIMAPanel
from jts.sarima._options import build_default_optimizer, check_constant
from jts.sarima._resolution import check_resolution
from jts.sarima._search import Candidates, search_orders
from jts.sarima._series import Series, align, build_mean, check_data, pack_data
from jts.sarima._terms import POLYNOMIALS, Order, check_orders, flag_differences
from jts.sarima._warm_start import WarmStart, build_warm_start
from jts.sarima._whiten import build_route
from jts.stats.engine import choose_box_cox

PartialOrder = tuple[int | None, int | None, int | None]

_MAX_EXHAUSTIVE_CANDIDATES = 5000
_MIN_LENGTH_PER_LAG = 3


class AutoFit(Fit):
    """The result of `auto`. A panel's model is a `SARIMAPanel`, and one series' a `SARIMA`.

    Attributes:
        candidates: Every model that was tried, if that was asked for.
    """

    candidates: Candidates | None = None

    def __getitem__(self, index: Any) -> Self:
        return _unpad_model(take_series(self, index, np.shape(self.status)))


def _unpad_model(fit: Any) -> Any:
    if np.ndim(fit.status) or is_traced(fit):
        return fit
    return eqx.tree_at(lambda fit: fit.model, fit, fit.model.unpadded())


@apply_precision_policy("x", "start", keep_float64=("y",))
@record_checksum(y_rank=1)
def auto(
    y: Float[Tensor, "*batch time"],
    period: int = 1,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    box_cox: Float[Tensor, "*batch"] | Literal["auto"] | None = None,
    order: PartialOrder = (None, None, None),
    seasonal: PartialOrder = (None, None, None),
    max_order: Order = (5, 2, 5),
    max_seasonal: Order = (2, 1, 2),
    constant: bool | None = None,
    criterion: Literal["aicc", "aic", "bic"] = "aicc",
    search: Literal["stepwise", "exhaustive"] = "stepwise",
    candidates: bool = False,
    start: SARIMA | SARIMAPanel | None = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 200,
    dtype: DTypeLike | None = None,
) -> AutoFit:
    """Choose and fit a model for each series, by the method of Hyndman & Khandakar (2008).

    D comes from the strength of the season and d from KPSS tests. The other orders and the
    constant minimise an information criterion of the exact likelihood, among the candidates with
    no root near the unit circle. A series gets the same model alone as in any panel.

    >>> print(jts.sarima.auto([21.0, 24, 22, 25, 23]).model)
    ARIMA(0,0,0) with mean

    Args:
        y: Series along the last axis, with NaN where a value is missing.
        period: The number of steps in a season.
        x: Regressors, as in `fit`.
        box_cox: A power to transform by (0 is the log), or `"auto"` to choose one for each series.
        order: Any of `(p, d, q)` to fix, with `None` for those to choose.
        seasonal: The same for `(P, D, Q)`.
        max_order: Bounds on the p, d and q that are chosen. Short series lower them.
        max_seasonal: The same for P, D and Q.
        constant: Whether to have a mean or a drift where d + D allows one. `None` chooses.
        criterion: What to minimise.
        search: `"stepwise"` moves between neighbouring orders. `"exhaustive"` tries them all.
        candidates: Whether to keep each candidate's score and verdict, as `fit.candidates`.
        start: An earlier result. A series keeps its orders from there, and only its coefficients
            are fitted again, unless d or D changes or that fit is unsound: then it is searched.
        optimizer: Any Optax transformation. The default is BFGS.
        max_steps: The most evaluations for one candidate.
        dtype: `float32` to compute in single precision.
    """
    x = check_data(y, x)
    check_history(y)
    check_constant(constant)
    lowest, highest, period = _parse_bounds(order, seasonal, max_order, max_seasonal, period)
    data = pack_data(y, x, dtype)
    season_limit = data.y.shape[-1] // _MIN_LENGTH_PER_LAG // period
    options = SearchOptions(
        lowest=(lowest[0], lowest[2], lowest[3], lowest[5]),
        highest=(highest[0], highest[2], highest[3], highest[5]),
        max_seasons=max(lowest[3], lowest[5], min(max(highest[3], highest[5]), season_limit)),
        period=period,
        criterion=check_choice(criterion, "criterion", ("aicc", "aic", "bic")),
        exhaustive=check_choice(search, "search", ("stepwise", "exhaustive")) == "exhaustive",
        optimizer=check_optimizer(optimizer),
        max_steps=check_integer(max_steps, "max_steps", 1),
    )
    size = 2 * math.prod(b - a + 1 for a, b in zip(options.lowest, options.highest, strict=True))
    if options.exhaustive and size > _MAX_EXHAUSTIVE_CANDIDATES:
        raise ValueError(
            f"max_order and max_seasonal allow {size} candidates, and an exhaustive search takes "
            f"at most {_MAX_EXHAUSTIVE_CANDIDATES}. Lower them, or search stepwise."
        )

    power = choose_box_cox(box_cox, y, period, dtype)
    run = map_series(
        _select_model,
        options=options,
        max_differences=(highest[1], highest[4]),
        constant=constant,
        has_gaps=data.route_by_gaps(),
        keep_candidates=bool(candidates),
    )
    arguments = {"box_cox": (power, 0), **data.get_arguments()}
    # The search compiles while the tests that choose d and D do.
    zeros = np.zeros(get_batch_shape(**arguments), np.int32)
    warm_start = build_warm_start(start, options.highest, period, zeros.shape, dtype)
    arguments = {"start": (warm_start, 1), **arguments}
    run.prefetch(differences=((zeros, zeros), 0), **arguments)
    bounds = (lowest[1], highest[1]), (lowest[4], highest[4])
    d, D = choose_differences(*stop_gradients((y, x, power)), period, *bounds, dtype)
    result = run(differences=((d, D), 0), **arguments)
    warn_statuses(result.status, "jts.sarima.auto")
    return _unpad_model(result)


def _parse_bounds(
    order: Any, seasonal: Any, max_order: Any, max_seasonal: Any, period: Any
) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """The lowest and highest of (p, d, q, P, D, Q), and the period."""
    named = {
        "order": order,
        "seasonal": seasonal,
        "max_order": max_order,
        "max_seasonal": max_seasonal,
    }
    for name, value in named.items():
        if np.shape(value) != (3,):
            raise ValueError(f"{name} must have three entries, as in (1, 1, 2), got {value!r}.")

    def fill_defaults(requested: Any, defaults: Any) -> list[Any]:
        return [b if a is None else a for a, b in zip(requested, defaults, strict=True)]

    none = (0, 0, 0)
    low = check_orders(fill_defaults(order, none), fill_defaults(seasonal, none), period)
    seasonal_limits = max_seasonal if low[2] > 1 else none
    high = check_orders(
        fill_defaults(order, max_order), fill_defaults(seasonal, seasonal_limits), period
    )
    return low[0] + low[1], high[0] + high[1], low[2]


def _limit_orders(length: Array, bounds: tuple[int, ...], period: int) -> Array:
    """No lag of p, q, P or Q reaches past a third of the series."""
    seasonal = jnp.minimum(np.array(bounds[2:]), length // _MIN_LENGTH_PER_LAG // period)
    regular = jnp.minimum(np.array(bounds[:2]), length // _MIN_LENGTH_PER_LAG)
    # A regular lag as long as the season would duplicate a seasonal one.
    regular = jnp.where(seasonal > 0, jnp.minimum(regular, period - 1), regular)
    return jnp.concatenate([regular, seasonal])


def _is_zero_mean_implausible(series: Series) -> Array:
    """Whether a mean of 0 is implausible: no two signs, or a mean beyond one standard deviation.

    On a few points, AICc's penalty would otherwise prefer a forecast of 0 to the mean.
    """
    y = jnp.where(series.observed, series.levels[-1] + series.origin, 0)
    y /= jnp.max(jnp.abs(y))
    count = series.observed.sum(dtype=y.dtype)
    return ~((y > 0).any() & (y < 0).any()) | (2 * y.sum() ** 2 > count * jnp.sum(y**2))


@engine.guard_derivatives
def _select_model(
    orders: tuple[Array, Array],
    start: WarmStart,
    box_cox: Array | None,
    y: tuple,
    x: Array | None,
    *,
    options: SearchOptions,
    max_differences: tuple[int, int],
    constant: bool | None,
    has_gaps: bool,
    keep_candidates: bool,
) -> AutoFit:
    (d, D), period, widths = orders, options.period, options.highest
    differences = flag_differences(d, D, max_differences)
    series = align(y, x, box_cox, differences, period, constant=True)
    dtype, k = series.levels.dtype, len(series.levels) - 1
    allows_constant = (d + D <= 1) & (constant is not False)
    absent_coef = jnp.where(d + D == 0, -series.origin, 0)

    # After a Box-Cox transform, no mean would be a level of 1 in the data's arbitrary units.
    needs_mean = (d + D == 0) & (True if box_cox is not None else _is_zero_mean_implausible(series))
    lowest = jnp.array(
        [*options.lowest, allows_constant & (needs_mean | bool(constant))], jnp.int32
    )
    highest = jnp.append(_limit_orders(series.observed.sum(), widths, period), allows_constant)
    highest = jnp.maximum(highest, lowest).astype(jnp.int32)
    simplest = lowest.at[4].set(highest[4])

    route = build_route(series, differences, period, has_gaps)
    fixed_mask = (jnp.arange(k) == 0) & ~allows_constant
    problem = _estimate.build_problem(route, series, period, fixed_mask, jnp.full(k, absent_coef))
    nobs, min_params = problem.count_observations(), lowest[:4].sum() + problem.estimated.sum() + 1
    classify = functools.partial(
        classify_status,
        nobs=nobs,
        min_nobs=min_params,
        is_invalid=~series.valid,
        is_constant=problem.exact,
    )
    is_searchable = classify() == Status.OK
    # With too few points to compare models, the simplest stands, and the status says so.
    is_comparable = is_searchable & (nobs > min_params + 1)
    low, high = (jnp.where(is_comparable, bound, simplest) for bound in (lowest, highest))
    # With other differences, the earlier orders describe another series.
    start_orders = jnp.where((start.orders[5] == d) & (start.orders[6] == D), start.orders[:5], -1)
    start_point = _estimate.to_free(_estimate.split_terms(start.coefficients, widths))
    inputs = jax.lax.stop_gradient((problem, low, high, absent_coef, start_orders, start_point))
    choice = search_orders(*inputs, options.optimizer or build_default_optimizer(dtype), options)
    choice = save_for_derivative(choice)
    chosen = _candidate.constrain_constant(problem, choice.orders[4], absent_coef)
    free = _candidate.differentiate_candidate(choice.minimum, choice.orders, chosen, options)
    terms = _estimate.to_terms(jnp.where(is_searchable, free, 0), widths)
    truncated = _candidate.truncate_seasons(terms, options.max_seasons)
    result = _estimate.build_estimate(truncated, chosen, period, classify())
    search_status = jnp.where(is_comparable, choice.minimum.status, Status.TOO_SHORT)
    status = classify(search_status, is_collinear=~problem.estimated[1:].all())
    result = check_resolution(result._replace(status=status), chosen, period)
    num_params = (choice.orders[:4].sum() + chosen.estimated.sum() + 1).astype(jnp.int32)
    p, q, P, Q, has_constant = choice.orders
    mean, residue = jax.tree.map(
        lambda value: jnp.where((has_constant > 0) & (d + D == 0), value, 0),
        build_mean(result.coef[0], series, box_cox),
    )
    model = SARIMAPanel(
        **{
            name: term if term.size else None for name, term in zip(POLYNOMIALS, terms, strict=True)
        },
        mean=mean,
        mean_residue=residue,
        drift=jnp.where((has_constant > 0) & (d + D == 1), result.coef[0], 0),
        beta=None if x is None else result.coef[1:],
        sigma2=result.sigma2,
        box_cox=box_cox,
        period=period,
        order=jnp.array([p, d, q], jnp.int32),
        seasonal=jnp.array([P, D, Q], jnp.int32),
        constant=has_constant > 0,
        max_differences=max_differences,
    )
    table = choice.candidates if keep_candidates else None
    return AutoFit(
        model,
        -result.loglik,
        result.status,
        choice.minimum.steps,
        result.loglik,
        result.nobs,
        num_params,
        table,
    )
