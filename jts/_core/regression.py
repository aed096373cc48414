"""Least squares for one series, with no LAPACK call, so that it can sit inside any kernel.

Modified Gram-Schmidt on the regressors and the targets together is backward stable for least
squares (Björck 1967). Variables are rows here, so that time is the contiguous axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


class Orthogonalized(NamedTuple):
    """`variables = loadings.T @ remainders`, with unit upper triangular loadings.

    Attributes:
        remainders: Each variable's residual from regression on the regressors before it.
        loadings: Row `i` holds each later variable's coefficient on remainder `i`.
        squares: The sum of squares of each regressor's remainder. It is 1 for one left out.
        kept: Whether each regressor adds anything to those before it.
    """

    remainders: Float[Array, "variables time"]
    loadings: Float[Array, "k variables"]
    squares: Float[Array, "k"]
    kept: Bool[Array, "k"]


def orthogonalize(
    variables: Float[Array, "variables time"],
    k: int,
    *,
    floor: Float[Array, "k"] | None = None,
    inherit: bool = False,
) -> Orthogonalized:
    """Project the first `k` variables, in order, out of all that follow them.

    Set missing times to zero in every variable. A regressor is left out if its remainder's sum
    of squares is at most `floor`. By default that is rounding error, relative to its own size.
    With `inherit`, a regressor inherits the floors of those projected out of it, which detects a
    small column that is the difference of large ones.
    """
    if floor is None:
        floor = (100 * jnp.finfo(variables.dtype).eps) ** 2 * jnp.sum(variables[:k] ** 2, 1)
    index = jnp.arange(len(variables))

    def sweep(
        carry: tuple[Array, Array], i: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
        variables, floor = carry
        pivot = variables[i]
        products = jnp.sum(variables * pivot, 1)
        kept = products[i] > floor[i]
        square = jnp.where(kept, products[i], 1)
        loadings = jnp.where(kept & (index > i), products / square, 0)
        if inherit:
            floor += loadings[:k] ** 2 * floor[i]
        swept = variables - loadings[:, None] * pivot
        return (swept, floor), (loadings + (index == i), square, kept)

    if k == 0:
        empty = jnp.zeros(0, variables.dtype)
        return Orthogonalized(variables, empty[:, None] * index, empty, empty > 0)
    (remainders, _), outputs = jax.lax.scan(sweep, (variables, floor), index[:k])
    return Orthogonalized(remainders, *outputs)


def back_substitute(upper: Float[Array, "k k"], right: Float[Array, "k m"]) -> Float[Array, "k m"]:
    """Solve `upper @ x = right` for a unit upper triangular matrix."""

    def eliminate(right: Array, column: tuple[Array, Array]) -> tuple[Array, None]:
        i, entries = column
        return right - entries[:, None] * right[i], None

    if len(upper) <= 1:
        return right
    columns = (jnp.arange(len(upper)), jnp.triu(upper, 1).T)
    return jax.lax.scan(eliminate, right, columns, reverse=True)[0]


class LeastSquares(NamedTuple):
    """A regression. A regressor that was left out has a coefficient and a variance of zero.

    Attributes:
        covariance: The inverse of the regressors' Gram matrix: multiply by the noise variance.
    """

    coef: Float[Array, "k"]
    residuals: Float[Array, "time"]
    covariance: Float[Array, "k k"]
    kept: Bool[Array, "k"]


def least_squares(
    regressors: Float[Array, "k time"],
    target: Float[Array, "time"],
    *,
    floor: Float[Array, "k"] | None = None,
) -> LeastSquares:
    """Regress `target` on the rows of `regressors`. See `orthogonalize`."""
    k = len(regressors)
    parts = orthogonalize(jnp.concatenate([regressors, target[None]]), k, floor=floor)
    upper = parts.loadings[:, :k]
    inverse = back_substitute(upper, jnp.eye(k, dtype=upper.dtype))
    weights = jnp.where(parts.kept, 1 / parts.squares, 0)
    covariance = jnp.sum((inverse * weights)[:, None] * inverse, -1)
    coef = back_substitute(upper, parts.loadings[:, k:])[:, 0]
    return LeastSquares(coef, parts.remainders[k], covariance, parts.kept)
