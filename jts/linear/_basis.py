"""Basis functions: from inputs `(rows,)` or `(..., rows, inputs)` to the regressors of a fit."""

import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement
from typing import Any

from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, check_integer, get_namespace, is_traced
from jts._core.execution import get_batch_shape
from jts._core.precision import apply_precision_policy
from jts.linear._arrays import apply_with_nan_guard, as_matrix

_MAX_MONOMIALS = 10_000


@apply_precision_policy("x")
def polynomial(
    x: ArrayLike, degree: int, *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch rows k"]:
    """Every product of the inputs up to a total degree, lowest first: 1, a, b, aa, ab, bb, ...

    >>> jts.linear.polynomial([[2, 3]], 2)
    array([[1., 2., 3., 4., 6., 9.]])
    """
    inputs = as_matrix(x, "x")
    width, xp = inputs.shape[-1], get_namespace(inputs)
    if (size := math.comb(width + check_integer(degree, "degree"), degree)) > _MAX_MONOMIALS:
        raise ValueError(
            f"degree {degree} in {width} inputs makes {size} columns, and the limit is "
            f"{_MAX_MONOMIALS}. x must have shape (rows,) or (..., rows, inputs)."
        )

    def build_monomials(inputs: Tensor) -> Tensor:
        columns = [
            math.prod(
                (inputs[..., i] ** factors.count(i) for i in set(factors)),
                start=xp.ones_like(inputs[..., 0]),
            )
            for order in range(degree + 1)
            for factors in combinations_with_replacement(range(width), order)
        ]
        return xp.stack(columns, -1)

    return apply_with_nan_guard(build_monomials, inputs)


@apply_precision_policy("x", "centers", "width")
def radial(
    x: ArrayLike,
    centers: ArrayLike,
    width: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch rows centers"]:
    """A Gaussian kernel `exp(-|(x - center) / width|^2 / 2)` at each centre.

    Args:
        x: `(rows,)` or `(..., rows, inputs)`.
        centers: `(centers,)` or `(..., centers, inputs)`.
        width: A number, or one for each input. By default it is the mean distance from a centre
            to the nearest other.
        dtype: `float32` to compute in single precision.
    """
    inputs, points = as_matrix(x, "x"), as_matrix(centers, "centers")
    xp, size = get_namespace(inputs, points, width), inputs.shape[-1]
    if points.shape[-1] != size:
        raise ValueError(f"centers must have shape (..., centers, {size}), got {points.shape}.")
    get_batch_shape(x=(inputs, 2), centers=(points, 2))

    def compute_squares(rows: Tensor, scale: Tensor) -> Tensor:
        return (((rows[..., :, None, :] - points[..., None, :, :]) / scale) ** 2).sum(-1)

    scale: Any = width
    if scale is None:
        squares = compute_squares(points, 1)
        nearest = xp.where(squares > 0, squares, xp.inf).min(-1, initial=xp.inf)
        scale = xp.sqrt(nearest).mean(-1)[..., None, None, None]
    elif scale.shape not in ((), (size,)):
        raise ValueError(f"width must be a number or have shape ({size},), got {scale.shape}.")
    if not is_traced(scale) and not xp.all((scale > 0) & (scale < xp.inf)):
        raise ValueError("width must be positive. Its default needs two different centers.")
    return apply_with_nan_guard(lambda rows: xp.exp(-compute_squares(rows, scale) / 2), inputs)


@apply_precision_policy("x")
def basis(
    x: ArrayLike, functions: Sequence[Callable[[Any], Any]], *, dtype: DTypeLike | None = None
) -> Float[Tensor, "*batch rows k"]:
    """Your own functions of `x`, as columns, computed at the precision of the fit.

    Each gets all of `x`, and returns a number, one column `(..., rows)` or several
    `(..., rows, k)`.

    >>> jts.linear.basis([0, 1], [lambda t: 1, jnp.exp]).round(3)
    array([[1.   , 1.   ],
           [1.   , 2.718]])
    """
    rows = as_matrix(x, "x").shape[:-1]
    if callable(functions) or not functions or not all(map(callable, functions)):
        raise TypeError("functions must be a list of at least one function.")
    values = [function(x) for function in functions]
    xp = get_namespace(x, values)
    columns = []
    for i, value in enumerate(xp.asarray(value, dtype) for value in values):
        if value.shape in ((), rows):
            value = xp.broadcast_to(value, rows)[..., None]
        if value.shape[:-1] != rows:
            raise ValueError(
                f"functions[{i}] must return a number, or an array of shape {rows} or with one "
                f"more axis, got {value.shape}."
            )
        columns.append(value)
    return xp.concatenate(columns, -1)
