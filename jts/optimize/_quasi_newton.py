"""Quasi-Newton optimisers that take one evaluation a step."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from jts._core.arrays import check_integer
from jts.optimize._line_search import line_search

# Not 1, which would take a standard deviation that starts at 1 to its stationary point at 0.
_MAX_FIRST_STEP = 0.9


class BFGSState(NamedTuple):
    """The last point and gradient that were seen, and the estimate of the inverse Hessian."""

    point: Float[Array, "n"]
    gradient: Float[Array, "n"]
    inverse_hessian: Float[Array, "n n"]
    unscaled: Bool[Array, ""]


def scale_by_bfgs(*, rescale: bool = True) -> optax.GradientTransformation:
    """Multiply gradients by the BFGS estimate of the inverse Hessian, held as a dense matrix.

    Args:
        rescale: Take the size of the initial estimate from the first step. Turn it off if the
            Hessian is already close to the identity.
    """

    def init(params: PyTree) -> BFGSState:
        point, _ = ravel_pytree(params)
        identity = jnp.eye(point.size, dtype=point.dtype)
        return BFGSState(point, jnp.zeros_like(point), identity, jnp.array(rescale))

    def update(updates: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, BFGSState]:
        gradient, unravel = ravel_pytree(updates)
        point, _ = ravel_pytree(params)
        step, change = point - state.point, gradient - state.gradient
        curvature = jnp.sum(step * change)
        convex = curvature > 0
        weight = 1 / jnp.where(convex, curvature, 1)

        estimate = state.inverse_hessian
        if rescale:
            estimate *= jnp.where(state.unscaled & convex, curvature / jnp.sum(change**2), 1)
        image = jnp.sum(estimate * change, 1)
        half = weight * ((1 + weight * jnp.sum(change * image)) * step / 2 - image)
        updated = estimate + half[:, None] * step + step[:, None] * half
        # Where the loss is not convex there is no valid update, so the step is doubled.
        estimate = jnp.where(convex, updated, estimate * jnp.where(jnp.any(step != 0), 2, 1))
        new = BFGSState(point, gradient, estimate, state.unscaled & ~convex)
        direction = jnp.sum(estimate * gradient, 1)
        if rescale:  # Until the scale is known, a long step could end on a distant plateau.
            excess = jnp.maximum(1, jnp.max(jnp.abs(gradient)) / _MAX_FIRST_STEP)
            direction /= jnp.where(new.unscaled, excess, 1)
        return unravel(direction), new

    return optax.GradientTransformation(init, update)


def bfgs(
    *,
    tolerance: float | None = None,
    max_step: float | None = None,
    rescale: bool = True,
    loss_scale: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """BFGS, the default for up to 100 parameters. See `line_search` and `scale_by_bfgs`."""
    precondition = scale_by_bfgs(rescale=rescale)
    return line_search(precondition, tolerance=tolerance, max_step=max_step, loss_scale=loss_scale)


def lbfgs(
    *,
    memory: int = 10,
    tolerance: float | None = None,
    max_step: float | None = None,
    loss_scale: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Limited-memory BFGS, the default for more than 100 parameters. See `line_search`."""
    precondition = optax.scale_by_lbfgs(check_integer(memory, "memory", 1))
    return line_search(precondition, tolerance=tolerance, max_step=max_step, loss_scale=loss_scale)
