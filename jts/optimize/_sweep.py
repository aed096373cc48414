"""Verifying a minimum by a line search along each of a set of conjugate directions.

The first trial along a direction is the step for which the gradient predicts the smallest decrease
that matters, so no parameter needs a known scale. Each direction is made conjugate to those before
it from the observed changes in the gradient (Hestenes 1980), which finds narrow valleys. A point
from which no direction gives that decrease has a negligible Newton decrement.

On a kink of the loss, each of those directions can go uphill although some other goes down. So if
the trials cross a kink, further directions come from BFGS updates on the gradients around the
point, which turn towards any that descends (Guo & Lewis 2018).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jts._core.arrays import safe_reciprocal
from jts.optimize._tolerance import compute_threshold

MAX_DENSE_SIZE = 100
_MAX_LEAF_GROUPS = 16
_MAX_FAILED_TRIALS = 24
_MAX_GROWTH = 30
_KINK_DIRECTIONS_PER_GROUP = 12
# Looser than the optimiser's own tolerance, so that a correct claim passes at the first attempt.
_TOLERANCE_FACTOR = 16


class Evaluation(NamedTuple):
    """A flat vector of parameters, with the loss and its gradient there."""

    point: Float[Array, "n"]
    value: Float[Array, ""]
    gradient: Float[Array, "n"]


class Criterion(NamedTuple):
    """The arguments of `compute_threshold` that do not depend on the point.

    Attributes:
        first_order: The optimiser converges slowly, so a minimum of 0 is not pursued to rounding.
    """

    initial_value: Float[Array, ""]
    tolerance: Any
    first_order: bool = False

    def compute_threshold(self, at: Evaluation) -> Float[Array, ""]:
        tolerance = _TOLERANCE_FACTOR * self.tolerance
        return compute_threshold(
            *(at.point, at.gradient, at.value, self.initial_value, tolerance), self.first_order
        )


class Bracket(NamedTuple):
    """The step on trial, between the longest that was too short and the shortest too long."""

    step: Float[Array, ""]
    lower: Float[Array, ""]
    upper: Float[Array, ""]
    failures: Int[Array, ""]


class Sweep(NamedTuple):
    """The state of one pass over the directions.

    Attributes:
        best: The last accepted point.
        directions: One for each group of parameters. Past those, on a kink, it is the factor `B` of
            an inverse Hessian `B.T @ B`.
        position: The index of the direction that is being searched.
        bracket: The state of that search.
        curvature: An estimate of the diagonal of the Hessian.
        decrease: The total decrease in the loss. It is 0 if no trial was accepted.
        max_gradient: The largest size that each entry of the gradient has had.
        has_kink: Whether a trial has crossed a jump in the gradient.
    """

    best: Evaluation
    directions: Float[Array, "groups n"]
    position: Int[Array, ""]
    bracket: Bracket
    curvature: Float[Array, "n"]
    decrease: Float[Array, ""]
    max_gradient: Float[Array, "n"]
    has_kink: Bool[Array, ""]

    def is_finished(self) -> Bool[Array, ""]:
        count = len(self.directions)
        return (
            self.position
            >= count + self.has_kink * (count > 1) * _KINK_DIRECTIONS_PER_GROUP * count
        )

    def get_direction(self) -> Float[Array, "n"]:
        """The current direction, signed to point downhill."""
        direction = jax.lax.dynamic_index_in_dim(self.directions, self.position, keepdims=False)
        slopes = jnp.sum(self.directions * self.best.gradient, 1, keepdims=True)
        is_conjugate = self.position < len(self.directions)
        direction = jnp.where(is_conjugate, direction, jnp.sum(slopes * self.directions, 0))
        return jnp.where(jnp.sum(direction * self.best.gradient) > 0, -direction, direction)

    def get_trial(self) -> Float[Array, "n"]:
        return self.best.point + self.bracket.step * self.get_direction()


def group_parameters(params: PyTree) -> Bool[np.ndarray, "groups n"]:
    """A group for each parameter or, in a large model, for each leaf."""
    sizes = [leaf.size for leaf in jax.tree.leaves(params) if leaf.size]
    if sum(sizes) <= MAX_DENSE_SIZE:
        return np.eye(sum(sizes), dtype=bool)
    labels = np.repeat(np.arange(len(sizes)) % _MAX_LEAF_GROUPS, sizes)
    return labels == np.arange(labels.max() + 1)[:, None]


def start_sweep(best: Evaluation, groups: np.ndarray, criterion: Criterion) -> Sweep:
    directions = jnp.where(groups, best.gradient, 0)
    largest = jnp.max(jnp.abs(directions), 1, keepdims=True)
    directions = jnp.where(largest > 0, directions / jnp.where(largest > 0, largest, 1), groups)
    zero = jnp.zeros_like(best.value)
    bracket = Bracket(zero, zero, zero, jnp.int32(0))
    sweep = Sweep(
        best,
        directions,
        jnp.int32(0),
        bracket,
        jnp.zeros_like(best.point),
        zero,
        jnp.abs(best.gradient),
        jnp.array(False),
    )
    return _open_bracket(sweep, criterion, zero)


def _open_bracket(sweep: Sweep, criterion: Criterion, min_step: Array) -> Sweep:
    slope = -jnp.sum(sweep.get_direction() * sweep.best.gradient)
    step = jnp.maximum(criterion.compute_threshold(sweep.best) / slope, min_step)
    # With a slope of 0 the point may be a saddle, and the bracket finds the scale from any step.
    step = jnp.where(jnp.isfinite(step), step, (sweep.best.value != 0).astype(step.dtype))
    zero = jnp.zeros_like(step)
    return sweep._replace(bracket=Bracket(step, zero, zero + jnp.inf, jnp.int32(0)))


def _update_kink_factor(
    sweep: Sweep, trial: Evaluation, is_cut: Array, has_advanced: Array
) -> Sweep:
    """Start the factor after the last conjugate direction, or update it with a failed trial."""
    best, factor = sweep.best, sweep.directions
    count, size = factor.shape
    rows = np.eye(size, dtype=bool) if count == size else factor != 0
    initial = jnp.where(
        rows, jnp.where(best.gradient < 0, -1, 1) * safe_reciprocal(sweep.max_gradient), 0
    )
    step, change = sweep.get_direction(), trial.gradient - best.gradient
    slope, curvature = -jnp.sum(step * best.gradient), jnp.sum(step * change)
    weights = change / curvature + best.gradient * jax.lax.rsqrt(slope) * jax.lax.rsqrt(curvature)
    updated = factor - jnp.sum(factor * weights, 1, keepdims=True) * step
    is_cut &= jnp.isfinite(updated).all()
    factor = jnp.where(is_cut, updated, factor)
    # The trial is so near that its gradient is a subgradient at the best point too.
    return sweep._replace(
        best=best._replace(gradient=jnp.where(is_cut, trial.gradient, best.gradient)),
        directions=jnp.where(has_advanced & (sweep.position == count), initial, factor),
    )


def advance_sweep(sweep: Sweep, trial: Evaluation, criterion: Criterion) -> Sweep:
    """Take the evaluation at `sweep.get_trial()`, and choose the next trial."""
    best, (step, lower, upper, failures) = sweep.best, sweep.bracket
    threshold = criterion.compute_threshold(best)
    displacement, change = trial.point - best.point, trial.gradient - best.gradient
    predicted = -jnp.sum(displacement * best.gradient)
    remaining = -jnp.sum(displacement * trial.gradient)
    curvature = predicted - remaining
    # Where rounding hides the change in the loss, the final slope gives a lower bound on it.
    rounding = 8 * jnp.finfo(step.dtype).eps * jnp.abs(best.value)
    decrease = best.value - trial.value
    # The trapezoid rule is exact for a quadratic. On a kink it misses by up to `curvature / 2`.
    is_kink = jnp.abs(decrease - (predicted + remaining) / 2) > jnp.maximum(
        jnp.abs(curvature) / 64, rounding / 4
    )
    decrease = jnp.where(jnp.abs(decrease) <= rounding, remaining, decrease)
    is_finite = jnp.isfinite(trial.value + remaining)
    accepted = is_finite & (decrease > 0.1 * jnp.maximum(predicted, threshold))

    # A trial far uphill may have crossed a basin, as from a plateau or a saddle point.
    max_increase = jnp.maximum(threshold, criterion.tolerance * jnp.abs(best.value))
    max_increase *= jnp.finfo(step.dtype).eps ** -0.4
    too_long = ~is_finite | (-decrease > max_increase) | (predicted > 2 * threshold)
    too_short = ~too_long & (remaining >= 0) & (decrease >= 0)
    lower, upper = jnp.where(too_short, step, lower), jnp.where(too_long, step, upper)
    unresolved = (too_long | too_short) & jnp.isfinite(upper) & (upper > 1.05 * lower)
    finished = ~accepted & ~(unresolved & (failures < _MAX_FAILED_TRIALS))

    shrink = jnp.where(
        predicted > 2 * threshold,
        jnp.clip(predicted / (2 * (predicted - decrease)), 0.1, 0.5),
        jnp.clip(jnp.sqrt(max_increase / jnp.abs(decrease)) / 4, 1e-3, 0.5),
    )
    shorter = step * jnp.where(is_finite & ~jnp.isnan(shrink), shrink, 1e-3)
    retry = jnp.where(lower > 0, jnp.sqrt(lower) * jnp.sqrt(upper), shorter)
    growth = jnp.where(curvature > 0, jnp.abs(remaining) / curvature, jnp.inf)

    is_measured = finished & ~too_long & (curvature > 0)
    is_conjugate = sweep.position < len(sweep.directions)
    weights = jnp.where(is_measured & is_conjugate, change / curvature, 0)
    is_later = jnp.arange(len(sweep.directions), dtype=jnp.int32) > sweep.position
    overlaps = jnp.where(is_later, jnp.sum(sweep.directions * weights, 1), 0)
    updated = Sweep(
        jax.tree.map(lambda new, old: jnp.where(accepted, new, old), trial, best),
        sweep.directions - overlaps[:, None] * jnp.where(too_long, 0, displacement),
        sweep.position + finished.astype(jnp.int32),
        Bracket(retry, lower, upper, failures + 1),
        sweep.curvature + weights * jnp.where(too_long, 0, change),
        sweep.decrease + jnp.where(accepted, decrease, 0),
        jnp.where(
            too_long, sweep.max_gradient, jnp.maximum(sweep.max_gradient, jnp.abs(trial.gradient))
        ),
        sweep.has_kink | (~too_long & is_kink),
    )
    updated = _update_kink_factor(updated, trial, is_measured & ~is_conjugate, finished)
    min_step = jnp.where(accepted, step * jnp.minimum(growth, _MAX_GROWTH), 0)
    opened = _open_bracket(updated, criterion, min_step).bracket
    bracket = jax.tree.map(
        lambda new, old: jnp.where(accepted | finished, new, old), opened, updated.bracket
    )
    return updated._replace(bracket=bracket)
