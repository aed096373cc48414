"""Quasi-Newton steps under an L1 penalty, which end on exact zeros."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, PyTree

from jts._core.arrays import check_integer, check_number
from jts._core.derivatives import forbid_derivatives
from jts.optimize._line_search import LineSearchState, compute_inner_product, line_search


class OrthantState(NamedTuple):
    """The line search, and the gradient of the smooth loss at the point that it last accepted."""

    search: LineSearchState
    gradient: PyTree

    @property
    def point(self) -> PyTree:
        return self.search.point

    @property
    def value(self) -> Float[Array, ""]:
        return self.search.value

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.search.converged


def owlqn(
    l1: float | PyTree,
    *,
    memory: int = 10,
    tolerance: float | None = None,
    loss_scale: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Minimise `loss + Σ l1 |params|` by orthant-wise L-BFGS (Andrew & Gao 2007).

    Give `update` the gradient and `value=` of the smooth loss alone: it adds the penalty itself.

    >>> def loss(model, y):
    ...     return jnp.sum((model["level"] - y) ** 2) / 2
    >>> start, y = {"level": np.ones(3)}, [3.0, 0.5, -2.0]
    >>> jts.optimize.fit(loss, start, y, optimizer=jts.optimize.owlqn(1.0)).model["level"].round(6)
    array([ 2.,  0., -1.])

    Args:
        l1: The penalty: one number, or a pytree like the parameters with one for each leaf or
            entry. Zero leaves an entry unpenalised.
        memory: How many steps L-BFGS remembers.
        tolerance: As in `line_search`.
        loss_scale: As in `line_search`.
    """
    if isinstance(l1, int | float | str):
        check_number(l1, "l1")
    l1 = forbid_derivatives(l1, "The l1 of jts.optimize.owlqn")
    tolerance = None if tolerance is None else check_number(tolerance, "tolerance")
    quasi_newton = optax.scale_by_lbfgs(check_integer(memory, "memory", 1))

    def broadcast_penalties(params: PyTree) -> PyTree:
        def cast_penalty(penalty: Any, part: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: jnp.asarray(penalty, leaf.dtype), part)

        return jax.tree.map(cast_penalty, l1, params)

    def precondition(subgradient: PyTree, state: Any, params: PyTree = None) -> tuple[PyTree, Any]:
        step, state = quasi_newton.update(subgradient, state, params)
        return jax.tree.map(
            _project_step_at_zero, step, subgradient, params, broadcast_penalties(params)
        ), state

    search = line_search(
        optax.GradientTransformation(quasi_newton.init, precondition),
        tolerance=tolerance,
        loss_scale=loss_scale,
    )

    def init(params: PyTree) -> OrthantState:
        return OrthantState(search.init(params), optax.tree.zeros_like(params))  # type: ignore[arg-type]

    def update(
        updates: PyTree, state: Any, params: PyTree = None, *, value: Any, **extra_args: Any
    ) -> tuple[PyTree, OrthantState]:
        penalty = broadcast_penalties(params)
        subgradient = jax.tree.map(_compute_min_subgradient, updates, params, penalty)
        # L-BFGS takes curvature from the change in its input. Only the smooth loss has any, so
        # its stored previous input is set to make that change the smooth gradient's.
        last = jax.tree.map(
            lambda a, new, old: a - (new - old), subgradient, updates, state.gradient
        )
        before = state.search._replace(inner=state.search.inner._replace(updates=last))
        total = value + compute_inner_product(penalty, jax.tree.map(jnp.abs, params))
        after: Any
        move, after = search.update(subgradient, before, params, value=total)
        move = jax.tree.map(_clip_move_at_zero, move, params, after.point, penalty)
        return move, OrthantState(after, optax.tree.where(after.accepted, updates, state.gradient))

    return optax.GradientTransformationExtraArgs(init, update)


def _compute_min_subgradient(gradient: Array, param: Array, l1: Array) -> Array:
    """The subgradient of least size."""
    at_zero = gradient - jnp.clip(gradient, -l1, l1)
    return jnp.where(param == 0, at_zero, gradient + l1 * jnp.sign(param))


def _project_step_at_zero(step: Array, subgradient: Array, param: Array, l1: Array) -> Array:
    """Only entries at zero must follow the sign of their slope (Gafni & Bertsekas 1984).

    Projecting all entries, as the original method does, discards most of the curvature.
    """
    return jnp.where((param == 0) & (l1 > 0) & (step * subgradient <= 0), 0, step)


def _clip_move_at_zero(move: Array, param: Array, origin: Array, l1: Array) -> Array:
    return jnp.where((l1 > 0) & ((param + move) * jnp.sign(origin) < 0), -param, move)
