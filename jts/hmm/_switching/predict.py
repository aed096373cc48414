"""The predictions of one series.

Given a path of states, the autoregressive part of a future value is normal. Paths multiply at each
step, so those that end in one state with a similar mean and variance are merged by matching their
moments. That keeps a forecast's mean and variance exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.distributions import NormalMixture
from jts._core.forecast import Forecast
from jts.chain.engine import compute_filtered
from jts.hmm._model import Steps
from jts.hmm._switching.likelihood import (
    Parameters,
    build_design,
    build_switching_chain,
    compute_initial,
    compute_residuals,
    expand_transition,
)

# Components for each state. The count is odd, so that equal paths fall in the middle of a bin.
_MIN_BIN_COUNT = 11
# The scale, in standard deviations, of the logistic distribution whose quantiles bound the bins.
_BIN_SCALE = 1.5
# Paths whose distributions differ by much less than this fraction of their width share a bin.
_RESOLUTION = 1e-2


class Components(NamedTuple):
    """A normal mixture for the latest values of the autoregressive part, newest first."""

    weight: Float[Array, "states bins"]
    mean: Float[Array, "states bins size"]
    cov: Float[Array, "states bins size size"]


def build_steps(y: Float[Array, "time"], x: Float[Array, "time k"] | None) -> Steps:
    """One unmasked sequence, with `y` and `x` side by side."""
    table = y[:, None] if x is None else jnp.concatenate([y[:, None], x], 1)
    is_valid = jnp.ones(len(y), bool)
    return Steps(table, is_valid, is_valid, jnp.arange(len(y)) > 0)


def pad_ar(params: Parameters) -> Float[Array, "states size"]:
    """`ar` with at least one column, so that the state vector is never empty."""
    return params.ar if params.lags else jnp.zeros_like(params.table[:, :1])


def split_levels(params: Parameters, x: Float[Array, "k"]) -> tuple[Array, Array]:
    """What each state adds inside the autoregression, and what it adds to the result."""
    levels = params.compute_levels(jnp.where(jnp.isfinite(x), x, 0))
    return (0 * levels, levels) if params.is_mean_form else (levels, 0 * levels)


def _branch_components(params: Parameters, old: Components, x: Array) -> Components:
    """Extend each component by each next state."""
    ar, bin_count = pad_ar(params), old.weight.shape[1]
    weight, mean, cov = (part.reshape(-1, *part.shape[2:]) for part in old)
    is_newest = np.arange(ar.shape[1]) == 0

    def apply_companion(rows: Array, ar: Array) -> Array:
        return jnp.where(is_newest, jnp.sum(rows * ar, -1, keepdims=True), jnp.roll(rows, 1, -1))

    def map_state(arrival: Array, ar: Array, shift: Array, variance: Array) -> Components:
        return Components(
            weight * jnp.repeat(arrival, bin_count),
            apply_companion(mean, ar) + is_newest * shift,
            apply_companion(apply_companion(cov, ar).mT, ar) + np.diag(is_newest) * variance,
        )

    return jax.vmap(map_state)(params.transition.T, ar, split_levels(params, x)[0], params.variance)


def _condition_components(prior: Components, value: Float[Array, "states"]) -> Components:
    """A Kalman update of each component on its newest value, and Bayes' rule for the weights."""
    innovation, variance = value[:, None] - prior.mean[..., 0], prior.cov[..., 0, 0]
    gain = prior.cov[..., 0] / variance[..., None]
    scores = jnp.where(prior.weight > 0, -(innovation**2) / variance / 2, -jnp.inf)
    weight = prior.weight * jnp.exp(scores - scores.max()) * jax.lax.rsqrt(variance)
    return Components(
        weight / weight.sum(),
        prior.mean + gain * innovation[..., None],
        prior.cov - gain[..., None] * prior.cov[..., None, 0, :],
    )


def _assign_bins(shares: Array, mean: Array, std: Array, count: int) -> Bool[Array, "bins n"]:
    """Bin one state's components along the main axis of their means and standard deviations."""
    width = jnp.sum(shares * std)
    offsets = jnp.stack([mean, std - width]) / jnp.where(width > 0, width, 1)
    squares = jnp.sum(shares * offsets**2, 1)
    total = squares.sum() + _RESOLUTION**2
    sign = jnp.where(jnp.sum(shares * offsets[0] * offsets[1]) < -_RESOLUTION * total, -1, 1)
    score = (offsets[0] * jnp.sqrt(squares[0]) + sign * offsets[1] * jnp.sqrt(squares[1])) / total
    return (
        jnp.minimum(jnp.floor(count * jax.nn.sigmoid(score / _BIN_SCALE)), count - 1)
        == jnp.arange(count)[:, None]
    )


def _merge_components(components: Components, bin_count: int) -> Components:
    def normalize(weight: Array) -> tuple[Array, Array]:
        total = weight.sum(-1, keepdims=True)
        is_used = total > jnp.finfo(total.dtype).eps ** 2
        return jnp.where(is_used, total, 0)[..., 0], is_used * weight / jnp.where(is_used, total, 1)

    def map_state(weight: Array, mean: Array, cov: Array) -> Components:
        shares = normalize(weight)[1]
        center = jnp.sum(shares[:, None] * mean, 0)
        mean -= center
        keys = jax.lax.stop_gradient((shares, mean[:, 0], jnp.sqrt(jnp.maximum(cov[:, 0, 0], 0))))
        totals, shares = normalize(_assign_bins(*keys, bin_count) * weight)
        merged = jnp.sum(shares[..., None] * mean, 1)
        deviations = mean - merged[:, None]
        squares = cov + deviations[..., None] * deviations[..., None, :]
        return Components(totals, center + merged, jnp.sum(shares[..., None, None] * squares, 1))

    return jax.vmap(map_state)(*components)


