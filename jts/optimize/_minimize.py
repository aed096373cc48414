"""The one optimisation loop behind every fit."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PyTree

from jts._core import execution
from jts._core.status import Status
from jts.optimize._line_search import LineSearchState
from jts.optimize._search import Advance, Iterate, build_search

_RUNNING = -1


class Minimum(NamedTuple):
    """The best point that was accepted, the loss there, a `Status` and the evaluations used."""

    params: PyTree
    value: Float[Array, ""]
    status: Int[Array, ""]
    steps: Int[Array, ""]


class _Progress(NamedTuple):
    best: Minimum
    trial: PyTree
    search_state: Any
    max_steps: Int[Array, ""]


def _start_progress(first: Iterate, max_steps: Any) -> _Progress:
    limit = jnp.asarray(max_steps, jnp.int32)
    status = jnp.where(limit > 0, _RUNNING, Status.NOT_CONVERGED).astype(jnp.int32)
    best = Minimum(first.point, first.value, status, jnp.int32(0))
    return _Progress(best, first.trial, first.state, limit)


def _advance_progress(
    advance: Advance, progress: _Progress, value: Array, gradient: PyTree, **extra_args: Any
) -> _Progress:
    """Take the evaluation at `progress.trial`, choose the next trial, and update the status."""
    best, trial, state, max_steps = progress
    last = Iterate(trial, best.params, best.value, jnp.array(False), state)
    trial, point, lowest, converged, state = advance(
        last, value, gradient, extra_args.pop("value_fn", None), extra_args
    )
    steps = best.steps + 1
    is_finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(trial)]
    must_stop = (steps >= max_steps) | ~jnp.stack(is_finite).all()
    status = jnp.where(converged, Status.OK, jnp.where(must_stop, Status.NOT_CONVERGED, _RUNNING))
    status = jnp.where(jnp.isfinite(lowest), status, Status.INVALID).astype(jnp.int32)
    return _Progress(Minimum(point, lowest, status, steps), trial, state, max_steps)


def run_search(
    loss: Callable[..., Float[Array, ""]],
    params: PyTree,
    *data: PyTree,
    optimizer: optax.GradientTransformation,
    max_steps: int | Int[Array, ""],
    tolerance_factor: Any = None,
    derivatives: Callable[..., tuple[Float[Array, ""], PyTree, dict[str, Any]]] | None = None,
) -> tuple[Minimum, optax.OptState]:
    """Minimise `loss(params, *data)`, and return the optimiser's last state too.

    The result has no derivative: `differentiate_minimum` adds one.

    `derivatives(params, *data)` replaces automatic differentiation. It returns the loss, its
    gradient, and further keywords for the optimiser's `update`, such as a curvature.
    `tolerance_factor` loosens the tolerance of a line search that has a `loss_scale`.
    """
    params, data = jax.lax.stop_gradient(jax.tree.map(jnp.asarray, (params, data)))
    dtype = jnp.result_type(*jax.tree.leaves(params))
    first, advance_search = build_search(optimizer, params)
    if tolerance_factor is not None and isinstance(state := first.state, LineSearchState):
        first = first._replace(state=state._replace(tolerance=tolerance_factor * state.tolerance))

    def advance(progress: _Progress, data: Any) -> _Progress:
        trial = progress.trial

        def value_fn(params: PyTree) -> Float[Array, ""]:
            # With x64 on, Optax's line searches promote float32 parameters to float64.
            params = jax.tree.map(lambda leaf, like: leaf.astype(like.dtype), params, trial)
            return jnp.asarray(loss(params, *data), dtype)

        if derivatives is None:
            (value, gradient), extras = jax.value_and_grad(value_fn)(trial), dict[str, Any]()
        else:
            value, gradient, extras = derivatives(trial, *data)
        return _advance_progress(
            advance_search, progress, value, gradient, value_fn=value_fn, **extras
        )

    def is_running(progress: _Progress) -> Array:
        # The second test is redundant. With only one, XLA analyses the whole body for a trip count.
        return (progress.best.status == _RUNNING) & (progress.best.steps < progress.max_steps)

    def iterate(start: _Progress, data: Any) -> _Progress:
        return jax.lax.while_loop(is_running, lambda progress: advance(progress, data), start)

    end = execution.run_kernel(iterate, _start_progress(first, max_steps), data)
    return end.best, end.search_state


def run_search_on_host(
    evaluate: Callable[[PyTree], tuple[Any, PyTree]],
    params: PyTree,
    build_optimizer: Callable[[PyTree], optax.GradientTransformation],
    settings: PyTree,
    max_steps: int,
) -> Iterator[Minimum]:
    """The steps of `run_search`, for a loss and gradient that Python computes.

    It yields the best point after each evaluation. Each is valid only until the next.

    Args:
        evaluate: From parameters to the loss and its gradient.
        params: The start.
        build_optimizer: From `settings` to the optimiser. Compilations are cached by its equality.
        settings: Arrays and numbers, which are traced.
        max_steps: The most evaluations.
    """
    progress = _start_on_host(build_optimizer, settings, params, max_steps)
    while int(progress.best.status) == _RUNNING:
        progress = _advance_on_host(build_optimizer, settings, progress, *evaluate(progress.trial))
        yield progress.best


@functools.partial(execution.jit, static_argnums=0)
def _start_on_host(build_optimizer: Any, settings: Any, params: PyTree, max_steps: Any) -> Any:
    return _start_progress(build_search(build_optimizer(settings), params)[0], max_steps)


@functools.partial(execution.jit, static_argnums=0, donate_argnums=2)
def _advance_on_host(
    build_optimizer: Any, settings: Any, progress: _Progress, *evaluation: Any
) -> Any:
    advance = build_search(build_optimizer(settings), progress.trial)[1]
    return _advance_progress(advance, progress, *evaluation)
