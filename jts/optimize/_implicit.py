"""The derivative of a minimum, by the implicit function theorem.

At a minimum the gradient `g(point, data)` is zero, so `d point = -inv(H) (dg/d data) d data` for
the Hessian `H`. The rule is traced only when a caller differentiates.
"""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, PyTree

from jts._core.arrays import flatten, safe_reciprocal
from jts._core.execution import save_for_derivative
from jts._core.ldl import factorize_ldl
from jts._core.regression import orthogonalize
from jts._core.status import Status
from jts.optimize._minimize import Minimum

# From free coordinates and data to the loss, and the model that those coordinates give.
Objective = Callable[..., tuple[Float[Array, ""], PyTree]]


def differentiate_minimum(
    objective: Objective,
    minimum: Minimum,
    *data: PyTree,
    pinned: PyTree = None,
    refine: bool = False,
) -> Minimum:
    """Give the `params` and `value` of `minimum` their derivatives with respect to `data`.

    They are NaN unless the status is OK and the Hessian is positive definite. A coordinate that
    adds no direction to the model (a fixed, padded or boundary value) has a derivative of zero.

    Args:
        objective: A function of `(params, *data)` that closes over no traced value. Forward mode
            is applied to its gradient, so it must not rely on `stop_gradient` for a shortcut.
        minimum: The result of a search on `stop_gradient(data)`.
        data: Arrays, or pytrees of them.
        pinned: Booleans like `params`, for further coordinates that are on a boundary.
        refine: Take the derivative after a Newton step, at twice the cost. It is for a search that
            converges slowly, and so stops short of the minimum.
    """
    minimum = save_for_derivative(minimum)
    point, unravel = ravel_pytree(minimum.params)
    if not point.size:
        return minimum
    leaves, structure = flatten(data)

    def evaluate(point: Array, leaves: list[Array]) -> tuple[Array, Array]:
        value, model = objective(unravel(point), *structure.unflatten(leaves))
        return value, ravel_pytree(eqx.filter(model, eqx.is_inexact_array))[0]

    is_pinned = jnp.zeros(point.shape, bool) if pinned is None else ravel_pytree(pinned)[0]
    is_converged = minimum.status == Status.OK
    point, value = _get_minimum(
        evaluate, refine, point, minimum.value, is_converged, is_pinned, leaves
    )
    return minimum._replace(params=unravel(point), value=value)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _get_minimum(
    evaluate: Any, refine: bool, point: Array, value: Array, *others: Any
) -> tuple[Array, Array]:
    return point, value


def _compute_tangents(
    evaluate: Any, refine: bool, primals: tuple, tangents: tuple
) -> tuple[Any, Any]:
    # Calling the rule's own function makes derivatives of higher order right too.
    point, value = _get_minimum(evaluate, refine, *primals)
    is_converged, is_pinned, leaves = primals[2:]
    changes = {i: t for i, t in enumerate(tangents[-1]) if not isinstance(t, SymbolicZero)}

    def compute_loss(point: Array, perturbed: dict[int, Array]) -> tuple[Array, Array]:
        return evaluate(point, [perturbed.get(i, leaf) for i, leaf in enumerate(leaves)])

    def compute_gradients(point: Array) -> tuple[tuple[Array, dict[int, Array]], Array]:
        return jax.grad(compute_loss, (0, 1), has_aux=True)(point, {i: leaves[i] for i in changes})

    def expand_loss(point: Array, _: None) -> tuple[Array, tuple]:
        # Mixed derivatives are taken along the parameters, which are few. The result is then
        # linear in `changes` by plain products, so reverse mode never has to transpose the loss.
        values, ((hessian, mixed), jacobian) = differentiate_along_axes(compute_gradients, point)
        gradient, data_gradient = values[0]
        is_free = find_independent_columns(jacobian.T * ~is_pinned)
        root = factor_hessian(hessian, gradient, point, is_free)
        inverse = jnp.sum(root[:, None] * root, 2)
        newton_step = jax.lax.stop_gradient(jnp.sum(inverse * gradient, 1))
        return point - newton_step, (inverse, mixed, data_gradient, jnp.abs(jacobian).sum(1))

    expansions = jax.lax.scan(expand_loss, point, length=1 + refine)[1]
    inverse, mixed, data_gradient, slopes = jax.tree.map(lambda x: x[-1], expansions)
    if refine:  # The caller builds its model at `point`, where each coordinate has another slope.
        inverse *= (slopes * safe_reciprocal(expansions[-1][0]))[:, None]

    def apply_to_changes(rows: dict[int, Array], shape: tuple[int, ...]) -> Array:
        terms = [(rows[i] * t).reshape(*shape, t.size).sum(-1) for i, t in changes.items()]
        return sum(terms, jnp.zeros(shape, point.dtype)).astype(point.dtype)

    validity = jnp.where(is_converged & jnp.isfinite(inverse).all(), 1, jnp.nan).astype(point.dtype)
    point_change = -jnp.sum(validity * inverse * apply_to_changes(mixed, point.shape), 1)
    value_change = validity * apply_to_changes(data_gradient, ())
    return (point, value), (point_change, value_change.astype(value.dtype))


