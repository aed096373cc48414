"""Two methods to regress the last rows of a matrix on its first `k`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.ldl import factorize_ldl
from jts._core.regression import back_substitute, orthogonalize


class Factored(NamedTuple):
    """A regression, in which `root @ root.T` is the inverse of the kept regressors' Gram matrix."""

    coef: Float[Array, "k m"]
    root: Float[Array, "k k"]
    kept: Bool[Array, "k"]
    residuals: Float[Array, "m rows"]


def solve_by_gram_schmidt(variables: Float[Array, "k+m rows"], k: int) -> Factored:
    """The general method, which is backward stable and leaves out collinear regressors."""
    (size, rows), dtype = variables.shape, variables.dtype
    # Float64 sums are sequential, so their error can grow with their length.
    rounding = jnp.finfo(dtype).eps * (8 + rows / 4 if dtype == jnp.float64 else 16)
    floor = rounding**2 * jnp.sum(variables[:k] ** 2, 1)
    parts = orthogonalize(variables, k, floor=floor, inherit=True)
    right = jnp.concatenate([parts.loadings[:, k:], jnp.eye(k, dtype=dtype)], 1)
    coef, inverse = jnp.split(back_substitute(parts.loadings[:, :k], right), [size - k], 1)
    root = inverse * jnp.where(parts.kept, jax.lax.rsqrt(parts.squares), 0)
    return Factored(coef, root, parts.kept, parts.remainders[k:])


def solve_normal_equations(variables: Float[Array, "k+m rows"], k: int) -> Factored:
    """The fast method for large problems: one matrix product, and one step of refinement.

    It squares the condition number. So it keeps no regressor at all if that would cost the
    standard errors a third of their digits, and the caller must then use the general method.
    """
    regressors, targets = variables[:k], variables[k:]
    gram = regressors @ variables.T
    factor = factorize_ldl(gram[:, :k])
    root = factor.inverse_lower.T * jax.lax.rsqrt(factor.pivots)
    inflation = jnp.max(factor.compute_inverse_diagonal() * jnp.diag(gram))
    kept = inflation < jnp.finfo(gram.dtype).eps ** (-1 / 3)
    coef = root @ (root.T @ gram[:, k:])
    coef += root @ (root.T @ (regressors @ (targets - coef.T @ regressors).T))
    return Factored(coef, root, jnp.full(k, kept), targets - coef.T @ regressors)
