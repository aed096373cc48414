"""One long sequence as overlapping windows, which run on all cores and stay in cache.

A recursion usually forgets where it started within a few dozen positions. Each window owns the
positions between two seams, and overlaps its neighbours beyond them. If at every seam the two
windows have the same forward message and the same result, then by induction from each end of the
sequence all the results are exact. If not, the caller must run the sequence whole.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor, is_traced
from jts._core.execution import count_cores, map_series, mark_heavy
from jts._core.lengths import round_up_finely
from jts.chain import _paths, _scaled
from jts.chain._chain import MARGINALS, Chain

MIN_WINDOWED_LENGTH = 1 << 14
_MIN_WIDTH, _MAX_WIDTH = 1 << 12, 1 << 14
_OVERLAP = 256
# Two windows agree if they differ by at most this many rounding errors.
_SEAM_TOLERANCE = 32


class WindowResult(NamedTuple):
    """A query on a chain, with what the seams need.

    Attributes:
        values: The result at each position, if the query has one.
        terms: Each position's addition to the scalar result, apart from the chain's offset.
        get_state: From a position to the numbers on which two windows must agree there.
        is_inexact: Whether underflow may have corrupted the result.
    """

    values: Tensor
    terms: Float[Array, "time"]
    get_state: Callable[[Array], Float[Array, "size"]]
    is_inexact: Bool[Tensor, ""]


def _normalize_message(log_weights: Float[Array, "labels"]) -> Float[Array, "labels"]:
    return jnp.maximum(log_weights - log_weights.max(), jnp.finfo(log_weights.dtype).min)


def sum_window(chain: Chain, *, with_marginals: bool = False) -> WindowResult:
    """The query for the log partition and, if requested, the marginals."""
    forward = _scaled.run_forward(chain)
    marginals = _scaled.run_backward(chain, forward, MARGINALS)[0] if with_marginals else None

    def get_state(t: Array) -> Array:
        message = _normalize_message(jnp.log(forward.joint[t - 1] @ forward.transitions))
        if marginals is None:
            return message
        return jnp.append(message, marginals[t] / marginals[t].sum())  # Their sum drifts.

    return WindowResult(marginals, jnp.log(forward.totals), get_state, forward.has_underflow)


def smooth_window(chain: Chain) -> WindowResult:
    """The query for the marginals, and the log partition."""
    return sum_window(chain, with_marginals=True)


def decode_window(chain: Chain) -> WindowResult:
    """The query for the best path and its score."""
    prefixes = _paths.compute_best_prefixes(chain)
    labels = _paths.trace_back(chain, prefixes)

    def get_state(t: Array) -> Array:
        return jnp.append(_normalize_message(prefixes[t]), labels[t].astype(prefixes.dtype))

    return WindowResult(labels, _paths.compute_step_scores(chain, labels), get_state, False)


@mark_heavy
def _run_window(
    model: Any, rows: Array, is_first: Array, bounds: Int[Array, "2"], *, build: Any, query: Any
) -> tuple[Tensor, Array, Array]:
    """The values, the scalar of the positions within `bounds`, and the states at the seams."""
    chain = build(model, rows, is_first)
    result = query(chain)
    is_owned = (chain.steps >= bounds[0]) & (chain.steps < bounds[1])
    total = jnp.sum(jnp.where(is_owned, result.terms + chain.offset, 0))
    states = jnp.stack([result.get_state(bound - 1) for bound in bounds])
    return result.values, jnp.where(result.is_inexact, jnp.nan, total), states


def run_in_windows(
    query: Callable[[Chain], WindowResult],
    build: Callable[[Any, Array, Array], Chain],
    model: Any,
    rows: Float[np.ndarray, "time size"],
) -> tuple[np.ndarray | None, np.ndarray] | None:
    """The values and the scalar of `query`, or None unless they are verified and finite.

    Args:
        query: `sum_window`, `smooth_window` or `decode_window`.
        build: From `model`, a window of `rows` and whether it is the first, to that window's chain.
        model: Any pytree of arrays.
        rows: The data of at least `MIN_WINDOWED_LENGTH` positions.
    """
    length = len(rows)
    count = count_cores() * -(-length // (count_cores() * _MAX_WIDTH))
    count = max(2, min(count, length // _MIN_WIDTH))
    width = round_up_finely(-(-length // count) + 2 * _OVERLAP)
    starts = np.arange(count) * (length - width) // (count - 1)
    edges = np.concatenate([[0], starts[1:] + _OVERLAP, [length]])
    bounds = np.stack([edges[:-1], edges[1:]], 1) - starts[:, None]
    values, totals, states = map_series(_run_window, build=build, query=query)(
        model=(model, None),
        y=(np.stack([rows[start : start + width] for start in starts]), 2),
        is_first=(starts == 0, 0),
        bounds=(bounds.astype(np.uint32), 1),
    )
    if is_traced(totals):  # `build` closes over a traced value.
        return None
    earlier, later = states[:-1, 1], states[1:, 0]
    tolerance = _SEAM_TOLERANCE * np.finfo(totals.dtype).eps * (1 + np.abs(later))
    if not (np.isfinite(totals).all() and (np.abs(earlier - later) <= tolerance).all()):
        return None
    if values is None:
        return None, totals.sum()
    owned = [window[first:end] for window, (first, end) in zip(values, bounds, strict=True)]
    return np.concatenate(owned), totals.sum()
