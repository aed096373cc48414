"""A line search that lives in the optimiser's state, and so costs one evaluation an update.

A search nested inside `update` makes every lane of a batch wait for the slowest one twice over.
Here each update sees one value and gradient, and either accepts that point or backtracks.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

from jts._core.arrays import check_number, check_optimizer
from jts.optimize._tolerance import compute_threshold, get_default_tolerance

_SUFFICIENT_DECREASE = 1e-4


class LineSearchState(NamedTuple):
    """The state of `line_search`.

    Attributes:
        point: The last accepted parameters.
        value: The loss there.
        direction: The step that is being searched along.
        slope: The derivative of the loss along it.
        step_size: The fraction of it that is being tried.
        converged: Whether the predicted decrease is below the tolerance.
        inner: The state of the transformation that chooses directions.
        accepted: Whether the last update accepted its parameters.
        initial_value: The loss at the start, or `None` if `loss_scale` was given.
        tolerance: The tolerance in use.
    """

    point: PyTree
    value: Float[Array, ""]
    direction: PyTree
    slope: Float[Array, ""]
    step_size: Float[Array, ""]
    converged: Bool[Array, ""]
    inner: optax.OptState
    accepted: Bool[Array, ""]
    initial_value: Float[Array, ""] | None
    tolerance: Float[Array, ""]


def compute_inner_product(left: PyTree, right: PyTree) -> Float[Array, ""]:
    """The inner product of two pytrees, as a multiply and a sum that XLA can fuse."""
    return jax.tree.reduce(jnp.add, jax.tree.map(lambda a, b: jnp.sum(a * b), left, right))


def line_search(
    precondition: optax.GradientTransformation,
    *,
    tolerance: float | None = None,
    max_step: float | None = None,
    loss_scale: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Backtrack along preconditioned gradients until the Armijo condition holds.

    `update` needs `value=`, the loss at `params`. A loss or gradient that is not finite rejects
    the step.

    Args:
        precondition: Maps a gradient to a Newton-like step, such as `optax.scale_by_lbfgs()`. It
            sees accepted points only, and gets the keywords of `update`.
        tolerance: Converge when a step is predicted to lower the loss by less than this fraction of
            it. The default is 1e-12 in float64 and 1e-7 in float32.
        max_step: The most that any parameter may move in the first trial of a direction.
        loss_scale: For a problem that is already standardised, with a Hessian near the identity:
            the typical size of its loss. `tolerance` is then relative to `max(loss_scale, |loss|)`,
            and `minimize` spends no evaluations on verifying convergence.
    """
    check_optimizer(precondition, "precondition")
    tolerance = None if tolerance is None else check_number(tolerance, "tolerance")
    if max_step is not None:
        max_step = check_number(max_step, "max_step", ends="(]")
    if loss_scale is not None:
        loss_scale = check_number(loss_scale, "loss_scale", ends="()")
    inner_transform = optax.with_extra_args_support(precondition)

    def init(params: PyTree) -> LineSearchState:
        zero = jnp.zeros((), jnp.result_type(*jax.tree.leaves(params)))
        zeros = optax.tree.zeros_like(params)
        return LineSearchState(
            *(params, zero + jnp.inf, zeros, zero, zero, jnp.array(False)),
            inner=precondition.init(params),
            accepted=jnp.array(False),
            initial_value=zero + jnp.inf if loss_scale is None else None,
            tolerance=zero
            + (get_default_tolerance(zero.dtype) if tolerance is None else tolerance),
        )

    def update(
        updates: PyTree, state: Any, params: PyTree = None, *, value: Any, **extra_args: Any
    ) -> tuple[PyTree, LineSearchState]:
        value = jnp.asarray(value, state.value.dtype)
        predicted = state.step_size * state.slope
        finite = jnp.isfinite(value + optax.tree.sum(jax.tree.map(jnp.abs, updates)))
        accepted = finite & (value <= state.value + _SUFFICIENT_DECREASE * predicted)

        def accept() -> LineSearchState:
            step, inner = inner_transform.update(
                updates, state.inner, params, value=value, **extra_args
            )
            size = jnp.ones_like(value)
            if max_step is not None:
                longest = optax.tree.max(jax.tree.map(jnp.abs, step))
                size = max_step / jnp.maximum(longest, max_step)
            direction = jax.tree.map(jnp.negative, step)
            return state._replace(
                point=params,
                value=value,
                direction=direction,
                slope=compute_inner_product(updates, direction),
                step_size=size,
                inner=inner,
            )

        def backtrack() -> LineSearchState:
            # The minimum of the parabola through both values and the slope.
            shrink = -predicted / (2 * (value - state.value - predicted))
            shrink = jnp.where(jnp.isfinite(shrink), jnp.clip(shrink, 0.1, 0.5), 0.1)
            return state._replace(step_size=state.step_size * shrink)

        new = jax.lax.cond(accepted, accept, backtrack)
        if loss_scale is None:
            initial = jnp.where(jnp.isfinite(state.value), state.initial_value, value)
            gradient = jax.tree.map(lambda leaf: jnp.where(accepted, leaf, 0), updates)
            threshold = compute_threshold(new.point, gradient, new.value, initial, state.tolerance)
            # Backtracking compares losses, so it cannot resolve less than their rounding error.
            threshold += jnp.where(accepted, 0, jnp.finfo(value.dtype).eps * jnp.abs(new.value))
            new = new._replace(initial_value=initial)
        else:
            threshold = state.tolerance * jnp.maximum(loss_scale, jnp.abs(new.value))
        predicted_decrease = jnp.abs(new.slope) * jnp.where(accepted, 1, new.step_size)
        move = jax.tree.map(
            lambda point, direction, here: point + new.step_size * direction - here,
            *(new.point, new.direction, params),
        )
        return move, new._replace(converged=predicted_decrease <= threshold, accepted=accepted)

    return optax.GradientTransformationExtraArgs(init, update)
