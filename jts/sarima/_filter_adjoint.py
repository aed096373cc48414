"""The filter of `_filter.py` in the form for fitting, which stops at the last observation.

Automatic differentiation would make several passes over the covariance's adjoint at each step. That
matrix is symmetric, so two products with a vector and one shift are enough.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.execution import select_form
from jts._core.toeplitz import load_row, store_row
from jts.sarima import _filter
from jts.sarima._filter import Recursion


def compute_leading_innovations(
    recursion: Recursion, columns: Float[Array, "time columns"], observed: Bool[Array, "time"]
) -> tuple[Float[Array, "time columns"], Float[Array, "time"]]:
    """`compute_innovations`, valid up to the last observation and for reverse mode only."""
    arguments = recursion, columns, observed
    return select_form(*arguments, cpu=_stop_early, accelerator=_filter.compute_innovations)


@jax.custom_vjp
def _stop_early(recursion: Recursion, columns: Array, observed: Array) -> tuple[Array, Array]:
    return _run_forward(recursion, columns, observed)[0]


def _advance_vectors(
    row: Array, means: Array, feedback: Array, fixed_gain: Array, values: Array, flags: tuple
) -> tuple:
    """The part of a step that is O(r)."""
    is_fixed, is_observed = flags
    gain, factor = _filter.choose_gain(row, fixed_gain, is_fixed)
    moved = _filter.advance_means(means, feedback, gain, values, is_observed)
    return gain, factor, moved, (values - means[:, 0], row[0])


def _run_forward(recursion: Recursion, columns: Array, observed: Array) -> tuple:
    inputs = recursion.fixed_gains, columns, (recursion.is_fixed, observed)

    def step(t: Array, carry: tuple) -> tuple:
        half_cov, means, history = carry
        row = _filter.get_first_row(half_cov) + recursion.ma_covariances
        gain, factor, moved, outputs = _advance_vectors(
            row, means, recursion.feedback, *load_row(inputs, t)
        )
        history = store_row(history, (outputs, row), t)
        return _filter.advance_covariance(half_cov, gain, factor), moved, history

    length = jnp.max(jnp.where(observed, jnp.arange(1, len(columns) + 1, dtype=jnp.int32), 0))
    means = jnp.zeros((columns.shape[1], recursion.feedback.size), columns.dtype)
    outputs = jnp.zeros_like(columns), jnp.ones_like(columns[:, 0])
    rows = jax.lax.empty((len(columns), recursion.ma_covariances.size), columns.dtype)
    start = recursion.half_cov, means, (outputs, rows)
    outputs, rows = jax.lax.fori_loop(0, length, step, start)[-1]
    return outputs, (recursion.feedback, inputs, length, rows, columns - outputs[0])


def _run_backward(saved: tuple, cotangents: tuple[Array, Array]) -> tuple:
    feedback, inputs, length, rows, predictions = saved
    size, means_shape = feedback.size, (predictions.shape[1], feedback.size)

    def step(i: Array, carry: tuple) -> tuple:
        cov_adjoint, means_adjoint, totals, history = carry
        t = length - 1 - i
        row, predicted, (fixed_gain, values, flags) = load_row((rows, predictions, inputs), t)
        # The step is linear in the means but for their first entries.
        means = jnp.broadcast_to(predicted[:, None], means_shape)
        (gain, factor, *_), pull_back = jax.vjp(
            functools.partial(_advance_vectors, flags=flags),
            *(row, means, feedback, fixed_gain, values),
        )
        row_adjoint, means_adjoint, feedback_adjoint, *input_adjoints = pull_back(
            (factor @ cov_adjoint, gain @ cov_adjoint, means_adjoint, load_row(cotangents, t))
        )
        totals = totals[0] + feedback_adjoint, totals[1] + row_adjoint
        history = store_row(history, input_adjoints, t)
        return _prepend_border(cov_adjoint, row_adjoint[:-1]), means_adjoint, totals, history

    zeros = functools.partial(jnp.zeros, dtype=feedback.dtype)
    history = [jnp.zeros_like(x) for x in inputs[:2]]
    start = zeros((size, size)), zeros(means_shape), (zeros(size), zeros(size + 1)), history
    cov_adjoint, _, totals, (gains_adjoint, columns_adjoint) = jax.lax.fori_loop(
        0, length, step, start
    )
    return Recursion._make([*totals, cov_adjoint, gains_adjoint, None]), columns_adjoint, None


def _prepend_border(matrix: Float[Array, "r r"], border: Float[Array, "r"]) -> Float[Array, "r r"]:
    """Shift `matrix` down its diagonal, and add `border` as the first row and the first column."""
    first_row = jnp.where(jnp.arange(border.size) == 0, 2 * border, border)
    lower_rows = jnp.concatenate([border[1:, None], matrix[:-1, :-1]], 1)
    return jnp.concatenate([first_row[None], lower_rows])


_stop_early.defvjp(_run_forward, _run_backward)
