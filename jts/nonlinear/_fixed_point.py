"""The fixed-point iteration of the iterated filters and smoothers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, safe_divide, safe_reciprocal
from jts.nonlinear._methods import Moments

_MIN_STEP_SIZE = 0.01


class Iterate(NamedTuple):
    """A linearisation point, and the posterior and other results that it gives."""

    point: Moments
    posterior: Moments
    results: Any = None


def find_fixed_point(
    evaluate: Callable[[Moments], Iterate], start: Iterate, count: int, mask: Tensor = None
) -> Iterate:
    """Move the point towards its posterior `count` times. Both may have a time axis and `mask`.

    Full steps can oscillate or diverge, so a step after an overshoot is shortened. A step that
    leaves the domain of the model's functions is halved and tried again.
    """

    def take_step(carry: tuple[Iterate, Array], _: None) -> tuple[Any, None]:
        old, size = carry
        new = evaluate(jax.tree.map(lambda a, b: a + size * (b - a), old.point, old.posterior))
        is_finite = jnp.isfinite(new.posterior.mean).all()
        accepted, rejected = (new, _estimate_step_size(old, new, size, mask)), (old, size / 2)
        return optax.tree.where(is_finite, accepted, rejected), None

    if count == 0:
        return start
    size = jnp.ones((), start.point.mean.dtype)
    return jax.lax.scan(take_step, (start, size), length=count)[0][0]


def _estimate_step_size(old: Iterate, new: Iterate, size: Array, mask: Tensor) -> Float[Array, ""]:
    """Aitken's relaxation: the secant estimate of the step that cancels the residual, up to 1."""
    cov = new.posterior.cov
    variances = jnp.sum(cov * jnp.eye(cov.shape[-1], dtype=cov.dtype), -1)
    precisions = safe_reciprocal(jnp.maximum(variances, 0))
    precisions = precisions if mask is None else precisions * mask[:, None]
    residual = old.posterior.mean - old.point.mean
    change = residual - (new.posterior.mean - new.point.mean)
    product, norm = jnp.sum(precisions * residual * change), jnp.sum(precisions * change**2)
    # At convergence the ratio is rounding error, so the last step size is kept.
    is_converged = norm < jnp.finfo(cov.dtype).eps
    estimate = size * safe_divide(product, jnp.where(is_converged, 0, norm))
    estimate = jnp.where(product > 0, jnp.clip(estimate, _MIN_STEP_SIZE, 1), 1)
    return jnp.where(is_converged, size, estimate)
