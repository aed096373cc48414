"""Exact one-step prediction of an unbroken stationary series, in O(r) a step.

The Chandrasekhar recursion (Morf, Sidhu & Kailath 1974; Mélard 1984) updates the rank-one change
in the Kalman filter's covariance instead of the covariance itself.

A series is described by two vectors. `ar` holds its autoregressive coefficients, up to the longest
lag r of either polynomial, or is `None` for a moving average. `covariances` is the covariance of
the state with the present value. For a moving average that is its autocovariance at lags 0 to r.

The data must already be multiplied by the autoregressive polynomial, with zeros before the first
value. That leaves the innovations unchanged (Ansley 1979), and `ar` then enters only the start.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jts._core.execution import select_form


class _State(NamedTuple):
    means: Float[Array, "columns r"]
    gain: Float[Array, "r"]
    change: Float[Array, "r"]
    variance: Float[Array, ""]


def shift(x: Float[Array, "*rows r"], by: int = 1) -> Float[Array, "*rows r"]:
    """Move entries `by` indices towards the front of the last axis, and fill with zeros."""
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0)] * (x.ndim - 1) + [(-by, by, 0)])


def _start(covariances: Array, ar: Array | None, num_columns: int) -> _State:
    size = max(covariances.size - 1, 1) if ar is None else ar.size
    gain = shift(covariances)[:size]
    change = gain if ar is None else gain + ar * covariances[0]
    return _State(jnp.zeros((num_columns, size), gain.dtype), gain, change, covariances[0])


def _step(state: _State, values: Array) -> tuple[_State, tuple[Array, Array]]:
    means, gain, change, variance = state
    innovations, precision = values - means[:, 0], 1 / variance
    reflection, moved = change[0] * precision, shift(change)
    new = _State(
        means=shift(means) + (innovations * precision)[:, None] * gain,
        gain=gain - reflection * moved,
        change=moved - reflection * gain,
        variance=variance - reflection * change[0],
    )
    return new, (innovations, variance)


def innovations(
    covariances: Float[Array, "_"],
    ar: Float[Array, "r"] | None,
    columns: Float[Array, "time columns"],
) -> tuple[Float[Array, "time columns"], Float[Array, "time"]]:
    """Each column's one-step prediction errors, and their common variance at each step."""
    start = _start(covariances, ar, columns.shape[1])
    return jax.lax.scan(_step, start, columns)[1]


def leading_innovations(
    covariances: Float[Array, "_"],
    ar: Float[Array, "r"] | None,
    columns: Float[Array, "time columns"],
    length: Int[Array, ""],
) -> tuple[Float[Array, "time columns"], Float[Array, "time"]]:
    """`innovations` of the first `length` rows, with errors of 0 and variances of 1 after them.

    This is the form for fitting: padding costs nothing, and the hand-written adjoint stores less.
    It can be differentiated in reverse mode only.
    """
    arguments = covariances, ar, columns, jnp.asarray(length)
    return select_form(*arguments, cpu=_stop_early, accelerator=_mask_padding)


def _mask_padding(covariances: Array, ar: Array | None, columns: Array, length: Array) -> tuple:
    """A static trip count spares an accelerator from asking the host at each step."""
    is_padding = jnp.arange(len(columns)) >= length
    errors, variances = innovations(covariances, ar, columns)
    return jnp.where(is_padding[:, None], 0, errors), jnp.where(is_padding, 1, variances)


@jax.custom_vjp
def _stop_early(covariances: Array, ar: Array | None, columns: Array, length: Array) -> tuple:
    return _forward(covariances, ar, columns, length)[0]


def store_row(rows: Any, row: Any, t: Array) -> Any:
    """Set row `t` of each array of a pytree."""
    update = functools.partial(jax.lax.dynamic_update_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda rows, row: update(rows, row, t, 0), rows, row)


def load_row(rows: Any, t: Array) -> Any:
    """Row `t` of each array of a pytree."""
    index = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
    return jax.tree.map(lambda rows: index(rows, t, 0, keepdims=False), rows)


def _forward(covariances: Array, ar: Array | None, columns: Array, length: Array) -> tuple:
    def body(t: Array, carry: tuple) -> tuple:
        state, history = carry
        new, outputs = _step(state, load_row(columns, t))
        return new, store_row(history, (*outputs, (state.gain, state.change)), t)

    start = _start(covariances, ar, columns.shape[1])
    vectors = (jax.lax.empty((len(columns), start.gain.size), covariances.dtype),) * 2
    empty = (jnp.zeros_like(columns), jnp.ones_like(columns[:, 0]), vectors)
    history = jax.lax.fori_loop(0, length, body, (start, empty))[1]
    return history[:2], (covariances, ar, columns, length, history)


def _backward(saved: tuple, cotangents: tuple[Array, Array]) -> tuple:
    covariances, ar, columns, length, (*outputs, vectors) = saved

    def body(i: Array, carry: tuple) -> tuple:
        adjoint, columns_adjoint = carry
        t = length - 1 - i
        gain, change = load_row(vectors, t)
        errors, variance, values = (load_row(rows, t) for rows in (*outputs, columns))
        # The step is linear in the means but for their first entries, which the errors give back.
        means = jnp.broadcast_to((values - errors)[:, None], adjoint.means.shape)
        pull_back = jax.vjp(_step, _State(means, gain, change, variance), values)[1]
        adjoint, values_adjoint = pull_back((adjoint, tuple(load_row(c, t) for c in cotangents)))
        return adjoint, store_row(columns_adjoint, values_adjoint, t)

    start, pull_back = jax.vjp(
        functools.partial(_start, num_columns=columns.shape[1]), covariances, ar
    )
    zeros = jax.tree.map(jnp.zeros_like, (start, columns))
    adjoint, columns_adjoint = jax.lax.fori_loop(0, length, body, zeros)
    return *pull_back(adjoint), columns_adjoint, None


_stop_early.defvjp(_forward, _backward)


@jax.custom_jvp
def sum_logs(variances: Float[Array, "time"]) -> Float[Array, ""]:
    """`sum(log(variances))`, as logarithms of products of eight, since logarithms are slow."""
    ratios = jnp.pad(variances, (0, -len(variances) % 8), constant_values=1)
    return jnp.log(ratios.reshape(8, -1).prod(0)).sum()


sum_logs.defjvps(lambda change, _, variances: jnp.sum(change / variances))
