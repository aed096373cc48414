"""The search over orders for one series. Orders are data, so one compilation serves them all."""

import itertools
import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jts import optimize
from jts._core.arrays import Tensor
from jts._core.results import compute_information_criterion
from jts._core.status import Code, Status
from jts.sarima import _estimate
from jts.sarima._candidate import (
    SearchOptions,
    constrain_constant,
    find_active_terms,
    fit_candidate,
    has_near_unit_root,
)
from jts.sarima._estimate import Problem

_MAX_STEPWISE_CANDIDATES = 94
# On short series, larger models win on AICc more often than they forecast well.
_MIN_OBSERVATIONS_PER_TERM = 10
# A root near the unit circle can be real, as in a series that alternates. Such a candidate wins if
# it halves the standard deviation of the errors, or does as well as that would on 20 observations.
_ROOT_PENALTY, _MIN_PENALIZED_NOBS = math.log(4), 20

# Rows are (p, q, P, Q, constant), in the order of Hyndman & Khandakar (2008).
_INITIAL_ORDERS = np.array(
    [[0, 0, 0, 0, 1], [0, 0, 0, 0, 0], [1, 0, 1, 0, 1], [0, 1, 0, 1, 1], [2, 2, 1, 1, 1]], np.int32
)
_PAIRS = [(-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)]
_MOVES = np.array(
    [(0, 0, *pair, 0) for pair in _PAIRS]
    + [(*pair, 0, 0, 0) for pair in _PAIRS]
    + [(0, 0, 0, 0, -1), (0, 0, 0, 0, 1)],
    np.int32,
)


class Verdict(Code):
    """Whether a candidate was scored, or why it was excluded."""

    SCORED = 0
    NEAR_UNIT_ROOT = 1
    TOO_MANY_PARAMETERS = 2
    FAILED = 3
    NOT_TRIED = 4


class Candidates(eqx.Module):
    """The models that were tried, in order. Rows past the last have `Verdict.NOT_TRIED`.

    Printing those of one series gives a table, best first.

    Attributes:
        orders: p, q, P, Q, and 1 if there is a constant.
        scores: The information criterion.
        verdicts: A `Verdict` code.
    """

    orders: Int[Tensor, "*batch candidates 5"]
    scores: Float[Tensor, "*batch candidates"]
    verdicts: Int[Tensor, "*batch candidates"]

    def __str__(self) -> str:
        if self.scores.ndim > 1:
            return repr(self)
        orders, scores, verdicts = map(np.asarray, (self.orders, self.scores, self.verdicts))
        lines = [" p  q  P  Q  constant       score"]
        for i in np.lexsort((scores, verdicts))[: np.sum(verdicts != Verdict.NOT_TRIED)]:
            reason = Verdict(verdicts[i]).name.lower().replace("_", " ") if verdicts[i] else ""
            lags = " ".join(f"{order:2d}" for order in orders[i, :4])
            lines.append(f"{lags}  {'yes' if orders[i, 4] else 'no':8}{scores[i]:12.3f}  {reason}")
        return "\n".join(line.rstrip() for line in lines)


class SearchResult(NamedTuple):
    """The best candidate, and the table of all that were tried."""

    orders: Int[Array, "5"]
    minimum: optimize.Minimum
    candidates: Candidates


class _SearchState(NamedTuple):
    tried_count: Int[Array, ""]
    best: Int[Array, ""]
    proposal: Int[Array, "5"]
    has_proposal: Bool[Array, ""]
    steps: Int[Array, ""]
    candidates: Candidates
    points: Float[Array, "candidates n"]
    statuses: Int[Array, "candidates"]


