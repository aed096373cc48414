"""The starting models of EM."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jts._core.arrays import Tensor, flatten, is_traced
from jts._core.execution import map_series, mark_heavy
from jts._core.parameters import constrain, unconstrain
from jts.chain.engine import draw_key_bits, wrap_key_bits
from jts.hmm._em import Counts, concatenate_steps, maximize
from jts.hmm._model import HMM, Steps, get_ranks
from jts.hmm._training_data import TrainingData, pair_with_ranks


def build_starts(
    model: HMM,
    fixed_mask: HMM,
    data: TrainingData,
    batch_shape: tuple[int, ...],
    is_random: Tensor,
    restarts: int,
    key: PRNGKeyArray | None,
) -> HMM:
    """`restarts + 1` models on a new first axis. The first is `model`, unless `is_random`."""
    if not (restarts or is_traced(is_random) or is_random.any()):
        leaves, structure = flatten(model)
        pairs = zip(leaves, get_ranks(model), strict=True)
        ndim = 1 + len(batch_shape)
        return structure.unflatten(x[(None,) * (ndim + (rank or 0) - x.ndim)] for x, rank in pairs)
    # Every series draws alike, so that its answer does not depend on its neighbours.
    bits = draw_key_bits(jax.random.key(0) if key is None else key, (restarts + 1,))
    bits = bits.reshape(-1, *[1] * len(batch_shape), 2)
    keep = (np.arange(restarts + 1) == 0).reshape(bits.shape[:-1]) & ~is_random
    arguments: Any = {"y": data.ranked, "key": (bits, 1), "keep": (keep, 0)}
    return map_series(_draw_start)(**pair_with_ranks(model, fixed_mask), **arguments)


def impute_means(y: Float[Array, "time k"], is_observed: Array) -> Float[Array, "time k"]:
    """Missing components replaced by their means, for a first guess only."""
    counts = is_observed[:, None] & ~jnp.isnan(y)
    means = jnp.where(counts, y, 0).sum(0) / jnp.maximum(counts.sum(0), 1)
    return jnp.where(jnp.isnan(y), means, y)


def _reset_failed_parameters(model: HMM) -> HMM:
    """Replace each array that holds NaN or infinity, as after a failed fit, by a valid one."""
    shapes = jax.eval_shape(unconstrain, model)
    neutral, _ = constrain(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes))
    return jax.tree.map(lambda x, new: jnp.where(jnp.isfinite(x).all(), x, new), model, neutral)


@mark_heavy
def _draw_start(model: HMM, fixed_mask: HMM, buckets: list[Steps], bits: Array, keep: Array) -> HMM:
    y, is_observed, *_ = concatenate_steps(buckets)
    y, original, model = impute_means(y, is_observed), model, _reset_failed_parameters(model)
    emission_key, move_key = jax.random.split(wrap_key_bits(bits))
    weights = model.emission.random_weights(emission_key, y, is_observed, model.num_states)
    transitions = jax.random.uniform(move_key, model.transition.shape, y.dtype, 0.5, 1.5)
    # States that persist are the usual case. Other starts are drawn too.
    transitions += jnp.where(bits[0] % 2 == 0, model.num_states, 0) * jnp.eye(
        model.num_states, dtype=y.dtype
    )
    starts = (model.initial > 0).astype(y.dtype)
    drawn = maximize(
        model,
        fixed_mask,
        y,
        Counts(None, starts, transitions * (model.transition > 0), weights=weights),
    )
    return jax.tree.map(lambda old, new: jnp.where(keep, old, new), original, drawn)
