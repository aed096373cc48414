"""Damped Gauss-Newton steps, for a problem whose first few parameters lie in [0, 1]."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

_INITIAL_DAMPING = 0.01
_MAX_SWEEPS = 50


class BoundedState(NamedTuple):
    """The state of `bounded_gauss_newton`.

    Attributes:
        point: The last accepted parameters.
        value: The loss there.
        system: The curvature there, with the gradient as a last column.
        damping: The multiple of the curvature's diagonal that is added to it.
        predicted: The decrease that the quadratic model predicts for the step on trial.
    """

    point: Float[Array, "n"]
    value: Float[Array, ""]
    system: Float[Array, "n n+1"]
    damping: Float[Array, ""]
    predicted: Float[Array, ""]
    converged: Bool[Array, ""]


def bounded_gauss_newton(bounded_count: int) -> optax.GradientTransformationExtraArgs:
    """Levenberg-Marquardt on a vector whose first `bounded_count` entries stay in [0, 1].

    Each update takes one evaluation, which it accepts or rejects. It needs the keywords `value`,
    `curvature` (positive semidefinite) and `tolerance`, a function from the accepted loss to the
    predicted decrease at which to stop. A parameter with no curvature does not move.
    """

    def init(params: Any) -> BoundedState:
        zero = jnp.zeros((), params.dtype)
        system = jnp.zeros((params.size, params.size + 1), params.dtype)
        damping = zero + _INITIAL_DAMPING
        return BoundedState(params, zero + jnp.inf, system, damping, zero, jnp.array(False))

    def update(
        updates: Any, state: Any, params: Any = None, *, value: Array, **extras: Any
    ) -> tuple[Array, BoundedState]:
        system = jnp.concatenate([extras["curvature"], updates[:, None]], 1)
        is_accepted = (value < state.value) & jnp.isfinite(jnp.sum(updates))
        gain_ratio = (state.value - value) / state.predicted
        # Nielsen's rule, on the ratio of the actual decrease to the predicted one.
        factor = jnp.maximum(0.1, 1 - (2 * gain_ratio - 1) ** 3)
        damping = jnp.where(is_accepted, state.damping * factor, 4 * state.damping + 0.3)
        damping = jnp.where(jnp.isfinite(state.value), damping, state.damping)
        point, value, system = optax.tree.where(
            is_accepted, (params, value, system), (state.point, state.value, state.system)
        )
        step, predicted = _solve_in_box(system, point[:bounded_count], damping)
        converged = ~(predicted > extras["tolerance"](value))
        new = BoundedState(point, value, system, damping, predicted, converged)
        return point + step - params, new

    return optax.GradientTransformationExtraArgs(init, update)


def _solve_in_box(
    system: Float[Array, "n n+1"], bounded: Float[Array, "k"], damping: Float[Array, ""]
) -> tuple[Float[Array, "n"], Float[Array, ""]]:
    """The step that minimises the damped quadratic model within the bounds, and its decrease.

    Gauss-Jordan elimination of the unbounded parameters leaves a k by k problem.
    """
    size, count = len(system), len(bounded)
    eps = jnp.finfo(system.dtype).eps
    index = jnp.arange(size, dtype=jnp.uint32)
    is_diagonal = index[:, None] == jnp.arange(size + 1, dtype=jnp.uint32)
    gradient = system[:, -1]
    ridge = jnp.where(index < count, 0, 0.01 * damping + 100 * eps)
    system = jnp.where(is_diagonal, system * (1 + ridge[:, None]), system)

    def find_pivot(system: Array, i: Array) -> tuple[Array, Array]:
        row = system[i]
        inverse = jnp.where(row[i] > 0, 1 / row[i], 0)
        column = jax.lax.dynamic_index_in_dim(system, i, 1, keepdims=False)
        return jnp.where(index == i, -1, column) * inverse, row

    def eliminate(carry: tuple[Array, Array, Array], i: Array) -> tuple[Any, None]:
        system, column, row = carry
        system = jnp.where(index[:, None] == i, 0, system) - column[:, None] * row
        return (system, *find_pivot(system, i + 1)), None

    first = (system, *find_pivot(system, index[count]))
    (system, _, _), _ = jax.lax.scan(eliminate, first, index[count:])
    reduced, slope = system[:count, :count], system[:count, -1]
    penalty = damping * (jnp.maximum(jnp.diag(reduced), 0) + 1)
    move = _descend_coordinates(reduced + jnp.diag(penalty), slope, bounded)
    rest = -system[count:, -1] - jnp.sum(system[count:, :count] * move, 1)
    curvature = jnp.sum(reduced * move[:, None] * move)
    predicted = jnp.sum(gradient[count:] * system[count:, -1]) / 2 - jnp.sum(slope * move)
    return jnp.concatenate([move, rest]), predicted - curvature / 2


def _descend_coordinates(
    matrix: Float[Array, "k k"], slope: Float[Array, "k"], point: Float[Array, "k"]
) -> Float[Array, "k"]:
    """Minimise `slope @ d + d @ matrix @ d / 2` with `point + d` in [0, 1], by Gauss-Seidel."""
    count = len(point)
    diagonal = jnp.diag(matrix)
    inverse = jnp.where(diagonal > 0, 1 / diagonal, 0)
    weights, offsets = matrix * inverse[:, None], slope * inverse

    def sweep(carry: Any) -> Any:
        old, _, sweep_count = carry
        move = list(old)
        for i in range(count):
            others = sum(weights[i, j] * move[j] for j in range(count) if j != i)
            move[i] = jnp.clip(-offsets[i] - others, -point[i], 1 - point[i])
        change = sum(diagonal[i] * (move[i] - old[i]) ** 2 for i in range(count))
        size = sum(diagonal[i] * move[i] ** 2 for i in range(count))
        return tuple(move), change > 1e-5 * size, sweep_count + 1

    start = (tuple(jnp.zeros_like(point)), jnp.array(True), jnp.int32(0))
    move = jax.lax.while_loop(lambda c: c[1] & (c[2] < _MAX_SWEEPS), sweep, start)[0]
    return jnp.stack(move)
