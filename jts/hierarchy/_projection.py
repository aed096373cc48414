"""The nearest coherent forecasts, `y - W C' (C W C')^-1 C y`, with or without a bound at zero."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.sparse.linalg import splu

from jts._core.arrays import Tensor, get_namespace
from jts.hierarchy._covariance import Covariance
from jts.hierarchy._totals import Totals

_MAX_ACTIVE_SET_STEPS = 50


def build_projection(totals: Totals, covariance: Covariance) -> Callable[[Tensor], Tensor]:
    """A function from base values `(series, k)` to reconciled bottom values `(bottom, k)`."""
    gap_factor = totals.compute_gaps(covariance.factor)
    solve = _build_solver(totals, covariance.diagonal, gap_factor)
    diagonal, factor = (part[totals.row_count :] for part in covariance)

    def project(values: Tensor) -> Tensor:
        multipliers = solve(totals.compute_gaps(values))
        bottom = values[totals.row_count :] + diagonal * totals.sum_by_bottom(multipliers)
        return bottom - factor @ (gap_factor.T @ multipliers) if factor.size else bottom

    return project


def _build_solver(totals: Totals, diagonal: Tensor, gap_factor: Tensor) -> Callable[..., Tensor]:
    """Solve with `C W C' = C diag(diagonal) C' + gap_factor @ gap_factor.T`."""
    if get_namespace(diagonal, gap_factor) is not np:
        return _build_iterative_solver(totals, diagonal, gap_factor)
    top, bottom = (
        sparse.diags_array(part) for part in np.split(diagonal[:, 0], [totals.row_count])
    )
    matrix = sparse.csc_array(top + totals.matrix @ bottom @ totals.matrix.T, dtype=float)
    solve = splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True}).solve
    # The Woodbury identity adds the low-rank term.
    solved_factor = solve(gap_factor.astype(float))
    capacitance = np.eye(gap_factor.shape[1]) + gap_factor.T @ solved_factor
    correction = np.linalg.solve(capacitance, solved_factor.T)
    return lambda gaps: (solve(gaps - gap_factor @ (correction @ gaps))).astype(gaps.dtype)


def _build_iterative_solver(
    totals: Totals, diagonal: Tensor, gap_factor: Tensor
) -> Callable[..., Tensor]:
    """Conjugate gradients, since XLA has no sparse factorisation. The system has unit diagonal."""
    variance = diagonal[: totals.row_count] + totals.square_weights().sum_bottom(
        diagonal[totals.row_count :]
    )
    scale = jax.lax.stop_gradient(variance + (gap_factor**2).sum(1, keepdims=True)) ** -0.5

    def multiply(vector: Tensor) -> Tensor:
        vector = scale * vector
        product = totals.compute_gaps(diagonal * totals.apply_transpose(vector))
        return scale * (product + gap_factor @ (gap_factor.T @ vector))

    def solve_column(gaps: Tensor) -> Tensor:
        tolerance = float(np.finfo(gaps.dtype).eps)
        solution = jax.scipy.sparse.linalg.cg(multiply, scale * gaps[:, None], tol=tolerance)[0]
        return (scale * solution)[:, 0]

    return jax.vmap(solve_column, 1, 1)


class _ActiveSet(NamedTuple):
    """The series that are fixed at zero, and those that the solution under them puts below it."""

    current: Bool[Tensor, "series 1"]
    proposed: Bool[Tensor, "series 1"]
    step: Any


def project_nonnegative(
    totals: Totals, covariance: Covariance, values: Tensor, unbounded: Tensor
) -> tuple[Float[Tensor, "bottom"], Bool[Tensor, ""]]:
    """One step's bottom values under a bound at zero, and whether the active set converged.

    It is a primal-dual active set method, which starts from the `unbounded` bottom values.
    """
    xp, values = get_namespace(covariance, values), values[:, None]

    def find_negative(bottom: Tensor) -> Tensor:
        return xp.concatenate([xp.zeros((totals.row_count, 1), bool), bottom < 0])

    def is_running(state: _ActiveSet) -> Tensor:
        return (state.current != state.proposed).any() & (state.step < _MAX_ACTIVE_SET_STEPS)

    def update(state: _ActiveSet, inputs: tuple) -> tuple[_ActiveSet, Tensor]:
        bottom = _solve_with_zeros(totals, inputs[0], inputs[1], state.proposed)
        return _ActiveSet(state.proposed, find_negative(bottom), state.step + 1), bottom

    bottom, inputs = unbounded[:, None], (covariance, values)
    state = _ActiveSet(xp.zeros(values.shape, bool), find_negative(bottom), 0)
    if xp is np:
        while is_running(state):
            state, bottom = update(state, inputs)
    else:
        # The derivative is that of the last solve, since the active set is locally constant.
        constants = jax.lax.stop_gradient(inputs)
        state = jax.lax.while_loop(is_running, lambda state: update(state, constants)[0], state)
        bottom = update(state, inputs)[1]
    return xp.maximum(bottom[:, 0], 0), (state.current == state.proposed).all()


def _solve_with_zeros(
    totals: Totals, covariance: Covariance, values: Tensor, is_zero: Bool[Tensor, "series 1"]
) -> Float[Tensor, "bottom 1"]:
    """Reconcile with some series fixed at 0. Each of those gets the value it has if released.

    Errors are `factor @ z` plus independent terms, so a fixed series is an observation of `z`.
    """
    xp, (diagonal, factor) = get_namespace(covariance, values, is_zero), covariance
    weighted = xp.where(is_zero, factor / diagonal, 0)
    precision = xp.eye(factor.shape[1], dtype=factor.dtype) + weighted.T @ factor
    inverse_root = xp.linalg.inv(xp.linalg.cholesky(precision)) if factor.size else precision
    factor = factor @ inverse_root.T
    values = values - factor @ (inverse_root @ (weighted.T @ values))
    gap_factor = totals.compute_gaps(xp.where(is_zero, 0, factor))
    solve = _build_solver(totals, xp.where(is_zero, 0, diagonal), gap_factor)
    multipliers = solve(totals.compute_gaps(xp.where(is_zero, 0, values)))
    shift = diagonal * totals.apply_transpose(multipliers) + factor @ (gap_factor.T @ multipliers)
    return (values - shift)[totals.row_count :]
