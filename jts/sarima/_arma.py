"""The algebra of one ARMA process: its lag polynomials, and the covariances that they imply.

The state has the form of Harvey (1989): `state[0]` is the present value, and each step shifts it
up, adds `ar * state[0]`, and adds `ma` times the new innovation.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.toeplitz import shift
from jts.sarima._covariances import solve_covariances
from jts.sarima._terms import AbstractSARIMA, Differences, get_lag_terms


class ARMA(NamedTuple):
    """A process with unit innovation variance and its seasonal factors multiplied out.

    Attributes:
        ar: The polynomial `1 - ar[0] B - ...`, from its leading 1 on.
        ma: The polynomial `1 + ma[0] B + ...`, likewise.
        covariances: The covariance of the state with the present value.
        stationary: Whether those covariances exist. If not, they are finite but meaningless.
        ar_terms: The coefficients of the regular and the seasonal factor of `ar`.
        ma_covariances: The autocovariances of the moving average alone.
    """

    ar: Float[Array, "p+1"]
    ma: Float[Array, "q+1"]
    covariances: Float[Array, "r"]
    stationary: Bool[Array, ""]
    ar_terms: tuple[Float[Array, "_"], Float[Array, "_"]]
    ma_covariances: Float[Array, "q+1"]

    def get_feedback(self) -> Float[Array, "r"] | None:
        """The autoregressive coefficients, up to the longest lag of either polynomial."""
        size = max(self.ar.size, self.ma.size) - 1
        return resize(-self.ar[1:], size) if self.ar.size > 1 else None


def resize(vector: Float[Array, "n"], size: int, offset: int = 0) -> Float[Array, "size"]:
    """Put `offset` zeros in front, then cut or fill with zeros to `size`."""
    padding = [(offset, size - offset - vector.size, 0)]
    return jax.lax.pad(vector, jnp.zeros((), vector.dtype), padding)


def multiply(left: Float[Array, "n"], right: Float[Array, "k"], lag: int = 1) -> Float[Array, "m"]:
    """The polynomial `left(B) right(B^lag)`. The trace grows with the length of `right`."""
    size = left.size + lag * (right.size - 1)
    terms = [right[j] * resize(left, size, j * lag) for j in range(right.size)]
    return sum(terms[1:], terms[0])


def apply_ar(process: ARMA, rows: Float[Array, "rows n"], period: int) -> Float[Array, "rows n"]:
    """The first n terms of each row times the autoregressive polynomial, factor by factor."""
    for terms, lag in zip(process.ar_terms, (1, period), strict=True):
        padded = jnp.pad(rows, [(0, 0), (terms.size * lag, 0)])
        for j in range(terms.size):
            start = (terms.size - 1 - j) * lag
            rows -= terms[j] * padded[:, start : start + rows.shape[1]]
    return rows


def integrate(ar: Float[Array, "n"], differences: Differences, period: int) -> Float[Array, "m"]:
    """Multiply a polynomial by the differencing factors."""
    for lag, flag in differences.list_factors(period):
        ar = multiply(ar, jnp.array([1, -1 * flag], ar.dtype), lag)
    return ar


def divide(
    numerator: Float[Array, "n"], monic: Float[Array, "k"], size: int
) -> Float[Array, "size"]:
    """The first `size` terms of the power series of a ratio of polynomials."""
    width = max(numerator.size, monic.size)

    def step(remainder: Array, _: None) -> tuple[Array, Array]:
        return shift(remainder - remainder[0] * resize(monic, width)), remainder[0]

    return jax.lax.scan(step, resize(numerator, width), length=size)[1]


def from_model(model: AbstractSARIMA) -> ARMA:
    """The process that a model gives its differenced errors."""
    return from_terms(get_lag_terms(model), model.period)


def from_terms(terms: Sequence[Float[Array, "_"]], period: int) -> ARMA:
    """The process with these `ar`, `ma`, `sar` and `sma` coefficients."""
    one = jnp.ones(1, terms[0].dtype)
    ar, ma, sar, sma = (
        jnp.concatenate([one, sign * term])
        for sign, term in zip((-1, 1, -1, 1), terms, strict=True)
    )
    full_ar, full_ma = multiply(ar, sar, period), multiply(ma, sma, period)
    two_sided = multiply(multiply(ma, ma[::-1]), multiply(sma, sma[::-1]), period)
    ma_covariances = two_sided[full_ma.size - 1 :]
    ar_terms = terms[0], terms[2]
    if full_ar.size == 1:
        return ARMA(full_ar, full_ma, ma_covariances, jnp.array(True), ar_terms, ma_covariances)
    size = max(full_ar.size, full_ma.size)
    covariances, stationary = solve_covariances(resize(full_ar, size), resize(ma_covariances, size))
    covariances = covariances[: max(full_ar.size - 1, full_ma.size)]
    return ARMA(full_ar, full_ma, covariances, stationary, ar_terms, ma_covariances)


def compute_ar_half_covariance(process: ARMA, size: int) -> Float[Array, "size size"]:
    """X, where `X + X.T` is the state's stationary covariance less that of the moving average."""
    first, ar = resize(process.covariances, size + 1), resize(-process.ar[1:], size)
    if process.ar.size == 1:
        return jnp.zeros((size, size), first.dtype)
    return _sum_diagonals(ar[:, None] * (first[1:] + first[0] * ar / 2))


def compute_state_covariance(process: ARMA, size: int) -> Float[Array, "size size"]:
    """The stationary covariance of the state, filled with zeros to `size`."""
    half, ma = compute_ar_half_covariance(process, size), resize(process.ma, size)
    return half + half.T + _sum_diagonals(ma[:, None] * ma)


def _sum_diagonals(increments: Float[Array, "r r"]) -> Float[Array, "r r"]:
    """Solve the Lyapunov equation `X = S X S' + increments`, where S is the shift."""

    def step(below: Array, increment: Array) -> tuple[Array, Array]:
        return shift(below) + increment, shift(below) + increment

    return jax.lax.scan(step, jnp.zeros_like(increments[0]), increments, reverse=True)[1]
