"""The fit of one series: searches from several starts, the status, and the derivative."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from jts._core.arrays import Tensor, flatten
from jts._core.results import Fit, take_best
from jts._core.status import Status, classify_status
from jts.optimize._implicit import differentiate_minimum
from jts.optimize._minimize import Minimum, run_search
from jts.optimize._orthant import OrthantState
from jts.optimize._quasi_newton import bfgs, lbfgs
from jts.optimize._sweep import MAX_DENSE_SIZE

_COARSE_TOLERANCE_FACTOR = 100


def fit_model(
    loss: Callable[[Any], Float[Array, ""]],
    build: Callable[[PyTree], Any],
    starts: PyTree,
    *,
    nobs: Tensor,
    num_params: Tensor,
    is_invalid: Tensor = False,
    is_constant: Tensor = False,
    is_collinear: Tensor = False,
    to_loglik: Callable[[Array], Array] | None = jnp.negative,
    max_steps: Tensor,
    **search_options: Any,
) -> Fit:
    """Fit a model to one series, inside a kernel that `guard_derivatives` decorates.

    A series that is invalid, too short or constant is not searched. The first two get NaN free
    coordinates, and a constant one keeps its first start and has a log-likelihood of +inf.

    Args:
        loss: From a model to the number to minimise. It and `build` may close over traced values.
        build: From free coordinates to a model, or to any pytree of its parameters.
        starts: Free coordinates, with a first axis that counts the starts.
        nobs: How many observations the loss counts.
        num_params: How many parameters are estimated, including any that are concentrated out.
        is_invalid: With `is_constant` and `is_collinear`, as in `classify_status`.
        to_loglik: From the loss to the log-likelihood, or `None` if the loss is not one.
        max_steps: The most evaluations from one start.
        search_options: Passed to `find_minimum`, such as `optimizer`.
    """
    nobs, num_params = (jnp.asarray(count, jnp.int32) for count in (nobs, num_params))
    checks = {"nobs": nobs, "min_nobs": num_params, "is_constant": is_constant}
    data_status = classify_status(is_invalid=is_invalid, **checks)
    max_steps = jnp.where(data_status == Status.OK, max_steps, 0)
    minimum = find_minimum(loss, build, starts, max_steps=max_steps, **search_options)
    status = classify_status(
        minimum.status, is_invalid=is_invalid, is_collinear=is_collinear, **checks
    )
    has_failed = (status == Status.INVALID) | (status == Status.TOO_SHORT)
    model = build(jax.tree.map(lambda x: jnp.where(has_failed, jnp.nan, x), minimum.params))
    if to_loglik is None:
        value = jnp.where(status == Status.CONSTANT, 0, minimum.value)
        objective, loglik = jnp.where(has_failed, jnp.nan, value), None
    else:
        value = jnp.where(status == Status.CONSTANT, jnp.inf, to_loglik(minimum.value))
        loglik = jnp.where(has_failed, jnp.nan, value)
        objective = -loglik
    return Fit(model, objective, status, minimum.steps, loglik, nobs, num_params)


def find_minimum(
    loss: Callable[[Any], Float[Array, ""]],
    build: Callable[[PyTree], Any],
    starts: PyTree,
    *,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: Tensor,
    scores: Float[Array, "starts"] | None = None,
    search_count: int | None = None,
    resume: bool = False,
    polish: bool = False,
    find_pinned: Callable[[PyTree], PyTree] | None = None,
) -> Minimum:
    """The lowest minimum of `loss(build(free))`, differentiable in all that they close over.

    Args:
        loss: With `build`, `starts` and `max_steps`, as in `fit_model`.
        optimizer: The default is `bfgs`, or `lbfgs` for many parameters.
        scores: Starts are searched from the lowest score up. The default is their loss.
        search_count: How many starts to search from. The default is all.
        resume: If the best search did not converge, run one more from where it ended.
        polish: Compare the starts at a looser tolerance, and always run one more search from the
            best. That discards a Hessian estimate which has collapsed in a curved valley.
        find_pinned: From the best coordinates to flags for those on a boundary that `build` does
            not flatten, such as a fold. Their derivative is zero.
    """
    starts = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, starts))
    first = jax.tree.map(lambda x: x[0], starts)
    size, start_count = optax.tree.size(first), len(jax.tree.leaves(starts)[0])
    if size == 0:
        value = loss(build(first))
        status = jnp.where(jnp.isfinite(value), Status.OK, Status.INVALID).astype(jnp.int32)
        return Minimum(first, value, status, jnp.int32(0))
    objective, data = _convert_closure(lambda free: (loss(model := build(free)), model), first)
    if optimizer is None:
        optimizer = bfgs() if size <= MAX_DENSE_SIZE else lbfgs()
    elif isinstance(jax.eval_shape(optimizer.init, first), OrthantState):
        find_pinned = _find_zeros

    def search(start: PyTree, max_steps: Tensor, is_last: Tensor = True) -> Minimum:
        options: Any = {"optimizer": optimizer, "max_steps": max_steps}
        if polish:
            options["tolerance_factor"] = jnp.where(is_last, 1, _COARSE_TOLERANCE_FACTOR)
        return run_search(lambda *inputs: objective(*inputs)[0], start, data, **options)[0]

    search_count = min(search_count or start_count, start_count)
    if scores is None and search_count < start_count:
        scores = jax.lax.map(lambda free: objective(free, jax.lax.stop_gradient(data))[0], starts)
    if start_count == 1 and not resume:
        minimum = search(first, max_steps)
    else:
        scores = jnp.zeros(start_count, jnp.float32) if scores is None else scores
        minimum = _search_in_turn(search, starts, scores, search_count, max_steps, resume, polish)
    pinned = None if find_pinned is None else find_pinned(minimum.params)
    return differentiate_minimum(objective, minimum, data, pinned=pinned)


def _find_zeros(params: PyTree) -> PyTree:
    return jax.tree.map(lambda x: x == 0, params)


def _convert_closure(function: Callable[[PyTree], Any], free: PyTree) -> tuple[Any, list[Array]]:
    """Trace `function` once, as a function of `free` and of the arrays that it closes over."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(free)
    jaxpr, structure = closed.jaxpr, flatten(shapes)[1]
    # Concrete arrays stay constants, which XLA can fold.
    known = [None if isinstance(x, jax.core.Tracer) else x for x in closed.consts]

    def evaluate(free: PyTree, data: list[Array]) -> Any:
        traced = iter(data)
        constants = [next(traced) if x is None else x for x in known]
        return structure.unflatten(jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(free)))

    return evaluate, [x for x in closed.consts if isinstance(x, jax.core.Tracer)]


