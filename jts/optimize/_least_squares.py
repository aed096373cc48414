"""Nonlinear least squares for any pytree model."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PyTree

from jts._core.arrays import Tensor
from jts._core.derivatives import forbid_derivatives
from jts._core.execution import mark_heavy
from jts._core.fixed import count_free_parameters
from jts._core.results import Fit
from jts._core.status import classify_status, warn_statuses
from jts.optimize._fit import SplitModel, map_models
from jts.optimize._free import from_free, to_free
from jts.optimize._gauss_newton import (
    Moments,
    SumOfSquares,
    accumulate_moments,
    compute_moments,
    solve_least_squares,
)
from jts.optimize._levenberg_marquardt import levenberg_marquardt

Model = TypeVar("Model")


class LeastSquaresFit(Fit[Model]):
    """A `Fit` of a sum of squares. `steps` counts Jacobians, or gradients.

    Attributes:
        effective_params: How many parameters the data determine. With no weight decay, all count.
        noise_std: `sqrt(sum of squares / (nobs - effective_params))`.
        weight_decay: The multiple of the squared parameters that Levenberg-Marquardt added to the
            sum of squares. It is NaN for other optimisers.
        log_evidence: The log marginal likelihood, by Laplace's method. NaN with no weight decay.
    """

    effective_params: Float[Tensor, "*batch"] = eqx.field(kw_only=True)
    noise_std: Float[Tensor, "..."] = eqx.field(kw_only=True)
    weight_decay: Float[Tensor, "*batch"] = eqx.field(kw_only=True)
    log_evidence: Float[Tensor, "*batch"] = eqx.field(kw_only=True)


def least_squares(
    residuals: Callable[..., PyTree],
    model: Model | Fit[Model],
    *data: PyTree,
    by_row: bool = False,
    start: Model | Fit[Model] | None = None,
    fixed: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
    ranks: Sequence[int | None] | None = None,
    dtype: DTypeLike | None = None,
) -> LeastSquaresFit[Model]:
    """Minimise the sum of the squares of `residuals(model, *data)`.

    >>> def residuals(model, t, y):
    ...     return model["size"] * jnp.exp(-model["rate"] * t) - y
    >>> start = {"size": 1.0, "rate": 1.0}
    >>> fit = jts.optimize.least_squares(residuals, start, [0, 1, 2], [8, 4, 2])
    >>> print(fit.model["size"].round(6), fit.model["rate"].round(6))
    8.0 0.693147

    Args:
        residuals: A function that returns an array, or a pytree of them. A residual that NaN in
            the data makes NaN is left out. Compilations are cached by the function's identity.
        model: The start, as in `jts.optimize.fit`.
        data: Arrays, or pytrees of them.
        by_row: `residuals` takes one row of each array in `data`, as a network takes one sample.
            This is much faster with many parameters, and the Jacobian is never held whole. Rows
            with a NaN are left out.
        start: An earlier fit, to start each problem from its own.
        fixed: What to hold, as in `jts.optimize.fit`.
        optimizer: `levenberg_marquardt()` by default, or any Optax transformation.
        max_steps: The most Jacobians, or gradients, for one problem.
        ranks: To solve many problems at once: for each item of `data`, its number of axes for one
            problem, or `None` if all share it. By default there is one problem.
        dtype: `float32` to compute in single precision.

    Returns:
        A fit whose `objective` is the sum of squares, without any penalty.
    """
    if not callable(residuals):
        raise TypeError("residuals must be a function, and comes first.")
    optimizer = levenberg_marquardt() if optimizer is None else optimizer
    ranks = [None] * len(data) if ranks is None else ranks
    options = {"function": residuals, "by_row": by_row, "optimizer": optimizer}
    caller = "jts.optimize.least_squares"
    model, data, start, fixed = forbid_derivatives((model, data, start, fixed), caller)
    arguments = {"start": start, "fixed": fixed, "ranks": ranks, "dtype": dtype}
    result = map_models(_fit_problem, model, data, options | {"max_steps": max_steps}, **arguments)
    warn_statuses(result.status, caller)
    return result


def compute_noise_std(squares: Array, count: Array, effective_params: Array) -> Array:
    """The standard deviation of the noise, or NaN if the parameters use up all the data."""
    freedom = count.astype(squares.dtype) - effective_params
    return jnp.sqrt(squares / jnp.where(freedom > 0, freedom, jnp.nan))


@mark_heavy
def _fit_problem(
    split: SplitModel,
    *data: PyTree,
    restore_static: Callable[[PyTree], PyTree],
    function: Callable[..., PyTree],
    by_row: bool,
    optimizer: optax.GradientTransformation,
    max_steps: int,
) -> LeastSquaresFit:
    parts, data = jax.lax.stop_gradient((split, data))
    weights, unravel = ravel_pytree(to_free(parts.params))

    def compute_residuals(weights: Array, parts: tuple, data: tuple) -> Float[Array, "residuals"]:
        model = restore_static(from_free(unravel(weights), *parts))
        return ravel_pytree(function(model, *data))[0].astype(weights.dtype)

    problem, filled, is_used = (_build_row_problem if by_row else _build_joint_problem)(
        compute_residuals, weights, parts, data
    )
    count, num_params = (
        jnp.sum(is_used, dtype=jnp.int32),
        jnp.asarray(count_free_parameters(*split[:2])),
    )
    solution = solve_least_squares(
        *(problem, weights, parts, filled, is_used),
        count=count,
        num_params=num_params,
        optimizer=optimizer,
        max_steps=max_steps,
    )
    return LeastSquaresFit(
        from_free(unravel(solution.weights), *parts),
        solution.value,
        classify_status(solution.status, nobs=count),
        solution.steps,
        nobs=count,
        num_params=num_params,
        effective_params=solution.effective_params,
        noise_std=compute_noise_std(solution.value, count, solution.effective_params),
        weight_decay=solution.weight_decay,
        log_evidence=solution.log_evidence,
    )


def _build_joint_problem(
    residuals: Callable[..., Array], weights: Array, parts: tuple, data: tuple
) -> tuple[SumOfSquares, tuple, Bool[Array, "residuals"]]:
    # A residual that is still NaN with the missing data filled in comes from the model. It is
    # kept, and makes the fit INVALID.
    filled = jax.tree.map(lambda x: jnp.where(jnp.isnan(x), jnp.ones_like(x), x), data)
    is_used = ~jnp.isnan(residuals(weights, parts, data)) | jnp.isnan(
        residuals(weights, parts, filled)
    )

    def linearize(weights: Array, parts: tuple, data: tuple, is_used: Array) -> Moments:
        def mask_residuals(weights: Array) -> tuple[Array, Array]:
            return (jnp.where(is_used, residuals(weights, parts, data), 0),) * 2

        return compute_moments(*jax.jacfwd(mask_residuals, has_aux=True)(weights)[::-1])

    # Forward mode keeps a missing value's NaN in its own residual. Reverse mode would spread it.
    @jax.custom_jvp
    def compute_value(weights: Array, parts: tuple, data: tuple, is_used: Array) -> Array:
        return jnp.sum(jnp.where(is_used, residuals(weights, parts, data), 0) ** 2)

    @compute_value.defjvp
    def differentiate_value(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        squares, slope, _ = linearize(*primals)
        return squares, 2 * slope @ tangents[0]

    return SumOfSquares(compute_value, linearize), data, is_used


def _build_row_problem(
    residuals: Callable[..., Array], weights: Array, parts: tuple, data: tuple
) -> tuple[SumOfSquares, tuple, Bool[Array, "rows residuals"]]:
    leaves = jax.tree.leaves(data)
    if len({leaf.shape[:1] for leaf in leaves}) != 1 or leaves[0].shape[:1] in ((), (0,)):
        raise ValueError(
            "With by_row=True, every array in data must have the same, non-zero number of rows on "
            f"its first axis, got shapes {[leaf.shape for leaf in leaves]}."
        )
    is_complete = ~jnp.stack([jnp.isnan(x).any(tuple(range(1, x.ndim))) for x in leaves]).any(0)
    # Incomplete rows are replaced by a complete one, so that their gradients are finite.
    source_rows = jnp.where(is_complete, jnp.arange(len(is_complete)), jnp.argmax(is_complete))
    filled = jax.tree.map(lambda leaf: leaf[source_rows], data)
    map_rows = jax.vmap(residuals, (None, None, 0))
    is_used = jnp.broadcast_to(
        is_complete[:, None], jax.eval_shape(map_rows, weights, parts, filled).shape
    )

    def compute_value(weights: Array, parts: tuple, data: tuple, is_used: Array) -> Array:
        return jnp.sum(jnp.where(is_used, map_rows(weights, parts, data), 0) ** 2)

    def linearize(weights: Array, parts: tuple, data: tuple, is_used: Array) -> Moments:
        def linearize_row(data: tuple, is_used: Array) -> tuple[Array, Array]:
            jacobian, values = jax.jacrev(
                lambda weights: (residuals(weights, parts, data),) * 2, has_aux=True
            )(weights)
            return jnp.where(is_used, values, 0), jnp.where(is_used[:, None], jacobian, 0)

        return accumulate_moments(
            lambda _, block: (None, *jax.vmap(linearize_row)(*block)), (data, is_used), weights
        )

    return SumOfSquares(compute_value, linearize), filled, is_used
