"""Maximising the likelihood of one standardised series.

Each start takes a few EM updates. EM has no closed form for a chain that starts from its stationary
distribution, so a quasi-Newton search of the exact likelihood finishes it. That runs in
coordinates that EM's complete-data information whitens, and so needs few evaluations.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, safe_divide
from jts._core.ldl import factorize_ldl
from jts._core.results import take_best
from jts.chain.engine import TRANSITION_COUNTS, compute_log_partition, summarize_posterior
from jts.hmm._emissions import normalize_counts
from jts.hmm._switching.likelihood import (
    Design,
    Parameters,
    build_switching_chain,
    compute_initial,
    compute_residual_weights,
    compute_residuals,
)
from jts.optimize import Minimum, engine

_EM_STEPS = 8
# Added to the information about each coordinate, so that an unused state takes bounded steps.
_DAMPING = 1e-2
# A probability is the square of a coordinate, so a search cannot leave a start at 0.
_MIN_START_PROBABILITY = 1e-3
# A state is spurious if it has fewer than this many steps for each parameter, and less than this
# fraction of the average variance.
_MIN_STEPS_PER_PARAMETER, _MIN_VARIANCE_RATIO = 3, 0.05


class Problem(NamedTuple):
    """The data and the restrictions.

    Attributes:
        fixed: The values of the parameters at which `fixed_mask` is true.
        is_shared: Whether each column of the table is equal in all states.
    """

    design: Design
    fixed: Parameters
    fixed_mask: Parameters
    is_shared: Bool[Tensor, "columns"]
    min_variance: Float[Array, ""]

    def restrict(self, counts: Array, coefficients: Array, variance: Array) -> Parameters:
        """The valid parameters for these transition counts and this table."""
        table = jnp.concatenate([coefficients, variance[:, None]], 1)
        table = jnp.where(self.is_shared, table[0], table)
        table = jnp.where(self.fixed_mask.table, self.fixed.table, table)
        transition = normalize_counts(counts, self.fixed.transition, self.fixed_mask.transition)
        return dataclasses.replace(self.fixed, transition=transition, table=table)

    def count_steps(self) -> Float[Array, ""]:
        return jnp.maximum(self.design.is_counted.sum(dtype=self.min_variance.dtype), 1)


class _Candidate(NamedTuple):
    """The result of an EM update.

    Attributes:
        step_counts: The expected number of counted steps in each state.
        root: A square root of the inverse complete-data information about the coefficients.
    """

    params: Parameters
    step_counts: Float[Array, "states"]
    root: Float[Array, "coefficients coefficients"]


def _update_parameters(problem: Problem, params: Parameters) -> _Candidate:
    """One EM update. Its coefficients take a Gauss-Newton step, exact in the intercept form."""
    design, count, eps = problem.design, len(params.table), jnp.finfo(params.table.dtype).eps
    marginals, pairs = summarize_posterior(
        lambda: build_switching_chain(params, design, constrained=False),
        TRANSITION_COUNTS,
        lambda _, posterior: (posterior.marginals, posterior.transition_counts),
    )
    weights, residuals = marginals.T * design.is_counted, compute_residuals(params, design)
    weighted = weights[:, None] * design.variables
    grams = jnp.sum(weighted[:, :, None] * design.variables, -1)
    products = jnp.sum(weighted * residuals[:, None], -1)

    def compute_weights(coefficients: Array) -> Array:
        moved = problem.restrict(
            params.transition, coefficients.reshape(count, -1), params.variance
        )
        return compute_residual_weights(moved)

    coefficients = params.table[:, :-1].ravel()
    jacobian = jax.jacfwd(compute_weights)(coefficients)
    scaled = jacobian / params.repeat_states(params.variance)[:, None, None]
    mapped = jnp.sum(grams[..., None] * jacobian[:, None], 2)
    information = jnp.sum(scaled[..., None] * mapped[:, :, None], (0, 1))
    information += jnp.diag(_DAMPING + 100 * eps * jnp.diag(information))
    factors = factorize_ldl(information)
    updated = coefficients - factors.solve(jnp.sum(scaled * products[..., None], (0, 1)))

    change = compute_weights(updated) - compute_weights(coefficients)
    before = jnp.sum(weights * residuals**2, 1)
    after = before + jnp.sum(change * (2 * products + jnp.sum(grams * change[:, None], 2)), 1)
    squares, step_counts = (
        part.reshape(count, -1).sum(1)
        for part in (jnp.maximum(after, eps * before), weights.sum(1))
    )
    squares, step_counts = (
        jnp.where(problem.is_shared[-1], part.sum(), part) for part in (squares, step_counts)
    )
    variance = jnp.maximum(safe_divide(squares, step_counts), 2 * problem.min_variance)
    variance = jnp.where(step_counts > 0, variance, params.variance)
    counts = pairs.reshape(count, params.histories_per_state, count, -1).sum((1, 3)) + eps
    result = problem.restrict(counts, updated.reshape(count, -1), variance)
    root = factors.inverse_lower.T * jax.lax.rsqrt(factors.pivots)
    return _Candidate(result, weights.sum(1).reshape(count, -1).sum(1), root)


def _run_em(problem: Problem, start: Parameters) -> _Candidate:
    size = start.table[:, :-1].size
    zeros = jnp.zeros((size, size), start.table.dtype)
    first = _Candidate(start, jnp.zeros_like(start.variance), zeros)
    return jax.lax.fori_loop(
        0, _EM_STEPS, lambda _, last: _update_parameters(problem, last.params), first
    )


def _move_parameters(point: Array, origin: _Candidate, problem: Problem) -> Parameters:
    """The parameters at `point`, in whose coordinates the mean information is about 1."""
    params, count = origin.params, len(origin.step_counts)
    point *= jnp.sqrt(problem.count_steps())
    roots, logs, shifts = jnp.split(point, [count**2, count**2 + count])
    step_counts = origin.step_counts + 1
    start = jnp.sqrt(jnp.maximum(params.transition, _MIN_START_PROBABILITY))
    counts = (start + roots.reshape(count, count) / jnp.sqrt(4 * step_counts)[:, None]) ** 2
    coefficients = params.table[:, :-1] + jnp.sum(origin.root * shifts, 1).reshape(count, -1)
    step_counts = jnp.where(problem.is_shared[-1], step_counts.sum(), step_counts)
    excess = (params.variance - problem.min_variance) * jnp.exp(logs * jnp.sqrt(2 / step_counts))
    return problem.restrict(counts, coefficients, problem.min_variance + excess)


def _compute_objective(point: Array, origin: _Candidate, problem: Problem) -> tuple[Array, Any]:
    params = _move_parameters(point, origin, problem)
    chain = build_switching_chain(params, problem.design, constrained=False)
    return -compute_log_partition(chain) / problem.count_steps(), params


def has_collapsed(problem: Problem, params: Parameters) -> Bool[Array, ""]:
    """Whether a state fits its steps exactly, so that the likelihood has no bound."""
    return jnp.any((params.variance <= 4 * problem.min_variance) & ~problem.fixed_mask.table[:, -1])


def _is_spurious(problem: Problem, params: Parameters) -> Bool[Array, ""]:
    """Whether a state owes its small variance to fitting a few steps closely."""
    shares = compute_initial(dataclasses.replace(params, initial=None))
    is_rare = shares * problem.count_steps() < _MIN_STEPS_PER_PARAMETER * (~problem.is_shared).sum()
    is_narrow = params.variance < _MIN_VARIANCE_RATIO * jnp.sum(shares * params.variance)
    return jnp.any(is_rare & is_narrow)


def maximize_likelihood(
    problem: Problem, starts: Parameters, optimizer: optax.GradientTransformation, max_steps: Array
) -> Minimum:
    """The best parameters and their mean negative log-likelihood, differentiable in `problem`."""
    constant, starts = jax.lax.stop_gradient((problem, starts))
    zeros = jnp.zeros(starts.transition[0].size + starts.table[0].size, starts.table.dtype)

    def search(start: Parameters) -> tuple[Minimum, _Candidate, Array]:
        origin = _run_em(constant, start)
        minimum, _ = engine.run_search(
            lambda *inputs: _compute_objective(*inputs)[0],
            *(zeros, origin, constant),
            optimizer=optimizer,
            max_steps=max_steps,
        )
        is_spurious = _is_spurious(constant, _move_parameters(minimum.params, origin, constant))
        return minimum, origin, jnp.where(is_spurious, jnp.inf, minimum.value)

    minima, origins, scores = jax.lax.map(search, starts)
    minimum, origin = take_best((minima, origins), scores, minima.value)
    minimum = engine.differentiate_minimum(_compute_objective, minimum, origin, problem)
    params = _move_parameters(minimum.params, origin, problem)
    return minimum._replace(params=params, steps=minima.steps.sum(dtype=jnp.int32))
