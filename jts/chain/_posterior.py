"""Forward-backward by the scaled recursion, with a log-space fallback on underflow."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jts._core.execution import is_true_in_any_lane, select_form
from jts.chain import _log_space, _parallel, _scaled
from jts.chain._chain import INCREMENTS, TRANSITION_COUNTS, Chain, Posterior
from jts.chain._paths import compute_step_scores


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def compute_posterior(chain: Chain, field_count: int) -> Posterior:
    """The first `field_count` fields of the posterior. Their derivatives come from log space."""
    return summarize_posterior(lambda: chain, field_count, lambda _, posterior: posterior)


def summarize_posterior(
    get_chain: Callable[[], Chain], field_count: int, summarize: Callable[[Chain, Posterior], Any]
) -> Any:
    """A function of a chain and its posterior, which the fallback recomputes to save memory."""

    def on_accelerator() -> Any:
        chain = get_chain()
        return summarize(chain, _parallel.compute_posterior(chain, field_count))

    on_cpu = functools.partial(_summarize_with_fallback, get_chain, field_count, summarize)
    return select_form(cpu=on_cpu, accelerator=on_accelerator)


def _summarize_with_fallback(
    get_chain: Callable[[], Chain], field_count: int, summarize: Callable[[Chain, Posterior], Any]
) -> Any:
    chain = get_chain()
    posterior, has_underflow = _scaled.compute_posterior(chain, field_count)

    def run_fallback(scaled: Any) -> Any:
        chain = get_chain()
        exact = summarize(chain, _log_space.compute_posterior(chain, field_count))
        return jax.tree.map(lambda a, b: jnp.where(has_underflow, a, b), exact, scaled)

    return jax.lax.cond(
        is_true_in_any_lane(has_underflow),
        run_fallback,
        lambda scaled: scaled,
        summarize(chain, posterior),
    )


@compute_posterior.defjvp
def _posterior_jvp(field_count: int, primals: Any, tangents: Any) -> Any:
    # vmap assumes that a function and its JVP rule put the batch axis at the same index, and takes
    # that index from the rule's primal output. So that output must come from the function itself.
    compute = functools.partial(_log_space.compute_posterior, field_count=field_count)
    _, tangent = jax.jvp(compute, primals, tangents)
    return compute_posterior(*primals, field_count), tangent


@jax.custom_jvp
def _sum_increments(chain: Chain, baseline: Float[Array, "time"]) -> Float[Array, ""]:
    """Subtracts position by position, because two long sums would cancel in float32."""
    return _sum_weighted(chain, compute_posterior(chain, INCREMENTS).log_increments - baseline)


@_sum_increments.defjvp
def _differentiate_log_partition(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (chain, baseline), (tangent, baseline_tangent) = primals, tangents
    posterior = compute_posterior(chain, TRANSITION_COUNTS)
    derivative = jnp.sum(chain.weight[:, None] * posterior.marginals * tangent.scores)
    derivative += jnp.sum(posterior.transition_counts * tangent.transitions)
    derivative -= jnp.sum(chain.weight * baseline_tangent)
    return _sum_weighted(chain, posterior.log_increments - baseline), derivative


def _sum_weighted(chain: Chain, terms: Float[Array, "time"]) -> Float[Array, ""]:
    return jnp.sum(chain.weight * terms)


def compute_log_partition(chain: Chain) -> Float[Array, ""]:
    """The weighted sum of the log partitions of a row's sequences."""
    return _sum_increments(chain, -chain.offset)


def compute_log_prob(chain: Chain, labels: Int[Array, "time"]) -> Float[Array, ""]:
    """The weighted sum of the log-probabilities of a row's paths."""
    steps = compute_step_scores(chain, labels)
    is_forbidden = steps == -jnp.inf
    value = -_sum_increments(chain, jnp.where(is_forbidden, 0, steps))
    return jnp.where(is_forbidden.any(), -jnp.inf, value)


def compute_partial_log_prob(chain: Chain, allowed: Bool[Array, "time labels"]) -> Float[Array, ""]:
    """`compute_log_prob` of the set of paths that use only `allowed` labels."""
    allowed = allowed | ~chain.valid_mask[:, None]
    restricted = chain._replace(scores=jnp.where(allowed, chain.scores, -jnp.inf))
    baseline = compute_posterior(jax.lax.stop_gradient(chain), INCREMENTS).log_increments
    baseline = jnp.where(baseline == -jnp.inf, 0, baseline)
    numerator = _sum_increments(restricted, baseline)
    return jnp.where(numerator == -jnp.inf, -jnp.inf, numerator - _sum_increments(chain, baseline))
