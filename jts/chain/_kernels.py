"""The queries on one unpacked sequence, which `jts.chain` and `jts.hmm` map over a batch."""

import contextlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, check_key, is_traced
from jts._core.execution import select_form
from jts.chain import _log_space, _parallel, _paths
from jts.chain._chain import MARGINALS, TRANSITION_COUNTS, Chain
from jts.chain._posterior import compute_posterior


class Path(NamedTuple):
    """Labels, with -1 at masked positions or throughout if there is no path, and their score."""

    labels: Int[Tensor, "*batch time"]
    score: Float[Tensor, "*batch"]


def draw_key_bits(key: PRNGKeyArray, batch_shape: tuple[int, ...]) -> Tensor:
    """Raw bits from which each series builds its own key with `wrap_key_bits`."""
    with contextlib.nullcontext() if is_traced(check_key(key)) else jax.core.eval_context():
        return jax.random.bits(key, (*batch_shape, 2), np.uint32)


def wrap_key_bits(bits: Array) -> PRNGKeyArray:
    return jax.random.wrap_key_data(bits, impl="threefry2x32")


def compute_path_score(chain: Chain, labels: Array) -> Array:
    return jnp.sum(_paths.compute_step_scores(chain, labels) + chain.offset)


def compute_marginals(chain: Chain) -> Array:
    return compute_posterior(chain, MARGINALS).marginals


def compute_pair_marginals(chain: Chain) -> Array:
    chain = chain._replace(transitions=_parallel.broadcast_transitions(chain))
    return compute_posterior(chain, TRANSITION_COUNTS).transition_counts


def compute_filtered(chain: Chain) -> Array:
    def on_cpu(chain: Chain) -> Array:
        return _log_space.run_forward(chain)[0]

    return jnp.exp(select_form(chain, cpu=on_cpu, accelerator=_parallel.compute_filtered))


def _score_path(chain: Chain, labels: Array) -> Path:
    score = compute_path_score(chain, labels)
    return Path(jnp.where(jnp.isfinite(score), labels, -1), score)


def decode_best(chain: Chain) -> Path:
    return _score_path(chain, _paths.find_best_path(chain))


def decode_nbest(chain: Chain, count: int) -> Path:
    paths = _paths.find_best_paths(chain, count)
    score = jax.vmap(compute_path_score, (None, 0))(chain, jnp.maximum(paths, 0))
    is_missing = (paths[:, 0] < 0) & ~jnp.isnan(chain.offset.sum())
    return Path(paths, jnp.where(is_missing, -jnp.inf, score))


def sample_labels(chain: Chain, bits: Array, count: int) -> Array:
    paths = _paths.sample_paths(chain, wrap_key_bits(bits), count)
    return jax.vmap(_score_path, (None, 0))(chain, paths).labels