def _search_in_turn(
    search: Callable[..., Minimum],
    starts: PyTree,
    scores: Float[Array, "starts"],
    search_count: int,
    max_steps: Tensor,
    resume: bool,
    polish: bool,
) -> Minimum:
    """All searches share one loop body, so the loss is compiled once."""

    def run_next(carry: tuple[Array, Minimum], index: Int[Array, ""]) -> tuple[Any, Array]:
        scores, best = carry
        is_resumed = index == search_count
        start = optax.tree.where(is_resumed, best.params, take_best(starts, scores))
        is_needed = ~is_resumed | polish | (best.status == Status.NOT_CONVERGED)
        result = search(start, jnp.where(is_needed, max_steps, 0), is_resumed)
        is_better = (index == 0) | (result.value < best.value) | (is_resumed & is_needed)
        scores = jnp.where(jnp.arange(len(scores)) == jnp.argmin(scores), jnp.inf, scores)
        return (scores, optax.tree.where(is_better, result, best)), result.steps

    first = jax.tree.map(lambda x: x[0], starts)
    value = jnp.zeros((), jnp.result_type(*jax.tree.leaves(first)))
    scores = jax.lax.stop_gradient(jnp.where(jnp.isnan(scores), jnp.inf, scores))
    carry = scores, Minimum(first, value, jnp.int32(Status.INVALID), jnp.int32(0))
    (_, best), steps = jax.lax.scan(run_next, carry, jnp.arange(search_count + (resume or polish)))
    return best._replace(steps=steps.sum(dtype=jnp.int32))


def minimize(
    loss: Callable[..., Float[Array, ""]],
    params: PyTree,
    *data: PyTree,
    optimizer: optax.GradientTransformation,
    max_steps: int | Int[Array, ""],
) -> Minimum:
    """Minimise `loss(params, *data)` over unconstrained parameters, for one problem.

    This is the pure core of `jts.optimize.fit`, for use inside your own `jit`, `vmap` and `grad`.

    The status is OK only after line searches along conjugate directions have found no further
    decrease, which takes an evaluation or more for each parameter. An optimiser of your own whose
    state has a `converged` field decides for itself when to stop, and with `point` and `value`
    fields it says which point it last accepted.
    """
    starts, data = (
        jax.tree.map(lambda x: jnp.asarray(x)[None], params),
        jax.tree.map(jnp.asarray, data),
    )
    options: Any = {"optimizer": optimizer, "max_steps": max_steps}
    return find_minimum(lambda free: loss(free, *data), lambda free: free, starts, **options)