def search_orders(
    problem: Problem,
    lowest: Int[Array, "5"],
    highest: Int[Array, "5"],
    absent_coef: Float[Array, ""],
    start_orders: Int[Array, "5"],
    start_point: Float[Array, "n"],
    optimizer: optax.GradientTransformation,
    options: SearchOptions,
) -> SearchResult:
    """Fit candidates between the bounds, each from its nearest fitted neighbour.

    If `start_orders` are between the bounds they come first, and a sound fit of them is the last.
    """
    is_warm = ((start_orders >= lowest) & (start_orders <= highest)).all()
    widths, dtype, nobs = options.highest, problem.scales.dtype, problem.count_observations()
    ranges = [range(low, high + 1) for low, high in zip(options.lowest, widths, strict=True)]
    grid = np.array(list(itertools.product(*ranges, (1, 0))), np.int32)
    capacity = len(grid) if options.exhaustive else min(len(grid), _MAX_STEPWISE_CANDIDATES)
    radices = np.cumprod([1, *(np.array(widths) + 1)], dtype=np.int32)
    first, min_terms = jnp.clip(_INITIAL_ORDERS, lowest, highest), jnp.maximum(lowest[:4].sum(), 1)

    def propose_candidate(candidates: Candidates, best: Array) -> tuple[Array, Array]:
        queue = (
            grid
            if options.exhaustive
            else jnp.concatenate([first, candidates.orders[best] + _MOVES])
        )
        keys, tried_keys = jnp.sum(queue * radices, 1), jnp.sum(candidates.orders * radices, 1)
        is_untried = ((queue >= lowest) & (queue <= highest)).all(1) & (
            keys[:, None] != tried_keys
        ).all(1)
        return jnp.asarray(queue)[jnp.argmax(is_untried)], jnp.any(is_untried)

    def rank_candidate(verdict: Array, score: Array) -> tuple[Array, Array]:
        is_near = verdict == Verdict.NEAR_UNIT_ROOT
        penalty = _ROOT_PENALTY * jnp.maximum(nobs, _MIN_PENALIZED_NOBS).astype(dtype)
        return jnp.where(is_near, Verdict.SCORED, verdict), score + jnp.where(is_near, penalty, 0)

    def try_candidate(state: _SearchState) -> _SearchState:
        orders, table, row = state.proposal, state.candidates, state.tried_count
        active = find_active_terms(orders, widths)
        constrained = constrain_constant(problem, orders[4], absent_coef)
        num_params = orders[:4].sum() + constrained.estimated.sum() + 1
        distance = jnp.abs(table.orders - orders).sum(1) - (jnp.arange(capacity) == state.best) / 2
        nearest = jnp.argmin(jnp.where(table.verdicts == Verdict.SCORED, distance, jnp.inf))
        start = jnp.where(active, state.points[nearest], 0)
        is_identifiable = nobs > num_params + (options.criterion == "aicc")
        if not options.exhaustive:
            is_identifiable &= orders[:4].sum() <= jnp.maximum(
                nobs // _MIN_OBSERVATIONS_PER_TERM, min_terms
            )
        max_steps = jnp.where(is_identifiable, options.max_steps, 0)
        minimum = fit_candidate(start, orders, constrained, max_steps, optimizer, options)

        loglik = problem.to_loglik(minimum.value)
        score = compute_information_criterion(options.criterion, loglik, num_params, nobs)
        terms = _estimate.to_terms(minimum.params, widths)
        verdict = jnp.where(
            has_near_unit_root(terms, options.period), Verdict.NEAR_UNIT_ROOT, Verdict.SCORED
        )
        verdict = jnp.where(jnp.isfinite(score), verdict, Verdict.FAILED)
        verdict = jnp.where(is_identifiable, verdict, Verdict.TOO_MANY_PARAMETERS).astype(jnp.int32)
        rank, total = rank_candidate(verdict, score)
        best_rank, best_total = rank_candidate(table.verdicts[state.best], table.scores[state.best])
        is_better = (rank < best_rank) | ((rank == best_rank) & (total < best_total))

        best = jnp.where(is_better, row, state.best)
        table, points, statuses = jax.tree.map(
            lambda rows, new: jax.lax.dynamic_update_index_in_dim(rows, new, row, 0),
            (table, state.points, state.statuses),
            (Candidates(orders, score, verdict), minimum.params, minimum.status),
        )
        proposal, has_proposal = propose_candidate(table, best)
        is_sound = (verdict == Verdict.SCORED) & (minimum.status == Status.OK)
        has_proposal &= ~(is_warm & (row == 0) & is_sound)
        return _SearchState(
            row + 1,
            best,
            proposal,
            has_proposal,
            state.steps + minimum.steps,
            table,
            points,
            statuses,
        )

    zero, codes = jnp.int32(0), jnp.full(capacity, Verdict.NOT_TRIED, jnp.int32)
    table = Candidates(
        jnp.full((capacity, 5), -1, jnp.int32), jnp.full(capacity, jnp.nan, dtype), codes
    )
    points = jnp.broadcast_to(jnp.where(is_warm, start_point, 0), (capacity, sum(widths)))
    proposal = jnp.where(is_warm, start_orders, first[0])
    start = _SearchState(zero, zero, proposal, jnp.array(True), zero, table, points, codes)
    end = jax.lax.while_loop(
        lambda state: state.has_proposal & (state.tried_count < capacity), try_candidate, start
    )
    best, table = end.best, end.candidates
    # The steps are those of the whole search. Nothing reads the value.
    minimum = optimize.Minimum(
        end.points[best], jnp.zeros((), dtype), end.statuses[best], end.steps
    )
    return SearchResult(table.orders[best], minimum, table)