_get_minimum.defjvp(_compute_tangents, symbolic_zeros=True)


def differentiate_along_axes(function: Callable[[Array], Any], point: Float[Array, "n"]) -> Any:
    """`function(point)`, and its derivative in each coordinate along a new first axis.

    The coordinates are taken in turn, so memory is that of one, and loops can be compiled inline.
    """
    identity = jnp.eye(point.size, dtype=point.dtype)
    values, derivatives = jax.lax.map(lambda axis: jax.jvp(function, (point,), (axis,)), identity)
    return jax.tree.map(lambda x: x[0], values), derivatives


def find_independent_columns(jacobian: Float[Array, "m n"]) -> Bool[Array, "n"]:
    """Which coordinates move the model in a direction that no earlier coordinate does."""
    jacobian = jax.lax.stop_gradient(jacobian)
    largest = jnp.max(jnp.abs(jacobian), 1, keepdims=True)  # Each parameter has its own units.
    columns = (jacobian / jnp.where(largest > 0, largest, 1)).T
    floor = 100 * jnp.finfo(columns.dtype).eps * jnp.sum(columns**2, 1)
    return orthogonalize(columns, len(columns), floor=floor).kept


def factor_hessian(
    hessian: Float[Array, "n n"],
    gradient: Float[Array, "n"],
    point: Float[Array, "n"],
    is_free: Bool[Array, "n"],
) -> Float[Array, "n n"]:
    """A `root` with `root @ root.T = inv(hessian)` on the free coordinates, and 0 on the others.

    It is NaN unless the Hessian is positive definite there.
    """
    scales = jax.lax.rsqrt(jnp.where(is_free, jnp.diag(hessian), 1))
    identity = jnp.eye(len(hessian), dtype=hessian.dtype)
    scaled = jnp.where(is_free[:, None] & is_free, scales[:, None] * hessian * scales, identity)
    factor = factorize_ldl(scaled)
    # Beside a ridge of minima, the curvature along it is about the relative size of the gradient.
    sizes = [jnp.sum(jnp.where(is_free, x, 0) ** 2) for x in (gradient * scales, point / scales)]
    eps = jnp.finfo(hessian.dtype).eps
    min_pivot = jnp.clip(30 * jnp.sqrt(jnp.nan_to_num(sizes[0] / sizes[1])), 100 * eps, eps**0.25)
    pivots = jnp.where((factor.pivots > min_pivot).all(), factor.pivots, jnp.nan)
    return (scales * is_free)[:, None] * factor.inverse_lower.T * jax.lax.rsqrt(pivots)


def guard_derivatives(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a one-series kernel that returns a `Fit`, so that a failed fit's derivative is NaN.

    Without it, a result that `where` replaced by NaN or a constant has a derivative of zero.
    """

    @functools.wraps(kernel)
    def guarded(*arguments: Any, **options: Any) -> Any:
        fit = kernel(*arguments, **options)
        has_failed = (fit.status != Status.OK) & (fit.status != Status.COLLINEAR)
        inputs = [x for x in jax.tree.leaves(arguments) if eqx.is_inexact_array(x)]
        zero = _get_zero(fit.objective.dtype, save_for_derivative(has_failed), inputs)
        return jax.tree.map(
            lambda x: x - zero.astype(x.dtype) if eqx.is_inexact_array(x) else x, fit
        )

    return guarded


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _get_zero(dtype: Any, has_failed: Array, inputs: list[Array]) -> Array:
    """Zero, with a derivative of NaN in every input if `has_failed`."""
    return jnp.zeros((), dtype)


def _compute_zero_tangent(dtype: Any, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    zero, has_failed = _get_zero(dtype, *primals), primals[0]
    changes = [t.sum().astype(dtype) for t in tangents[1] if not isinstance(t, SymbolicZero)]
    factor = jnp.where(has_failed, jnp.nan, 0).astype(dtype)
    return zero, jnp.where(has_failed, factor * sum(changes, jnp.zeros((), dtype)), 0)


_get_zero.defjvp(_compute_zero_tangent, symbolic_zeros=True)
