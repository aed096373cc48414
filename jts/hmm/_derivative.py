"""The derivative of a fit: that of the maximum of the likelihood at which EM ended."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jts._core.execution import mark_heavy
from jts._core.results import Fit
from jts._core.status import Status
from jts.chain.engine import compute_log_partition
from jts.hmm._em import concatenate_steps
from jts.hmm._model import HMM, Steps, build_hmm_chain
from jts.optimize import Minimum, engine


@mark_heavy
@engine.guard_derivatives
def differentiate_fit(fit: Fit[HMM], start: HMM, fixed_mask: HMM, buckets: list[Steps]) -> Fit[HMM]:
    """`fit`, with derivatives in the observations and in the fixed values of `start`."""
    model, steps = engine.restore_fixed(fit.model, start, fixed_mask), concatenate_steps(buckets)
    # An initial probability that EM left at its lower bound is on a boundary.
    sequence_count = jnp.sum(steps.valid_mask & ~steps.is_linked, dtype=model.initial.dtype)
    bound = (
        (1 - jnp.sum(fixed_mask.initial * model.initial)) / model.num_states / (sequence_count + 1)
    )
    is_pinned = fixed_mask.initial | (model.initial <= 1.001 * bound)
    mask = eqx.tree_at(lambda mask: mask.initial, fixed_mask, is_pinned)
    origin = engine.get_local_coordinates(model).origin

    def compute_objective(
        point: Array, origin: Array, model: HMM, mask: HMM, steps: Steps
    ) -> tuple[Array, HMM]:
        moved = engine.move_parameters(point - origin, model, mask)
        return -compute_log_partition(build_hmm_chain(moved, steps)), moved

    data = origin, model, mask, steps
    value = compute_objective(origin, *jax.lax.stop_gradient(data))[0]
    minimum = Minimum(
        origin, jnp.where(fit.status == Status.OK, value, fit.objective), fit.status, fit.steps
    )
    minimum = engine.differentiate_minimum(compute_objective, minimum, *data, refine=True)
    moved = engine.move_parameters(minimum.params - origin, model, mask)
    return Fit(moved, minimum.value, fit.status, fit.steps)
