"""The likelihood of trends, seasons and noise in O(states) a step, if few values are missing.

Differencing turns such a model into a moving average whose autocovariances are linear in the
variances. Its likelihood differs from the diffuse one by a constant of the model's structure.
A missing value is set to zero and given a dummy regressor, which is the same as leaving it out.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import Routes, map_chunks
from jts._core.inputs import find_observed
from jts._core.parameters import get_declared_ranks
from jts._core.regression import orthogonalize
from jts._core.toeplitz import innovations, leading_innovations, shift, sum_logs
from jts.dlm._system import get_noise_variance, is_static
from jts.kalman.engine import Score

if TYPE_CHECKING:
    from jts.dlm._model import DLM

# Differenced noise has almost no power at the lowest frequency, where rounding then matters.
# A condition number times the dtype's epsilon bounds the error of the log-likelihood. A search
# tolerates more error than a likelihood that is reported.
_MAX_CONDITION = 1e11
_MAX_SEARCH_CONDITION = {"float64": _MAX_CONDITION, "float32": 1e6}
_MAX_LIKELIHOOD_CONDITION = {"float64": 1e7, "float32": 1e4}
_MAX_MISSING = 12
GENERAL = -1


class MovingAverage(NamedTuple):
    """What differencing does to a model.

    Attributes:
        polynomial: The differencing filter.
        autocovariances: Those of the result, for one unit of each variance.
        log_det: What the first observations add to the diffuse likelihood's log-determinant.
        transition: That of the states, without those of fixed coefficients.
        observability: Their effect on each of the next observations.
        shocks: The variance of each state's disturbance and of the noise, for one unit of each
            of the model's variances.
        error_gain: The norm of the inverse of `observability`.
    """

    polynomial: Float[np.ndarray, "r"]
    autocovariances: Float[np.ndarray, "variances r"]
    log_det: float
    transition: Float[np.ndarray, "r-1 r-1"]
    observability: Float[np.ndarray, "r-1 r-1"]
    shocks: Float[np.ndarray, "variances r"]
    error_gain: float


def find_moving_average(model: DLM, length: int) -> MovingAverage | None:
    """The differenced form, if the model has one that float64 resolves at this length."""
    if model.family is not None:
        return None
    leaves, structure = jax.tree.flatten(model)
    pairs: Any = zip(leaves, get_declared_ranks(model), strict=True)
    form = _build_moving_average(
        structure, tuple(leaf.shape[leaf.ndim - rank :] for leaf, rank in pairs)
    )
    if form is None or len(form.polynomial) >= length:
        return None
    return form if _get_worst_condition(form, length) < _MAX_CONDITION else None


def _get_worst_condition(form: MovingAverage, length: int) -> float:
    """The condition number of the differenced covariance for a model with noise alone."""
    lowest = abs(np.polyval(form.polynomial, np.exp(1j * np.pi / length))) ** 2
    return np.sum(form.polynomial**2) / lowest


def _is_conditioned(form: MovingAverage, model: DLM, length: int, limit: float) -> Tensor:
    """Whether the model's own variances keep the spectrum above 1 / `limit` of its mean."""
    frequencies = np.abs(np.angle(np.roots(form.polynomial))) + np.pi / length
    lags = np.arange(len(form.polynomial))
    spectra = form.autocovariances * (1 + (lags > 0)) @ np.cos(np.outer(lags, frequencies))
    margins = (limit * spectra - form.autocovariances[:, :1]) / limit
    leaves, xp = jax.tree.leaves(model), get_namespace(model)
    columns = [
        leaf[..., i] if rank else leaf
        for leaf, rank in zip(leaves, get_declared_ranks(model), strict=True)
        for i in range(leaf.shape[-1] if rank else 1)
    ]
    variances = xp.stack(xp.broadcast_arrays(*columns), -1)
    with np.errstate(invalid="ignore"):
        margins = (variances[..., None] * margins.astype(variances.dtype)).sum(-2)
    return (margins > 0).all(-1) & ((variances >= 0) & (variances < np.inf)).all(-1)


def needs_float64(model: DLM, length: int) -> bool:
    """Whether a float32 search on the differenced likelihood may be inaccurate."""
    form, limit = find_moving_average(model, length), _MAX_SEARCH_CONDITION["float32"]
    return form is not None and _get_worst_condition(form, length) >= limit


