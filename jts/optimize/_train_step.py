"""The compiled part of `train`: calling the loss, and updating a model's free parameters."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from jts._core import execution
from jts._core.arrays import Tensor, flatten
from jts._core.fixed import fix_boundaries, fix_parameters
from jts.optimize import _free
from jts.optimize._batches import stack_batches
from jts.optimize._samples import Batch, PaddingMask, requests_keyword
from jts.optimize._wrappers import LookaheadState, compute_update

Loss = Callable[..., Any]
Scores = dict[str, Any]


class Problem(NamedTuple):
    """The constants of a run. `start` and `fixed_mask` are None for a leaf that is free."""

    loss: Loss
    key: PRNGKeyArray
    start: PyTree
    fixed_mask: PyTree
    constants: PyTree

    @classmethod
    def build(cls, loss: Loss, key: PRNGKeyArray, model: PyTree, fixed: Any) -> tuple[Self, PyTree]:
        """The problem, and the model's free parameters."""
        model, masks = fix_parameters(model, fixed)
        masks = fix_boundaries(model, masks)
        is_parameter = jax.tree.map(eqx.is_inexact_array, model)
        params, constants = eqx.partition(model, is_parameter)
        params = jax.tree.map(jnp.asarray, params)
        if not jax.tree.leaves(params):
            raise ValueError(
                "model has no float arrays to train. Python numbers are constants: write "
                "jnp.array(0.0), not 0.0."
            )
        if any(np.isnan(leaf).any() for leaf in jax.device_get(jax.tree.leaves(params))):
            raise ValueError("model has parameters that are NaN, so it cannot be trained.")
        masks = eqx.filter(eqx.filter(masks, is_parameter), lambda mask: bool(np.any(mask)))
        start = jax.tree.map(lambda x, mask: None if mask is None else x, params, masks)
        return cls(loss, key, start, masks, constants), _unconstrain(params)


class TrainState(NamedTuple):
    """What changes at each step. `carried` is the loss's own `state`."""

    free: PyTree
    optimizer_state: Any
    carried: PyTree
    step: Int[Tensor, ""]

    @property
    def accepted(self) -> PyTree:
        """A line search's current parameters are only a trial, as are lookahead's fast ones."""
        if isinstance(self.optimizer_state, LookaheadState):
            return self.optimizer_state.params.slow
        has_point = getattr(self.optimizer_state, "value", np.inf) < np.inf
        return getattr(self.optimizer_state, "point", self.free) if has_point else self.free


def _build_model(problem: Problem, free: PyTree) -> PyTree:
    return _free.from_free(free, problem.start, problem.fixed_mask, problem.constants)


def _call_loss(
    loss: Loss, model: PyTree, batch: Batch, carried: PyTree, key: PRNGKeyArray, step: Tensor
) -> tuple[Float[Array, ""], tuple[Scores, PyTree]]:
    # Updating an eqx.nn.State invalidates the object, so the loss gets a copy.
    keywords = {} if carried is None else {"state": jax.tree.map(lambda x: x, carried)}
    if isinstance(batch[-1], PaddingMask):
        batch, keywords["mask"] = batch[:-1], batch[-1].mask
    if requests_keyword(loss, "key", len(batch)):
        keywords["key"] = jax.random.fold_in(key, step)
    result = loss(model, *batch, **keywords)
    value, metrics = result if isinstance(result, tuple) else (result, {})
    if not isinstance(metrics, dict) or (carried is None) == ("state" in metrics):
        raise TypeError(
            'loss must return a number, or a number and a dict of metrics. The dict holds "state" '
            "if, and only if, train is given state=."
        )
    scores = {**metrics, "loss": value}
    carried = scores.pop("state", None)
    for name, score in scores.items():
        if jnp.ndim(score):
            raise ValueError(f"{name} must be one number a batch, got shape {jnp.shape(score)}.")
    return value, (scores, carried)


_unconstrain = jax.jit(_free.to_free)
build_model = eqx.filter_jit(_build_model)
call_loss = execution.jit(_call_loss, wrap=eqx.filter_jit, debuggable=True)


