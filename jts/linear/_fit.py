"""Linear regression."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor, get_namespace, is_traced, safe_sqrt
from jts._core.execution import map_series, mark_heavy, mark_light
from jts._core.precision import apply_precision_policy
from jts._core.regressor_names import NamedRegressors
from jts._core.results import take_series
from jts._core.status import Status, warn_statuses
from jts.linear._arrays import as_matrix, as_targets, compute_binary_scale
from jts.linear._methods import Factored, solve_by_gram_schmidt, solve_normal_equations

# The size of the Gram product, from which a matrix product is faster than Gram-Schmidt.
_MIN_LARGE_WORK = 1 << 20
# From this many traced outputs, a shared factorisation repays the compilation of both routes.
_MIN_BRANCHED_OUTPUTS = 16


class Regression(NamedRegressors):
    """A fitted regression. It unpacks as `coef, stderr`, and `fit[i]` takes one of a batch.

    With several outputs, every field gains a last axis for them.

    Attributes:
        coef: The coefficients. One whose column adds nothing to those before it is 0.
        stderr: Their standard errors, or NaN for such a column.
        covariance_root: A matrix `r` such that the coefficients' covariance is `r @ r.T`.
        noise_std: The standard deviation of the noise in a row of weight 1.
        dof: The residual degrees of freedom: `nobs` minus the effective number of coefficients.
        rank: How many columns were kept.
        nobs: How many rows were used.
        status: A `Status` code.
    """

    coef: Float[Tensor, "... k"]
    stderr: Float[Tensor, "... k"]
    covariance_root: Float[Tensor, "... k k"]
    noise_std: Float[Tensor, "..."]
    dof: Float[Tensor, "..."]
    rank: Int[Tensor, "..."]
    nobs: Int[Tensor, "..."]
    status: Int[Tensor, "..."]
    several_outputs: bool = eqx.field(static=True, default=False)

    @property
    def covariance(self) -> Float[Tensor, "... k k"]:
        """The covariance of the coefficients."""
        root = self.covariance_root
        indices = "...ijm,...kjm->...ikm" if self.several_outputs else "...ij,...kj->...ik"
        return get_namespace(root).einsum(indices, root, root)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.coef, self.stderr))

    def __getitem__(self, index: Any) -> Self:
        return take_series(self, index, self.status.shape[: -1 if self.several_outputs else None])


@apply_precision_policy("x", "y", "weights", "ridge")
def fit(
    x: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    ridge: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Regression:
    """Minimise `sum(weights * (y - x @ coef) ** 2) + sum(ridge * coef ** 2)`.

    `x` is used as given: for an intercept, include a column of ones, as `polynomial` does. A row
    with a NaN is left out, for only that output if the NaN is in `y`.

    >>> coef, stderr = jts.linear.fit(jts.linear.polynomial([0, 1, 2, 3], 1), [1, 3, 4, 8])
    >>> print(coef.round(3), stderr.round(3))
    [0.7 2.2] [0.794 0.424]

    Args:
        x: The regressors, `(..., rows, k)`. A 1-D array is one column.
        y: `(..., rows)`, or `(..., rows, outputs)` with as many axes as `x`.
        weights: `(..., rows)`, inversely proportional to each row's noise variance. 0 leaves a
            row out.
        ridge: The penalty: a number, or `(..., k)` with one for each column. The standard errors
            are then those of the posterior under the normal prior that it implies.
        dtype: `float32` to compute in single precision.
    """
    design = as_matrix(x, "x")
    targets, has_outputs = as_targets(y, design, "y", "x")
    rows, k = design.shape[-2:]
    weights, ridge = _read_option(weights, "weights", rows), _read_option(ridge, "ridge", k)
    # Outputs share one factorisation if the same rows are missing. Otherwise each is a series.
    arrays, output_count = (design, targets, weights, ridge), targets.shape[-1]
    if is_traced(targets) and output_count >= _MIN_BRANCHED_OUTPUTS:
        result = jax.lax.cond(jnp.isfinite(targets).all(), _fit_jointly, _fit_separately, *arrays)
    elif output_count > 1 and (is_traced(targets) or not np.isfinite(targets).all()):
        result = _fit_separately(*arrays)
    else:
        result = _fit_jointly(*arrays)
    if not has_outputs:
        result = jax.tree.map(lambda a: a[..., 0], result)
    warn_statuses(result.status, "jts.linear.fit")
    return dataclasses.replace(result, several_outputs=has_outputs)


def _fit_jointly(design: Tensor, targets: Tensor, weights: Tensor, ridge: Tensor) -> Regression:
    def run(method: Callable[[Array, int], Factored]) -> Regression:
        fit_each = map_series(_fit_large if is_large else _fit, method=method)
        return fit_each(x=(design, 2), y=(targets, 2), weights=(weights, 1), ridge=(ridge, 1))

    rows, k = design.shape[-2:]
    work = rows * k * (k + targets.shape[-1])
    is_large = work >= _MIN_LARGE_WORK and not is_traced(design, targets, weights, ridge)
    result = run(solve_normal_equations if is_large else solve_by_gram_schmidt)
    return run(solve_by_gram_schmidt) if is_large and np.any(result.rank < k) else result


def _fit_separately(design: Tensor, targets: Tensor, weights: Tensor, ridge: Tensor) -> Regression:
    weights, ridge = (None if a is None else a[..., None, :] for a in (weights, ridge))
    result = _fit_jointly(design[..., None, :, :], targets.mT[..., None], weights, ridge)
    axis = result.status.ndim - 2
    return jax.tree.map(lambda a: get_namespace(a).moveaxis(a[..., 0], axis, -1), result)


def _read_option(value: Tensor, name: str, size: int) -> Tensor:
    if value is None:
        return None
    if value.ndim == 0:
        if not is_traced(value) and not 0 <= value < np.inf:
            raise ValueError(f"{name} must be at least 0, got {value}.")
        return get_namespace(value).broadcast_to(value, (size,))
    if value.shape[-1] != size:
        raise ValueError(f"{name} must be a number or have shape (..., {size}), got {value.shape}.")
    return value


@mark_light
def _fit(
    x: Float[Array, "rows k"],
    y: Float[Array, "rows m"],
    weights: Float[Array, "rows"] | None,
    ridge: Float[Array, "k"] | None,
    *,
    method: Callable[[Array, int], Factored],
) -> Regression:
    (rows, k), m = x.shape, y.shape[1]
    variables = jnp.concatenate([x, y], 1).T
    is_used = ~jnp.isnan(variables).any(0)
    is_invalid = jnp.array(False)
    if weights is not None:
        is_used &= ~jnp.isnan(weights) & (weights != 0)
        is_invalid |= jnp.any(weights < 0)
    variables = jnp.where(is_used, variables, 0)
    if weights is not None:
        variables *= safe_sqrt(jnp.where(is_used, weights, 0))
    if ridge is not None:
        is_invalid |= ~jnp.all(ridge >= 0)
        penalty = jnp.eye(k + m, k, dtype=x.dtype) * safe_sqrt(ridge)
        variables = jnp.concatenate([variables, penalty], 1)
    scale = compute_binary_scale(variables, 1)
    is_invalid |= ~jnp.isfinite(scale).all()

    coef, root, kept, residuals = method(variables * (1 / scale[:, None]), k)
    coef *= scale[k:] / scale[:k, None]
    std = safe_sqrt(jnp.sum(root**2, 1)) / scale[:k]

    nobs, rank = jnp.sum(is_used, dtype=jnp.int32), jnp.sum(kept, dtype=jnp.int32)
    dof = (nobs - rank).astype(x.dtype)
    if ridge is not None:
        dof += jnp.sum(ridge * std**2)
    squares = jnp.sum(residuals[:, :rows] ** 2, 1)
    noise = scale[k:] * safe_sqrt(squares / jnp.where(dof > 0, dof, 1))
    is_short = (nobs == 0) | ((nobs < k) & (rank < k))
    status = jnp.where(is_short, Status.TOO_SHORT, jnp.where(rank < k, Status.COLLINEAR, Status.OK))
    is_valid = ~is_invalid & (nobs > 0)
    has_dof = is_valid & (dof > 0)
    return Regression(
        jnp.where(is_valid, coef, jnp.nan),
        jnp.where(has_dof & kept[:, None], std[:, None] * noise, jnp.nan),
        jnp.where(has_dof, (root / scale[:k, None])[..., None] * noise, jnp.nan),
        jnp.where(has_dof, noise, jnp.nan),
        jnp.full(m, dof),
        jnp.full(m, rank),
        jnp.full(m, nobs),
        jnp.full(m, jnp.where(is_invalid, Status.INVALID, status), jnp.int32),
    )


@mark_heavy
def _fit_large(*arrays: Any, method: Callable[[Array, int], Factored]) -> Regression:
    return _fit(*arrays, method=method)