def is_search_accurate(model: DLM, y: Array) -> Any:
    """Whether a search on the differenced likelihood may end at `model`: True if at any."""
    form, limit = find_moving_average(model, len(y)), _MAX_SEARCH_CONDITION[y.dtype.name]
    assert form is not None
    if _get_worst_condition(form, len(y)) < limit:
        return True
    return _is_conditioned(form, model, len(y), limit)


def choose_likelihood_routes(model: DLM, y: Tensor, columns: Tensor) -> Routes:
    """Whether differencing gives each series' likelihood accurately."""
    form = find_moving_average(model, y.shape[-1])
    if form is None or columns is not None:
        return Routes((False,), np.int32(0))
    limit, xp = _MAX_LIKELIHOOD_CONDITION[y.dtype.name], get_namespace(y)

    def is_complete(y: Tensor) -> Tensor:
        first, stop = _find_observed_range(~xp.isnan(y))
        return (xp.isfinite(y).sum(-1) == stop - first) & (stop - first >= len(form.polynomial))

    is_accurate = _is_conditioned(form, model, y.shape[-1], limit)
    return Routes((True, False), ~(is_accurate & map_chunks(is_complete, y)))


@functools.lru_cache(maxsize=64)
def _build_moving_average(structure: Any, shapes: tuple) -> MovingAverage | None:
    sizes = [int(np.prod(shape)) for shape in shapes]

    def build_model(values: np.ndarray) -> DLM:
        parts = np.split(values, np.cumsum(sizes)[:-1])
        return structure.unflatten(map(np.reshape, parts, shapes))

    def list_stochastic_terms(model: DLM) -> list[Any]:
        return [part for _, part in model.terms if part.size and not is_static(part)]

    parts = list_stochastic_terms(build_model(np.ones(sum(sizes))))
    if not parts or any(part.annihilator() is None or part.has_prior for part in parts):
        return None
    polynomial = functools.reduce(np.convolve, [part.annihilator() for part in parts])
    order = len(polynomial) - 1

    def build_observability(part: Any) -> np.ndarray:
        rows, transition = [part.loadings], part.block().transition
        for _ in range(order - 1):
            rows.append(rows[-1] @ transition)
        return np.array(rows)

    observability = np.hstack([build_observability(part) for part in parts])
    singular_values = np.linalg.svd(observability, compute_uv=False)
    if singular_values[0] > 1e6 * singular_values[-1]:
        return None
    responses = [np.append(np.convolve(polynomial, row)[:order], 0) for row in observability.T]
    lags = np.array([np.correlate(row, row, "full")[order:] for row in (*responses, polynomial)])

    def list_variances(model: DLM) -> np.ndarray:
        blocks = [part.block() for part in list_stochastic_terms(model)]
        return np.hstack([*(block.variances for block in blocks), get_noise_variance(model)])

    shocks = np.array([list_variances(build_model(unit)) for unit in np.eye(sum(sizes))])
    transition = scipy.linalg.block_diag(*(part.block().transition for part in parts))
    log_det, gain = 2 * float(np.log(singular_values).sum()), float(1 / singular_values[-1])
    return MovingAverage(
        polynomial, shocks @ lags, log_det, transition, observability, shocks, gain
    )


def _find_observed_range(is_observed: Tensor) -> tuple[Tensor, Tensor]:
    """The index of the first observation, and the one after the last."""
    stop = is_observed.shape[-1] - is_observed[..., ::-1].argmax(-1)
    return is_observed.argmax(-1), stop * is_observed.any(-1)


def choose_routes(model: DLM, y: Tensor, columns: Tensor) -> Routes:
    """The number of dummy regressors for each series' gaps, or `GENERAL` to use the filter."""
    if find_moving_average(model, y.shape[-1]) is None:
        return Routes((GENERAL,), np.int32(0))
    # With more dummy regressors than states, the filter is faster.
    capacity = min(_MAX_MISSING, sum(part.size for _, part in model.terms))

    def count_missing(y: Tensor) -> Tensor:
        is_observed = find_observed(y, columns)
        first, stop = _find_observed_range(is_observed)
        return stop - first - is_observed.sum(-1)

    counts = map_chunks(count_missing, y) if columns is None else count_missing(y)
    return Routes((0, capacity, GENERAL), (counts > 0).astype(np.int32) + (counts > capacity))


