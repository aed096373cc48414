"""The covariances of an ARMA process, in O(r²) (Wilson 1979).

They follow from the polynomial x that solves `ar(z) x(1/z) + ar(1/z) x(z) = ma(z) ma(1/z)`. A
Levinson step-down lowers the degree of that equation to zero, and a step-up builds x.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.toeplitz import shift


class _Levels(NamedTuple):
    """The step-down of `ar`, from the highest degree to the lowest."""

    polynomials: Float[Array, "r-1 r"]
    reflections: Float[Array, "r-1"]
    scales: Float[Array, "r-1"]
    is_stable: Bool[Array, "r-1"]


def solve_covariances(
    ar: Float[Array, "r"], ma_covariances: Float[Array, "r"]
) -> tuple[Float[Array, "r"], Bool[Array, ""]]:
    """The covariance of the state with the present value, and whether `ar` is stationary."""
    x, is_stationary = _solve_equation(ar, ma_covariances)
    return x + x[0] * ar, is_stationary


@jax.custom_jvp
def _solve_equation(ar: Array, right_side: Array) -> tuple[Array, Array]:
    levels = _lower_degrees(ar)
    return _substitute(levels, right_side), levels.is_stable.all()


@_solve_equation.defjvp
def _differentiate_equation(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    """The change in x solves the same equation, so the step-down needs no derivative."""
    (ar, right_side), (ar_change, right_change) = primals, tangents
    levels = _lower_degrees(ar)
    x, is_stationary = _substitute(levels, right_side), levels.is_stable.all()

    def multiply_term(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], Array]:
        return (shift(carry[0]), shift(carry[1], -1)), carry[0] + carry[1]

    # Entry (k, j) is x[j + k] + x[j - k], the weight of ar[j] in the coefficient of z^k.
    weights = jax.lax.scan(multiply_term, (x, x), length=x.size)[1]
    change = _substitute(levels, right_change - jnp.sum(weights * ar_change, 1))
    return (x, is_stationary), (change, jax.custom_derivatives.zero_from_primal(is_stationary))


def _lower_degrees(ar: Float[Array, "r"]) -> _Levels:
    # The polynomial is carried as its symmetric and antisymmetric parts, each scaled to begin with
    # 1/2. The direct form, (forward - reflection * backward) * scale, loses twice as many digits
    # near a unit root, as does any rounding by which `backward` is not the reverse of `forward`.
    def step(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], _Levels]:
        even, odd = carry
        forward, backward = even + odd, shift(even - odd)
        is_stable = jnp.abs(backward[0]) < forward[0]
        last = jnp.where(is_stable, backward[0], 0)
        plus, minus = 1 / (forward[0] + last), 1 / (forward[0] - last)
        even, odd = (forward + backward) * (plus / 2), (forward - backward) * (minus / 2)
        return (even, odd), _Levels((even + odd)[:-1], last / forward[0], plus * minus, is_stable)

    padded = jnp.pad(ar, (0, 1))
    start = (padded + padded[::-1]) / 2, (padded - padded[::-1]) / 2
    return jax.lax.scan(step, start, length=ar.size - 1)[1]


def _substitute(levels: _Levels, right_side: Float[Array, "r"]) -> Float[Array, "r"]:
    """x, which is linear in `right_side`."""

    def lower_degree(right_reversed: Array, polynomial: Array) -> tuple[Array, Array]:
        return shift(right_reversed - right_reversed[0] * polynomial), right_reversed[0]

    def raise_degree(carry: tuple[Array, Array], level: tuple) -> tuple[tuple[Array, Array], None]:
        unit_vector, reflection, scale, top = level
        forward = carry[0] + top * unit_vector
        backward = jnp.where(index == 0, top, shift(carry[1], -1))
        return (
            (forward - reflection * backward) * scale,
            (backward - reflection * forward) * scale,
        ), None

    index = jnp.arange(right_side.size)
    remaining, tops = jax.lax.scan(lower_degree, right_side[::-1], levels.polynomials)
    x = jnp.where(index == 0, remaining / 2, 0)
    unit_vectors = (index[:0:-1, None] == index).astype(x.dtype)
    rows = unit_vectors, levels.reflections, levels.scales, tops
    return jax.lax.scan(raise_degree, (x, x), rows, reverse=True)[0][0]
