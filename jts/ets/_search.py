"""The search over forms and starting points, as one loop in which both are data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor
from jts._core.results import compute_information_criterion
from jts._core.status import Status
from jts.ets._form import find_neighbors
from jts.ets._objective import compute_derivatives, compute_loss
from jts.ets._problem import BOUNDED_COUNT, Constraints, Problem, join_point
from jts.ets._recursion import Parameters, standardize_parameters
from jts.ets._series import Series
from jts.ets._starts import choose_states, regress_first_cycles
from jts.optimize import Minimum, engine

# The likelihood has several maxima, so each round starts every form from other fractions of the
# ranges of alpha, beta, gamma and phi. It skips a form that trails the best by more than the last
# column, in log-likelihood. That margin is for 30 observations, and falls with the square of their
# number, since long series seldom have a second maximum. All were chosen on M1 and Tourism data.
_ROUNDS = np.array(
    [
        [0.0, 0.0, 0.0, 0.0, 0.0],  # The caller's `start`.
        [0.3, 0.1, 0.1, 0.9, np.inf],
        [0.0, 0.0, 0.0, 0.9, 20.0],
        [0.9, 0.5, 0.1, 0.5, 20.0],
        [0.1, 0.0, 0.5, 1.0, 3.0],
        [1.0, 0.0, 0.0, 1.0, -np.inf],  # Flat states, for a form with no feasible start so far.
        [0.0, 0.0, 0.0, 0.0, 0.0],  # The best point, to be refined.
    ]
)
_MARGIN_LENGTH = 30
_WARM_ROUND, _FLAT_ROUND, _FINAL_ROUND = 0, len(_ROUNDS) - 2, len(_ROUNDS) - 1
# Before the final round, a search stops at a predicted gain below the tolerance, or below this
# share of what it needs to become the best.
_COARSE_TOLERANCE = 1e-3
_SHARE_OF_GAP = 0.03


class Request(NamedTuple):
    """What to fit to one series. Parameters are in the units of the data.

    Attributes:
        is_candidate: A flag for each of `FORMS`.
        is_compared: Whether a form needs enough observations for a finite criterion.
        start: A starting point for the form `start_index`, which is -1 if there is none.
    """

    is_candidate: Bool[Tensor, "forms"]
    is_compared: Bool[Tensor, ""]
    constraints: Constraints
    start: Parameters
    start_index: Int[Tensor, ""]
    max_steps: Int[Tensor, ""]


class Options(NamedTuple):
    """The static options of a fit."""

    allows_growth: bool
    criterion: str = "aicc"
    optimizer: optax.GradientTransformation | None = None


class Choice(NamedTuple):
    """The best form so far. Its score is half its information criterion, less a constant."""

    form_index: Int[Array, ""]
    score: Float[Array, ""]
    minimum: Minimum


def _can_fit(problem: Problem, index: Array, request: Request) -> Bool[Array, ""]:
    series, min_spare_count = problem.series, jnp.where(request.is_compared, 2, -1)
    return (
        request.is_candidate[index]
        & series.is_valid
        & (series.is_positive | ~problem.form.needs_positive_data)
        & (series.nobs >= jnp.maximum(problem.count_parameters() + min_spare_count, 1))
    )


def restrict_to_neighbors(series: Series, request: Request, options: Options) -> Request:
    """With a start that suits the series, compare only its form and those one change away."""
    index = request.start_index
    problem = Problem.from_index(series, index, request.constraints, options.allows_growth)
    is_restricted = (index >= 0) & _can_fit(problem, index, request)
    return request._replace(
        is_candidate=request.is_candidate & (find_neighbors(index) | ~is_restricted),
        start_index=jnp.where(is_restricted, index, -1),
    )


def search_forms(
    indices: range, options: Options, series: Series, request: Request, bound: Array
) -> Choice:
    """The best candidate among `indices`. It is refined only if its score is below `bound`."""
    regressions, dtype = regress_first_cycles(series), series.scale.dtype
    rounds = _ROUNDS.astype(dtype)
    rounds[:, 1] *= min(1, 8 / series.period) ** 2  # A long season admits only a small beta.
    coef = None if series.steps.x is None else jnp.zeros(series.steps.x.shape[-1], dtype)

    def build_problem(index: Array) -> Problem:
        return Problem.from_index(series, index, request.constraints, options.allows_growth)

    def compute_penalty(index: Array) -> Array:
        """Half of the criterion's penalty, or infinity for a form that cannot be fitted."""
        problem = build_problem(index)
        count, zero = problem.count_parameters(), jnp.zeros((), dtype)
        penalty = compute_information_criterion(options.criterion, zero, count, series.nobs) / 2
        is_usable = _can_fit(problem, index, request)
        return jnp.where(is_usable, jnp.where(request.is_compared, penalty, 0), jnp.inf)

    def run_job(round_index: Array, index: Array, penalty: Array, best: Choice) -> Choice:
        problem, is_final = build_problem(index), round_index == _FINAL_ROUND
        states = choose_states(regressions, problem.form, series, round_index == _FLAT_ROUND)
        point = join_point(jnp.asarray(rounds)[round_index, :BOUNDED_COUNT], states, coef)
        start = standardize_parameters(request.start, problem.form, series)
        point = jnp.where(round_index == _WARM_ROUND, problem.build_point(start), point)
        point = jnp.where(is_final, best.minimum.params, point)
        target = jnp.minimum(best.score, bound) - penalty
        minimum = _minimize_loss(
            problem, point, target, is_final, request.max_steps, options.optimizer
        )
        return Choice(index, minimum.value + penalty, minimum)

    def advance(job: Array, carry: Any) -> Any:
        best, scores, steps = carry
        round_index, position = jax.lax.div(job, size), jax.lax.rem(job, size)
        index, score, penalty = position + indices.start, scores[position], penalties[position]
        margin = jnp.asarray(rounds)[round_index, -1] * (_MARGIN_LENGTH / series.nobs) ** 2
        is_close = score <= jnp.minimum(best.score, bound) + margin
        # With a start, each form is searched once, from its first feasible point.
        is_due = jnp.isinf(score) | (is_close & (request.start_index < 0))
        is_due &= (round_index != _WARM_ROUND) | (index == request.start_index)
        is_final = round_index == _FINAL_ROUND
        is_due = jnp.where(is_final, (index == best.form_index) & (best.score < bound), is_due)

        def run() -> Any:
            result = run_job(round_index, index, penalty, best)
            return (
                optax.tree.where((result.score < best.score) | is_final, result, best),
                jnp.where(positions == position, jnp.minimum(score, result.score), scores),
                steps + result.minimum.steps,
            )

        return jax.lax.cond(is_due & jnp.isfinite(penalty), run, lambda: carry)

    size, positions = np.int32(len(indices)), np.arange(len(indices), dtype=np.int32)
    penalties = jax.lax.map(compute_penalty, positions + indices.start)
    infinity, zero = jnp.array(jnp.inf, dtype), jnp.int32(0)
    point = join_point(jnp.zeros(BOUNDED_COUNT, dtype), regressions.linear, coef)
    status = jnp.where(jnp.isfinite(penalties).any(), Status.INVALID, Status.TOO_SHORT)
    best = Choice(zero - 1, infinity, Minimum(point, infinity, status.astype(jnp.int32), zero))
    carry = best, jnp.full(size, infinity), zero
    best, _, steps = jax.lax.fori_loop(zero, size * len(rounds), advance, carry)
    return best._replace(minimum=best.minimum._replace(steps=steps))


