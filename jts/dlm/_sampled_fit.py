"""Maximising the likelihood of counts as importance sampling estimates it.

Reverse mode through hundreds of smoothed paths takes minutes to compile and run. The parameters
are few and the draws are fixed, so the search takes central differences of the sampled term.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jts.dlm._count_limits import build_limited_coordinates
from jts.dlm._counts import Counts
from jts.dlm._importance import compute_count_loglik, compute_log_mean_weight
from jts.dlm._laplace import compute_laplace_loglik
from jts.dlm._model import DLM
from jts.optimize import engine


class SampledProblem(NamedTuple):
    """One series, its draws, and `is_zero` for the variances that stay at zero."""

    start: DLM
    fixed_mask: DLM
    counts: Counts
    normals: Float[Array, "time+1 n+1 pairs"]
    is_zero: Bool[Array, "k"]

    def build_model(self, free: Float[Array, "k"]) -> DLM:
        coordinates = build_limited_coordinates(self.start, self.fixed_mask, self.counts)
        return coordinates.build_model(jnp.where(self.is_zero, 0, free))


def maximize_sampled_loglik(problem: SampledProblem, free: Array, **search_options: Any) -> Any:
    """The minimum of the negated estimate, from the coordinates `free`, with exact derivatives."""

    def compute_objective(free: Array, problem: SampledProblem) -> tuple[Array, DLM]:
        model = problem.build_model(free)
        return -compute_count_loglik(model, problem.counts, problem.normals), model

    minimum, _ = engine.run_search(
        lambda *arguments: compute_objective(*arguments)[0],
        *(free, problem),
        derivatives=_differentiate_loss,
        **search_options,
    )
    return engine.differentiate_minimum(compute_objective, minimum, problem)


def _differentiate_loss(free: Array, problem: SampledProblem) -> tuple[Array, Array, dict]:
    laplace, gradient = jax.value_and_grad(
        lambda free: compute_laplace_loglik(problem.build_model(free), problem.counts)
    )(free)

    def compute_correction(point: Array) -> Array:
        return compute_log_mean_weight(problem.build_model(point), problem.counts, problem.normals)

    step = float(jnp.finfo(free.dtype).eps) ** (1 / 3)
    moves = step * np.eye(len(free), dtype=free.dtype)
    is_free = ~problem.is_zero & ~ravel_pytree(problem.fixed_mask)[0]
    corrections = jax.lax.map(
        lambda pair: jax.lax.cond(pair[0], compute_correction, lambda point: 0 * point[0], pair[1]),
        (jnp.hstack([is_free, is_free, True]), jnp.vstack([free + moves, free - moves, free])),
    )
    above, below = jnp.split(corrections[:-1], 2)
    return -laplace - corrections[-1], -gradient - (above - below) / (2 * step), {}
