"""The Kalman filter of an integrated ARMA process, in O(r²) a step, for any pattern of gaps.

The transition is a shift plus one column, so a step of the covariance is a shift and a rank-two
update. It is stored as `half_cov`, with `cov = half_cov + half_cov.T`, which makes that update
rank one. The gains do not depend on the data, so one pass of them serves any number of columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jts._core.execution import select_form
from jts._core.toeplitz import shift
from jts.sarima import _arma
from jts.sarima._terms import Differences


class Diffuse(NamedTuple):
    """The exact diffuse start. It depends on the differencing and the gaps, but on no parameter.

    Attributes:
        unknown: Whether the value at each step is still undetermined by those before it.
        gains: The gain at such a step, for the differencing's own state.
    """

    unknown: Bool[Array, "time"]
    gains: Float[Array, "time used"]


class Gains(NamedTuple):
    """What turns data into predictions, and the predictions' variances at unit `sigma2`."""

    feedback: Float[Array, "r"]
    gains: Float[Array, "time r"]
    variances: Float[Array, "time"]


class Recursion(NamedTuple):
    """The inputs of the covariance recursion.

    Attributes:
        feedback: The coefficients of the autoregression, with the differencing multiplied in.
        ma_covariances: The first row of the stationary covariance of the moving average alone.
        half_cov: The first covariance less that one, which spares each step its noise term.
        fixed_gains: The gain at a missing value or a diffuse step.
        is_fixed: Whether each step is one of those.
    """

    feedback: Float[Array, "r"]
    ma_covariances: Float[Array, "r+1"]
    half_cov: Float[Array, "r r"]
    fixed_gains: Float[Array, "time r"]
    is_fixed: Bool[Array, "time"]


def get_first_row(half_cov: Float[Array, "r r"]) -> Float[Array, "r+1"]:
    """The first row of the covariance, and a zero for the last lag of the moving average."""
    return jnp.pad(half_cov[0] + half_cov[:, 0], (0, 1))


def choose_gain(row: Array, fixed_gain: Array, is_fixed: Array) -> tuple[Array, Array]:
    """The gain for a covariance with this first row, and the other factor of its update."""
    gain = jnp.where(is_fixed, fixed_gain, row[1:] * (1 / jnp.where(is_fixed, 1, row[0])))
    return gain, row[0] / 2 * gain - row[1:]


def advance_covariance(half_cov: Array, gain: Array, factor: Array) -> Array:
    """`(S - gain e0') cov (S - gain e0')'`, where S is the shift."""
    shifted = jax.lax.pad(half_cov, jnp.zeros((), half_cov.dtype), [(-1, 1, 0)] * 2)
    return shifted + gain[:, None] * factor


def advance_means(
    means: Float[Array, "columns r"], feedback: Array, gain: Array, entries: Array, is_value: Array
) -> Float[Array, "columns r"]:
    """One step of `predict`."""
    innovations = jnp.where(is_value, entries - means[:, 0], entries)
    values = means[:, 0] + innovations
    return shift(means) + values[:, None] * feedback + innovations[:, None] * gain


def compute_diffuse_start(
    observed: Bool[Array, "time"], differences: Differences, period: int, dtype: jnp.dtype
) -> Diffuse:
    """Find the observations that determine the values from before the series began."""
    feedback = -_arma.integrate(jnp.ones(1, dtype), differences, period)[1:]
    empty = Diffuse(jnp.zeros_like(observed), jnp.zeros((observed.size, feedback.size), dtype))
    if not feedback.size:
        return empty

    def resolve(cov: Array, is_observed: Array, remaining: Array) -> tuple[Array, Array, Diffuse]:
        row = get_first_row(cov)
        unknown = (remaining > 0) & (row[0] > jnp.finfo(dtype).eps ** 0.5)
        resolves = unknown & is_observed
        gain, factor = choose_gain(row, -feedback, ~resolves)
        return advance_covariance(cov, gain, factor), remaining - resolves, Diffuse(unknown, gain)

    def stop_early(cov: Array, remaining: Array) -> Diffuse:
        def step(carry: tuple) -> tuple:
            t, cov, remaining, rows = carry
            cov, remaining, row = resolve(cov, observed[t], remaining)
            return t + 1, cov, remaining, jax.tree.map(lambda a, b: a.at[t].set(b), rows, row)

        start = (0, cov, remaining, empty)
        return jax.lax.while_loop(lambda c: (c[0] < observed.size) & (c[2] > 0), step, start)[-1]

    def scan_all(cov: Array, remaining: Array) -> Diffuse:
        def step(carry: tuple, is_observed: Array) -> tuple:
            cov, remaining, row = resolve(carry[0], is_observed, carry[1])
            return (cov, remaining), row

        return jax.lax.scan(step, (cov, remaining), observed)[1]

    used = jnp.asarray(differences.count_consumed(period), jnp.int32)
    half_cov = jnp.diag((jnp.arange(feedback.size) < used).astype(dtype)) / 2
    return select_form(half_cov, used, cpu=stop_early, accelerator=scan_all)


def build_recursion(
    process: _arma.ARMA,
    differences: Differences,
    period: int,
    observed: Bool[Array, "time"],
    diffuse: Diffuse,
) -> Recursion:
    """Everything that the covariances depend on."""
    integrated = _arma.integrate(process.ar, differences, period)
    size = max(integrated.size, process.ma.size, 2) - 1
    feedback = _arma.resize(-integrated[1:], size)
    fixed_gains = jnp.broadcast_to(-feedback, (observed.size, size))
    if used := diffuse.gains.shape[1]:
        # The autoregression carries the differencing's state into this one.
        monic = jnp.pad(diffuse.gains, [(0, 0), (1, size - used)]) + (jnp.arange(size + 1) == 0)
        carried = _arma.apply_ar(process, monic, period)[:, 1:]
        fixed_gains = jnp.where(observed[:, None], carried, fixed_gains)
    ma_covariances = _arma.resize(process.ma_covariances, size + 1)
    half_cov = _arma.compute_ar_half_covariance(process, size)
    return Recursion(feedback, ma_covariances, half_cov, fixed_gains, ~observed | diffuse.unknown)


def compute_gains(recursion: Recursion) -> Gains:
    """Run the covariance recursion."""

    def step(half_cov: Array, fixed: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        row = get_first_row(half_cov) + recursion.ma_covariances
        gain, factor = choose_gain(row, *fixed)
        return advance_covariance(half_cov, gain, factor), (gain, row[0])

    fixed = recursion.fixed_gains, recursion.is_fixed
    return Gains(recursion.feedback, *jax.lax.scan(step, recursion.half_cov, fixed)[1])


def predict(
    gains: Gains,
    columns: Float[Array, "time columns"],
    is_given: Bool[Array, "time"],
) -> Float[Array, "time columns"]:
    """One-step predictions of each column.

    Where `is_given` is false a column holds the innovation and not the value: zero at a gap, or a
    random draw in a simulation.
    """

    def step(means: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        return advance_means(means, gains.feedback, *row), means[:, 0]

    start = jnp.zeros((columns.shape[1], gains.feedback.size), columns.dtype)
    return jax.lax.scan(step, start, (gains.gains, columns, is_given))[1]


def compute_innovations(
    recursion: Recursion, columns: Float[Array, "time columns"], observed: Bool[Array, "time"]
) -> tuple[Float[Array, "time columns"], Float[Array, "time"]]:
    """Each column's one-step prediction errors, and their common variance at each step."""
    gains = compute_gains(recursion)
    return columns - predict(gains, columns, observed), gains.variances
