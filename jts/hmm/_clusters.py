"""Random starts by k-means."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts._core.execution import select_form
from jts.chain.engine import sum_outer_products

_ITERATION_COUNT = 5
_MIN_RELEVANCE = 0.1
_WEIGHTED_FRACTION = np.float32(0.75)


def _scan_cumsum(values: Float[Array, "time"]) -> Float[Array, "time"]:
    return jax.lax.scan(lambda a, b: (a + b, a + b), jnp.zeros_like(values[0]), values)[1]


def draw_clusters(
    key: PRNGKeyArray, y: Float[Array, "time k"], is_observed: Bool[Array, "time"], count: int
) -> Float[Array, "time clusters"]:
    """Seed by k-means++ (Arthur & Vassilvitskii 2007), and refine a few times.

    Every cluster also gets a uniform weight that sums to 1, so that none starts empty.
    """
    weight = is_observed.astype(y.dtype)
    total = jnp.maximum(weight.sum(), 1)
    y = (y - jnp.sum(weight[:, None] * y, 0) / total) * weight[:, None]
    std = jnp.sqrt(jnp.sum(y**2, 0) / total)
    y /= jnp.where(std > 0, std, 1)
    if y.shape[1] > 1:
        # A column that follows the states is autocorrelated. Any other, such as a 0/1 flag, can
        # still split into tighter clusters, so most starts give it little weight.
        relevance = _MIN_RELEVANCE + jnp.abs(jnp.sum(y[1:] * y[:-1], 0)) / total
        is_weighted = jax.random.bernoulli(jax.random.fold_in(key, 1), _WEIGHTED_FRACTION)
        y *= jnp.where(is_weighted, relevance, 1)

    def draw_centre(nearest: Array, uniform: Array) -> tuple[Array, Array]:
        probability = weight * jnp.where(jnp.isinf(nearest), 1, nearest)
        cumulative = select_form(probability, cpu=_scan_cumsum, accelerator=jnp.cumsum)
        centre = y[jnp.argmax(cumulative > uniform * cumulative[-1])]
        return jnp.minimum(nearest, jnp.sum((y - centre) ** 2, 1)), centre

    def assign_clusters(centres: Array) -> Array:
        closest = jnp.argmin(jnp.sum((y[:, None] - centres) ** 2, 2), 1)
        return jax.nn.one_hot(closest, count, dtype=y.dtype) * weight[:, None]

    def update_centres(_: Array, centres: Array) -> Array:
        members = assign_clusters(centres)
        return sum_outer_products(members, y) / jnp.maximum(members.sum(0), 1)[:, None]

    uniforms = jax.random.uniform(key, (count,), y.dtype)
    _, centres = jax.lax.scan(draw_centre, jnp.full_like(weight, jnp.inf), uniforms)
    centres = jax.lax.fori_loop(0, _ITERATION_COUNT, update_centres, centres)
    return assign_clusters(centres) + weight[:, None] / total