def filter_components(params: Parameters, steps: Steps) -> tuple[Components, Bool[Array, ""]]:
    """The mixture at the last step, and whether the data determine it.

    The chain's filter gives it at the last step that ends `lags` observed values. Any steps after
    that one run a Gaussian-sum filter.
    """
    design, time = build_design(params, steps), jnp.arange(len(steps.y))
    origin = jnp.max(jnp.where(design.run_length >= params.lags, time, -1))
    state_count, size = pad_ar(params).shape
    weight = compute_filtered(build_switching_chain(params, design))[origin]
    lagged = design.variables[:, origin]
    mean = jnp.broadcast_to(lagged[:size], (len(weight), size))
    if params.depth:
        x = lagged[params.lags + 2 :].reshape(params.depth + 1, params.coef.shape[1])
        levels = params.select_by_history(params.compute_levels(x).T)
        mean -= jnp.sum(levels * np.eye(params.depth + 1, dtype=bool), 2)[:, :size]
    bin_count = max(_MIN_BIN_COUNT, params.histories_per_state) if params.lags else 1
    padding = (0, 0), (0, bin_count - params.histories_per_state)
    start = Components(
        jnp.pad(weight.reshape(state_count, -1), padding),
        jnp.pad(mean.reshape(state_count, -1, size), (*padding, (0, 0)), "edge"),
        jnp.zeros((state_count, bin_count, size, size), mean.dtype),
    )

    def update(components: Components, row: Array) -> Components:
        prior, is_observed = (
            _branch_components(params, components, row[1:]),
            jnp.isfinite(row).all(),
        )
        value = jnp.where(
            is_observed, row[0] - split_levels(params, row[1:])[1], prior.mean[:, 0, 0]
        )
        posterior = _condition_components(prior, value)
        result = jax.tree.map(lambda new, old: jnp.where(is_observed, new, old), posterior, prior)
        return _merge_components(result, bin_count)

    def step(components: Components, t: Array) -> tuple[Components, None]:
        return jax.lax.cond(t > origin, update, lambda old, _: old, components, steps.y[t]), None

    is_defined = (origin >= 0) & jnp.isfinite(steps.y[:, 0]).any() & ~design.is_invalid
    if not params.is_mean_form:  # A missing regressor then leaves every later value unknown.
        is_defined &= ~jnp.any((time > origin) & jnp.isnan(steps.y[:, 1:]).any(1))
    return jax.lax.scan(step, start, time)[0] if params.lags else start, is_defined


def find_defined_steps(params: Parameters, x_future: Array) -> Bool[Array, "horizon"]:
    """The future steps that depend on no missing regressor."""
    is_finite, steps = jnp.isfinite(x_future).all(1), jnp.arange(len(x_future))
    if params.is_mean_form or not params.lags:
        return is_finite
    return steps < jnp.min(jnp.where(is_finite, len(steps), steps))


def _build_forecast(weights: Array, means: Array, variances: Array, is_defined: Array) -> Forecast:
    mean = jnp.sum(weights * means, 1)
    variance = jnp.sum(weights * (variances + (means - mean[:, None]) ** 2), 1)
    # An unused component gets the mixture's moments, which keeps the median's derivative finite.
    means = jnp.where(weights > 0, means, mean[:, None])
    mixture = NormalMixture(weights, means, jnp.where(weights > 0, variances, variance[:, None]))
    median = mixture.quantile(jnp.asarray(0.5, mean.dtype))
    result = Forecast(mean, median, variance, distribution=mixture)
    return jax.tree.map(lambda leaf: jnp.where(is_defined, leaf.T, jnp.nan).T, result)


def forecast_series(params: Parameters, steps: Steps, x_future: Array) -> Forecast:
    """The distribution of each step for which `x_future` has a row."""

    def step(old: Components, x: Array) -> tuple[Components, tuple[Array, ...]]:
        new = _branch_components(params, old, x)
        means = new.mean[..., 0] + split_levels(params, x)[1][:, None]
        parts = new.weight.ravel(), means.ravel(), new.cov[..., 0, 0].ravel()
        return _merge_components(new, old.weight.shape[1]), parts

    components, is_defined = filter_components(params, steps)
    weights, means, variances = jax.lax.scan(step, components, x_future)[1]
    is_defined = is_defined & find_defined_steps(params, x_future)
    return _build_forecast(weights, means, variances, is_defined)


def predict_series(params: Parameters, steps: Steps) -> Forecast:
    """The exact distribution of each step whose lags and regressors are observed."""
    design = build_design(params, steps)
    filtered = jnp.roll(compute_filtered(build_switching_chain(params, design)), 1, 0)
    weights = jnp.sum(filtered[:, :, None] * expand_transition(params), 1)
    if not params.lags:
        weights = jnp.where(design.is_linked[:, None], weights, compute_initial(params))
    means = -compute_residuals(params, design._replace(variables=design.variables.at[0].set(0))).T
    variances = jnp.broadcast_to(params.repeat_states(params.variance), means.shape)
    return _build_forecast(weights, means, variances, design.is_predictable & ~design.is_invalid)