def take_steps(
    problem: Problem, optimizer: Any, state: TrainState, batches: list[Batch]
) -> tuple[TrainState, Scores, int]:
    """One update for each batch. The host waits for the device only after the last.

    Returns the new state, each score's values, and the number of leading steps that are finite.
    """
    # On an accelerator, a loop with a dynamic trip count would synchronise at every iteration.
    is_static, tables = execution.is_on_accelerator(jax.tree.leaves(state.free)[0]), []
    for stack, count in stack_batches(batches, pad=not is_static):
        trip_count = count if is_static else np.int32(count)
        state, table = _run_loop(problem, optimizer, state, stack, trip_count)
        tables.append((table, count))
    columns = [jax.tree.map(lambda x, n=n: np.asarray(x, float)[:n], table) for table, n in tables]
    scores, is_finite = jax.tree.map(lambda *parts: np.concatenate(parts), *columns)
    return state, scores, int(is_finite.cumprod().sum())


@functools.partial(execution.jit, wrap=eqx.filter_jit, debuggable=True, wide_vectors=True)
def _run_loop(
    problem: Problem, optimizer: Any, state: TrainState, stack: Batch, count: Tensor
) -> tuple[TrainState, tuple[Scores, Array]]:
    @jax.jit
    def update(state: TrainState, row: Array) -> tuple[TrainState, tuple[Scores, Array]]:
        return _take_step(problem, optimizer, state, jax.tree.map(lambda x: x[row], stack))

    def advance(row: Array, carry: tuple) -> tuple:
        state, table = carry
        new_state, outputs = update(state, jnp.asarray(row, jnp.int32))
        new_state = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), new_state, state)
        return new_state, jax.tree.map(lambda column, x: column.at[row].set(x), table, outputs)

    state, row_count = jax.tree.map(jnp.asarray, state), len(jax.tree.leaves(stack)[0])
    _, outputs = update.eval_shape(state, jnp.int32(0))
    table = jax.tree.map(lambda x: jnp.zeros(row_count, x.dtype), outputs)
    return jax.lax.fori_loop(0, count, advance, (state, table))


def _take_step(
    problem: Problem, optimizer: optax.GradientTransformation, state: TrainState, batch: Batch
) -> tuple[TrainState, tuple[Scores, Array]]:
    def objective(free: PyTree) -> tuple[Float[Array, ""], tuple[Scores, PyTree]]:
        model = _build_model(problem, free)
        return _call_loss(problem.loss, model, batch, state.carried, problem.key, state.step)

    (value, (scores, carried)), gradient = jax.value_and_grad(objective, has_aux=True)(state.free)
    gradient = jax.tree.map(jnp.conj, gradient)  # The direction of ascent, for a complex weight.
    updates, optimizer_state = compute_update(
        *(optimizer, gradient, state.optimizer_state, state.free),
        value=value,
        grad=gradient,
        value_fn=lambda free: objective(free)[0],
    )
    if _get_shapes(carried) != _get_shapes(state.carried):
        raise ValueError("state must have the shapes that the loss returns, batch axis included.")
    # A line search backtracks from a non-finite trial by itself, and keeps the last finite value.
    if hasattr(optimizer_state, "point") and hasattr(optimizer_state, "value"):
        value = optimizer_state.value
    else:
        # A wrapper such as apply_if_finite gives a finite update for a gradient that is not.
        is_skipped = ~jnp.isfinite(optax.tree.sum(gradient))
        value = jnp.where(is_skipped, 0, value)
        carried = jax.tree.map(functools.partial(jnp.where, is_skipped), state.carried, carried)
    free, is_finite = optax.apply_updates(state.free, updates), jnp.isfinite(value)
    is_finite &= jnp.isfinite(optax.tree.sum(updates))
    return TrainState(free, optimizer_state, carried, state.step + 1), (scores, is_finite)


def restore_carried(initial: PyTree, saved: PyTree) -> PyTree:
    """The `saved` state, unless `initial` has other shapes, as for a new batch size."""
    if initial is None:
        return saved
    if _get_shapes(initial) != _get_shapes(saved):
        return initial
    return flatten(initial)[1].unflatten(jax.tree.leaves(saved))


def _get_shapes(tree: PyTree) -> list[tuple[int, ...]]:
    return list(map(np.shape, jax.tree.leaves(tree)))