class Differenced(NamedTuple):
    """One series and its regressors after differencing, moved to the front of the time axis."""

    table: Float[Array, "time k+1"]
    length: Int[Array, ""]
    first: Int[Array, ""]


def apply_differences(form: MovingAverage, rows: Float[Array, "*rows time"]) -> Tensor:
    """Each difference is at the index of its first value, so the last few are incomplete."""
    order, taps = len(form.polynomial) - 1, np.flatnonzero(form.polynomial)
    return sum(float(form.polynomial[lag]) * shift(rows, order - int(lag)) for lag in taps)


def difference_series(form: MovingAverage, y: Array, columns: Tensor, capacity: int) -> Differenced:
    is_observed, order = find_observed(y, columns), len(form.polynomial) - 1
    rows: Tensor = y[None] if columns is None else jnp.concatenate([columns.T, y[None]])
    rows = jnp.where(is_observed, rows, 0)
    (first, stop), times = _find_observed_range(is_observed), jnp.arange(len(y))
    if capacity:
        is_missing = ~is_observed & (times > first) & (times < stop)
        ordinal = jax.lax.scan(lambda count, flag: (count + flag, count), 0, is_missing)[1]
        pulses = is_missing & (ordinal == jnp.arange(capacity)[:, None])
        rows = jnp.concatenate([pulses.astype(y.dtype), rows])
    rows = apply_differences(form, rows)
    length = jnp.maximum(stop - first - order, 0)
    table = jax.lax.dynamic_slice_in_dim(jnp.pad(rows.T, ((0, len(y)), (0, 0))), first, len(y))
    table = jnp.where(times[:, None] < length, table, 0)
    return Differenced(table, length, first + order)


def combine_variances(model: DLM, table: Float[np.ndarray, "variances *shape"]) -> Array:
    """The sum of the rows of `table`, weighted by the model's variances."""
    variances = ravel_pytree(model)[0]
    return jnp.sum(
        variances.reshape(-1, *(1,) * (table.ndim - 1)) * table.astype(variances.dtype), 0
    )


def _get_covariances(form: MovingAverage, model: DLM) -> Float[Array, "r"]:
    return combine_variances(model, form.autocovariances)


def _whiten(form: MovingAverage, model: DLM, data: Differenced) -> tuple[Array, Array]:
    return leading_innovations(_get_covariances(form, model), None, data.table, data.length)


def compute_differenced_score(form: MovingAverage, model: DLM, data: Differenced) -> Score:
    errors, variances = _whiten(form, model, data)
    log_det, count = form.log_det + sum_logs(variances), data.length.astype(errors.dtype)
    if (regressors := errors.shape[1] - 1) == 0:
        return Score(log_det, jnp.sum(errors[:, 0] ** 2 / variances)[None], count)
    parts = orthogonalize(errors.T * jax.lax.rsqrt(variances), regressors)
    squares = jnp.sum(parts.remainders[-1] ** 2)
    return Score(log_det + jnp.log(parts.squares).sum(), squares[None], count - parts.kept.sum())


def compute_differenced_loglik(model: DLM, y: Array) -> Float[Array, ""]:
    """For a series with no gaps. Unlike the score, it has derivatives of any order."""
    form = find_moving_average(model, len(y))
    assert form is not None
    data = difference_series(form, y, None, 0)
    errors, variances = innovations(_get_covariances(form, model), None, data.table)
    is_valid = jnp.arange(len(y)) < data.length
    log_det = form.log_det + jnp.where(is_valid, jnp.log(variances), 0).sum()
    squares = jnp.where(is_valid, errors[:, 0] ** 2 / variances, 0).sum()
    return Score(log_det, squares, data.length.astype(y.dtype)).loglik


def compute_differenced_residuals(
    form: MovingAverage, model: DLM, data: Differenced
) -> Float[Array, "time"]:
    """The standardised innovations of a model with no regressors, at their own times."""
    errors, variances = innovations(_get_covariances(form, model), None, data.table)
    steps = len(variances)
    values = jnp.where(jnp.arange(steps) < data.length, errors[:, 0] / jnp.sqrt(variances), jnp.nan)
    padded = jnp.pad(values, (steps, 0), constant_values=jnp.nan)
    return jax.lax.dynamic_slice_in_dim(padded, jnp.maximum(steps - data.first, 0), steps)
