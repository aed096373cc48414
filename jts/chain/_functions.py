"""The public functions of a chain."""

import math
from typing import Any, TypedDict, Unpack

from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, check_integer, is_traced
from jts._core.execution import place_result
from jts._core.limits import check_size
from jts.chain import _kernels
from jts.chain._inputs import ChainCall, as_array, as_labels
from jts.chain._kernels import Path, draw_key_bits
from jts.chain._log_space import compute_entropy
from jts.chain._posterior import compute_log_partition, compute_log_prob, compute_partial_log_prob

Scores = Float[Tensor, "*batch time labels"]
Transitions = Float[Tensor, "*batch labels labels"] | None


class Options(TypedDict, total=False):
    """The keywords that every function of `jts.chain` takes.

    Attributes:
        mask: `(..., time)`. False at positions to skip, whose values are ignored.
        start: `(..., labels)`, added at the first unmasked position.
        end: `(..., labels)`, added at the last.
        step_transitions: `(..., time - 1, labels, labels)`. Entry `t - 1` is added to
            `transitions`, which may then be `None`, for the transition into position `t`.
    """

    mask: ArrayLike | None
    start: ArrayLike | None
    end: ArrayLike | None
    step_transitions: ArrayLike | None


def log_partition(
    scores: Scores, transitions: Transitions, **options: Unpack[Options]
) -> Float[Array, "*batch"]:
    """log Z: the log of the sum of `exp(path_score)` over all paths.

    Its gradients are the marginals and the expected transition counts. An empty chain gives 0, and
    one whose paths are all forbidden gives `-inf`.

    >>> round(float(jts.chain.log_partition([[1, 0], [0, 1]], [[0, 2], [-1, 0]])), 4)
    4.101

    Args:
        scores: `(..., time, labels)`. `-inf` forbids a label.
        transitions: `(..., labels, labels)`, indexed `[from, to]`. `-inf` forbids a transition.
        options: `mask`, `start`, `end` and `step_transitions`. See `Options`.
    """
    return place_result(ChainCall(scores, transitions, options).run(compute_log_partition))


def path_score(
    scores: Scores,
    transitions: Transitions,
    labels: Int[Tensor, "*batch time"],
    **options: Unpack[Options],
) -> Float[Array, "*batch"]:
    """`start[y[0]] + Σ scores[t, y[t]] + Σ transitions[y[t - 1], y[t]] + end[y[-1]]`.

    A label out of range at an unmasked position is an error, or gives NaN where it is traced.
    """
    call = ChainCall(scores, transitions, options, labels)
    return _run_with_labels(_kernels.compute_path_score, call, labels)


def log_prob(
    scores: Scores,
    transitions: Transitions,
    labels: Int[Tensor, "*batch time"] | Bool[Tensor, "*batch time labels"],
    **options: Unpack[Options],
) -> Float[Array, "*batch"]:
    """`path_score - log_partition`, without the rounding error of subtracting the two.

    Args:
        labels: Integers, for one path. Or booleans shaped like `scores`, for the total probability
            of the paths that use only the labels marked True.
    """
    call = ChainCall(scores, transitions, options, labels)
    labels = as_array(labels, "labels", is_labels=True)
    if labels.dtype != bool:
        return _run_with_labels(compute_log_prob, call, labels)
    if labels.shape[-2:] != (shape := (call.compactor.length, call.num_labels)):
        raise ValueError(f"Boolean labels must end in shape {shape}, got {labels.shape}.")
    labels = call.compactor.gather(labels, 2)
    return place_result(call.run(compute_partial_log_prob, labels=(labels, 2)))


def marginals(
    scores: Scores, transitions: Transitions, **options: Unpack[Options]
) -> Float[Array, "*batch time labels"]:
    """The probability of each label at each position. Zero if masked, or if there is no path."""
    call = ChainCall(scores, transitions, options)
    return place_result(call.compactor.restore(call.run(_kernels.compute_marginals), 2, 0))


def pair_marginals(
    scores: Scores, transitions: Transitions, **options: Unpack[Options]
) -> Float[Array, "*batch time-1 labels labels"]:
    """Entry `[t - 1, i, j]` is the probability that position `t` has label `j`, and the unmasked
    position before it label `i`. It is zero where no transition leads into `t`.
    """
    call = ChainCall(scores, transitions, options)
    pairs = call.compactor.restore(call.run(_kernels.compute_pair_marginals), 3, 0)
    return place_result(pairs[..., 1:, :, :])


def entropy(
    scores: Scores, transitions: Transitions, **options: Unpack[Options]
) -> Float[Array, "*batch"]:
    """The entropy of the distribution over paths, in nats."""
    return place_result(ChainCall(scores, transitions, options).run(compute_entropy))


def viterbi(scores: Scores, transitions: Transitions, **options: Unpack[Options]) -> Path:
    """The best path and its score.

    >>> labels, score = jts.chain.viterbi([[1, 0], [0, 1]], [[0, 2], [-1, 0]])
    >>> labels.tolist(), float(score)
    ([0, 1], 4.0)
    """
    call = ChainCall(scores, transitions, options)
    labels, score = call.run(_kernels.decode_best)
    return Path(place_result(call.compactor.restore(labels, 1, -1)), place_result(score))


def nbest(scores: Scores, transitions: Transitions, n: int, **options: Unpack[Options]) -> Path:
    """The `n` best paths, `(..., n, time)`, and their scores, best first.

    If there are fewer paths than that, the rest score `-inf`.
    """
    call = ChainCall(scores, transitions, options)
    n = _check_path_count(n, "n", call, call.num_labels)
    labels, score = call.run(_kernels.decode_nbest, n)
    labels = call.compactor.restore(labels, 1, -1, copies=True)
    return Path(place_result(labels), place_result(score))


def sample(
    scores: Scores,
    transitions: Transitions,
    *,
    key: PRNGKeyArray,
    paths: int | None = None,
    **options: Unpack[Options],
) -> Int[Array, "*batch time"]:
    """Draw a path with probability `exp(log_prob)` or, on a new first axis, `paths` of them."""
    call = ChainCall(scores, transitions, options, key if is_traced(key) else None)
    count = 1 if paths is None else _check_path_count(paths, "paths", call)
    labels = call.run(_kernels.sample_labels, count, key=(draw_key_bits(key, call.batch_shape), 1))
    labels = call.compactor.restore(call.compactor.xp.moveaxis(labels, -2, 0), 1, -1)
    return place_result(labels[0] if paths is None else labels)


def _check_path_count(count: Any, name: str, call: ChainCall, values_per_position: int = 1) -> int:
    count = check_integer(count, name, 1)
    position_count = math.prod(call.batch_shape) * call.compactor.length
    value_count = count * position_count * values_per_position
    check_size(value_count, position_count * call.num_labels, f"{name}={count}", f"Lower {name}.")
    return count


def _run_with_labels(function: Any, call: ChainCall, labels: Any) -> Array:
    labels = as_labels(labels, "labels", call.num_labels, call.compactor.mask)
    return place_result(call.run(function, labels=(call.compactor.gather(labels, 1), 1)))
