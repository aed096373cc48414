"""Single paths through a chain: their scores, the best ones, and random ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.execution import select_form
from jts.chain import _parallel
from jts.chain._chain import Chain, get_step, safe_max
from jts.chain._log_space import run_forward
from jts.chain._sums import find_argmax, find_max, multiply_max_plus


def compute_step_scores(chain: Chain, labels: Int[Array, "time"]) -> Float[Array, "time"]:
    """A path's score at each position, minus the offset. NaN for a label out of range."""
    labels, num_labels = jnp.where(chain.valid_mask, labels, 0), chain.scores.shape[1]
    one_hot = labels[:, None] == jax.lax.broadcasted_iota(labels.dtype, chain.scores.shape, 1)
    pair = (jnp.roll(labels, 1, 0), labels)
    transitions = chain.transitions[pair if chain.transitions.ndim == 2 else (chain.steps, *pair)]
    scores = jnp.where(one_hot, chain.scores, 0).sum(1) + jnp.where(chain.is_linked, transitions, 0)
    return jnp.where((labels >= 0) & (labels < num_labels), scores, jnp.nan)


def trace_back(chain: Chain, prefixes: Float[Array, "time labels"]) -> Int[Array, "time"]:
    """From the end, choose the label that maximises its prefix plus the next transition."""
    arriving, is_continued = chain.transitions.mT, chain.is_continued

    def step(following: Array, t: Array) -> tuple[Array, Array]:
        weights = jnp.where(is_continued[t], get_step(arriving, t + 1)[following], 0)
        label = find_argmax(prefixes[t] + weights)
        return label, label.astype(jnp.int32)

    return jax.lax.scan(step, jnp.uint32(0), chain.steps, reverse=True)[1]


def find_best_path(chain: Chain) -> Int[Array, "time"]:
    """The labels of the highest-scoring path."""
    chain = jax.lax.stop_gradient(chain)
    return select_form(chain, cpu=_run_viterbi, accelerator=_parallel.find_best_path)


def _run_viterbi(chain: Chain) -> Int[Array, "time"]:
    """Viterbi's algorithm, which computes back-pointers only along the best path."""
    return trace_back(chain, compute_best_prefixes(chain))


def compute_best_prefixes(chain: Chain) -> Float[Array, "time labels"]:
    """The score of the best prefix that ends in each label, up to a constant per position."""

    def step(previous: Array, t: Array) -> tuple[Array, Array]:
        arrival = multiply_max_plus(previous, get_step(chain.transitions, t))
        shift = jnp.maximum(find_max(previous), jnp.finfo(previous.dtype).min)
        best = jnp.where(chain.is_linked[t], arrival - shift, 0) + chain.scores[t]
        return best, best

    return jax.lax.scan(step, jnp.zeros_like(chain.scores[0]), chain.steps)[1]


def sample_paths(chain: Chain, key: PRNGKeyArray, count: int) -> Int[Array, "count time"]:
    """Forward filtering and backward sampling, by the Gumbel-max trick."""
    chain = jax.lax.stop_gradient(chain)
    filtered, _ = run_forward(chain)

    def sample_path(key: PRNGKeyArray) -> Array:
        return trace_back(chain, filtered + jax.random.gumbel(key, filtered.shape, filtered.dtype))

    return jax.lax.map(sample_path, jax.random.split(key, count), batch_size=256)


def find_best_paths(chain: Chain, count: int) -> Int[Array, "count time"]:
    """The best paths in order, by keeping the `count` best prefixes that end in each label.

    Where there are too few paths, the rest are all -1.
    """
    chain = jax.lax.stop_gradient(chain)
    num_labels = chain.scores.shape[1]

    def step(previous: Array, t: Array) -> tuple[Array, Array]:
        transitions = jnp.where(chain.is_linked[t], get_step(chain.transitions, t), 0)
        candidates = (transitions.T[:, :, None] + previous).reshape(num_labels, -1)
        best, origin = jax.lax.top_k(candidates, count)
        return best - safe_max(previous, (0, 1)) + chain.scores[t][:, None], origin.ravel()

    empty = jnp.full((num_labels, count), -jnp.inf, chain.scores.dtype).at[0, 0].set(0)
    last, origins = jax.lax.scan(step, empty, chain.steps)
    totals, ends = jax.lax.top_k(last.ravel(), count)
    _, prefixes = jax.lax.scan(lambda i, origin: (origin[i], i), ends, origins, reverse=True)
    return jnp.where(totals[:, None] > -jnp.inf, prefixes.T // count, -1)
