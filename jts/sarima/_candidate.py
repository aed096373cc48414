"""Fitting one candidate of the order search. Its orders are data, and its terms are padded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jts import optimize
from jts._core.execution import compile_separately
from jts._core.polynomials import step_down
from jts._core.status import Status
from jts.optimize import engine
from jts.sarima import _estimate
from jts.sarima._estimate import Problem, Widths

_MIN_ROOT_MODULUS = 1.01
# A seasonal factor's roots in B crowd towards the circle as the period grows. Past this period the
# rule above would reject moderate coefficients, so it tightens no further.
_MAX_ROOT_PERIOD = 24


class SearchOptions(NamedTuple):
    """The static options of a search.

    Attributes:
        lowest: The lower bounds on p, q, P and Q.
        highest: The upper bounds, which are also the padded widths of the terms.
        max_seasons: The highest P or Q that can occur at the length of the data.
    """

    lowest: Widths
    highest: Widths
    max_seasons: int
    period: int
    criterion: str
    exhaustive: bool
    optimizer: optax.GradientTransformation | None
    max_steps: int


def constrain_constant(problem: Problem, constant: Array, absent_coef: Array) -> Problem:
    """Hold the constant's coefficient at `absent_coef` unless `constant` is set."""
    is_constant = jnp.arange(problem.estimated.size) == 0
    return problem.fix_coefficients(is_constant & problem.estimated & (constant == 0), absent_coef)


def find_active_terms(orders: Int[Array, "5"], widths: Widths) -> Bool[Array, "n"]:
    """Which of the padded coefficients a candidate uses."""
    return jnp.concatenate([np.arange(width) < orders[i] for i, width in enumerate(widths)])


def truncate_seasons(terms: list[Array], seasons: int) -> list[Array]:
    """Drop the padding past this seasonal order, which shortens the state of the filter."""
    return [*terms[:2], *(term[:seasons] for term in terms[2:])]


def _build_terms(free: Array, orders: Array, widths: Widths) -> list[Array]:
    return _estimate.to_terms(jnp.where(find_active_terms(orders, widths), free, 0), widths)


def fit_candidate(
    start: Array,
    orders: Array,
    problem: Problem,
    max_steps: Array,
    optimizer: optax.GradientTransformation,
    options: SearchOptions,
) -> optimize.Minimum:
    """Minimise the loss of the model with these `orders`."""
    min_seasons = max(options.lowest[2:])

    def build_branch(seasons: int) -> Callable[..., optimize.Minimum]:
        def compute_loss(free: Array, orders: Array, problem: Problem) -> Array:
            terms = truncate_seasons(_build_terms(free, orders, options.highest), seasons)
            return _estimate.compute_loss(terms, problem, options.period)

        def minimize_loss(start: Array, max_steps: Array, *data: Any) -> optimize.Minimum:
            if start.size:
                return engine.run_search(
                    compute_loss, start, *data, optimizer=optimizer, max_steps=max_steps
                )[0]
            value = jnp.where(max_steps > 0, compute_loss(start, *data), jnp.inf)
            return optimize.Minimum(start, value, jnp.int32(Status.OK), jnp.int32(1))

        return compile_separately(minimize_loss)

    # The seasonal order sets the length of the state, so each order gets its own branch.
    branches = [build_branch(seasons) for seasons in range(min_seasons, options.max_seasons + 1)]
    index = orders[2:4].max() - min_seasons
    return jax.lax.switch(index, branches, start, max_steps, orders, problem)


def differentiate_candidate(
    minimum: optimize.Minimum, orders: Array, problem: Problem, options: SearchOptions
) -> Float[Array, "n"]:
    """The coordinates of `minimum`, with their derivative. `problem` has its constant."""

    def compute_objective(
        free: Array, orders: Array, problem: Problem
    ) -> tuple[Array, list[Array]]:
        terms = _build_terms(free, orders, options.highest)
        truncated = truncate_seasons(terms, options.max_seasons)
        return _estimate.compute_loss(truncated, problem, options.period), terms

    pinned = _estimate.find_folds(minimum.params, options.highest)
    return engine.differentiate_minimum(
        compute_objective, minimum, orders, problem, pinned=pinned
    ).params


def has_near_unit_root(terms: list[Array], period: int) -> Bool[Array, ""]:
    """Shrink the roots by the smallest modulus allowed, and see if one falls inside the circle."""
    seasonal = _MIN_ROOT_MODULUS ** min(period, _MAX_ROOT_PERIOD)
    moduli = (_MIN_ROOT_MODULUS, _MIN_ROOT_MODULUS, seasonal, seasonal)
    partials = [
        step_down(term * (sign * modulus ** np.arange(1, term.size + 1)).astype(term.dtype))
        for term, sign, modulus in zip(terms, (1, -1, 1, -1), moduli, strict=True)
    ]
    return ~(jnp.abs(jnp.concatenate(partials)) < 1).all()
