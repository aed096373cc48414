"""The forward pass: the filter and its likelihood."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jts.kalman._algebra import get_rounding_tolerance
from jts.kalman._gain import build_empty_cache, cache_noise_factors, compute_gain, refresh_gain
from jts.kalman._rebase import rebase_unknowns
from jts.kalman._recursion import Belief, Update, predict, update
from jts.kalman._system import ConvergingSystem, Step, System

Recorder = Callable[[Update, Step], Any]


class Score(NamedTuple):
    """A log-likelihood, in parts that let a common scale of the variances be concentrated out.

    Attributes:
        log_det: The log-determinant of the covariance, with F-infinity for diffuse observations.
        squares: Each series' sum of squared standardised innovations.
        count: The number of those innovations.
    """

    log_det: Float[Array, ""]
    squares: Float[Array, "m"]
    count: Float[Array, ""]  # type: ignore[assignment]

    @property
    def loglik(self) -> Float[Array, "m"]:
        return -(self.log_det + self.count * jnp.log(2 * jnp.pi) + self.squares) / 2


class ForwardPass(NamedTuple):
    """The belief about the state after the data, their score, and each step's record.

    `transforms` holds each step's change of basis, if the system has a `rebase` field.
    """

    belief: Belief
    score: Score
    records: Any
    transforms: Any = None


def run_forward(belief: Belief, system: System, record: Recorder = lambda *_: None) -> ForwardPass:
    get_noise_factors = cache_noise_factors(system)

    def filter_step(carry: Any, step: Step, needs_rebase: Any) -> tuple[Any, Any]:
        belief, total, compensation, cached = carry
        if cached is None:
            result = update(belief, step, compute_gain(belief.cov, step, get_noise_factors(step)))
        else:
            cached = refresh_gain(cached, belief.cov, step, get_noise_factors)
            result = update(belief, step, cached.gain)
        sums = _add_compensated(total, compensation, score_update(result, step))
        belief, transform = predict(result.posterior, step), None
        if needs_rebase is not None:
            belief, transform = rebase_unknowns(belief, needs_rebase)
        return (belief, *sums, cached), (record(result, step), transform)

    zeros = jnp.zeros_like(system.y[0, 0])
    zero_score = Score(zeros[0], zeros, zeros[0])
    flags = system.varying.get("rebase")
    # Without the checkpoint, a gradient would store the intermediate values of every rebase.
    body = filter_step if flags is None else jax.checkpoint(filter_step, prevent_cse=False)
    is_converging = isinstance(system, ConvergingSystem)
    cache = build_empty_cache(belief.cov, system.y.shape[1]) if is_converging else None
    (belief, total, *_), outputs = system.scan(body, (belief, zero_score, zero_score, cache), flags)
    return ForwardPass(belief, total, *outputs)


def score_update(result: Update, step: Step) -> Score:
    """One step's score. A deterministic observation that is mispredicted has infinite squares."""
    errors, precision, log_diffuse_variance = result.errors
    magnitudes = jnp.abs(step.y) + jnp.abs(step.observation_offset)[:, None]
    magnitudes = jnp.max(jnp.where(step.is_observed[:, None], magnitudes, 0), 0)
    is_nonzero = jnp.abs(errors) > get_rounding_tolerance(errors) ** 0.5 * magnitudes
    is_impossible = (result.gain.precision == 0)[:, None] & is_nonzero
    squares = jnp.where(is_impossible, jnp.inf, precision[:, None] * errors**2)
    log_det = jnp.sum(log_diffuse_variance - jnp.log(jnp.where(precision == 0, 1, precision)))
    log_det = log_det if step.log_det is None else log_det + step.log_det
    return Score(log_det, squares.sum(0), jnp.sum(precision != 0, dtype=errors.dtype))


def _add_compensated(total: Score, compensation: Score, term: Score) -> tuple[Score, Score]:
    """Kahan's summation, without which float32 loses three digits over a long series."""
    if term.squares.dtype == jnp.float64:
        return jax.tree.map(jnp.add, total, term), compensation
    term = jax.tree.map(jnp.add, term, compensation)
    new_total = jax.tree.map(jnp.add, total, term)
    compensation = jax.tree.map(
        lambda a, b, c: jnp.where(jnp.isfinite(c), b - (c - a), 0), total, term, new_total
    )
    return new_total, jax.lax.stop_gradient(compensation)