def _minimize_loss(
    problem: Problem, point: Array, target: Array, is_final: Array, max_steps: Array, optimizer: Any
) -> Minimum:
    """One search. It may stop early if its loss cannot reach `target`."""
    if optimizer is not None:
        return _minimize_without_bounds(problem, point, is_final, max_steps, optimizer)
    fine_tolerance = problem.series.nobs * float(jnp.finfo(point.dtype).eps) ** 0.8

    def compute_tolerance(loss: Array) -> Array:
        coarse = jnp.maximum(_COARSE_TOLERANCE, _SHARE_OF_GAP * (loss - target))
        return jnp.where(is_final, fine_tolerance, coarse)

    def differentiate(point: Array) -> tuple[Array, Array, dict[str, Any]]:
        loss, gradient, curvature = compute_derivatives(point, problem)
        return loss, gradient, {"curvature": curvature, "tolerance": compute_tolerance}

    return engine.run_search(
        lambda point: compute_loss(point, problem),
        point,
        optimizer=engine.bounded_gauss_newton(BOUNDED_COUNT),
        max_steps=max_steps,
        derivatives=differentiate,
    )[0]


def _minimize_without_bounds(
    problem: Problem, point: Array, is_final: Array, max_steps: Array, optimizer: Any
) -> Minimum:
    """For a caller's optimiser: each bounded fraction is the squared sine of a free angle."""
    is_bounded = np.arange(len(point)) < BOUNDED_COUNT

    def to_fractions(free: Array) -> Array:
        return jnp.where(is_bounded, jnp.sin(free) ** 2, free)

    inset = jnp.where(is_final, 0, 0.01)  # The gradient in the angle is zero on a bound.
    free = jnp.where(is_bounded, jnp.arcsin(jnp.clip(point, inset, 1 - inset) ** 0.5), point)
    minimum, _ = engine.run_search(
        lambda free: compute_loss(to_fractions(free), problem) / problem.series.nobs,
        free,
        optimizer=optimizer,
        max_steps=max_steps,
    )
    value = minimum.value * problem.series.nobs
    return minimum._replace(params=to_fractions(minimum.params), value=value)
