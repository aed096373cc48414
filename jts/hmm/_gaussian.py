"""Gaussian emissions, with any components missing."""

import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, as_float, get_namespace, is_traced
from jts._core.constraints import covariance, positive
from jts._core.execution import is_true_in_any_lane, select_form
from jts._core.ldl import LDL, factorize_ldl
from jts._core.parameters import parameter
from jts.chain.engine import map_steps, sum_outer_products
from jts.hmm._emissions import (
    Independent,
    Observations,
    Summarized,
    as_state_table,
    compute_extent,
    compute_moments,
    flatten_lanes,
    sum_components,
)

_LOG_2PI = math.log(2 * math.pi)
_MIN_RELATIVE_STD = 1e-7


def compute_variance_floor(extent: Float[Array, "2 k"], shift: Tensor = 0) -> Float[Array, "k"]:
    """The smallest variance: that of 1e-7 of the data's range, plus their rounding error."""
    limits, (low, high) = jnp.finfo(extent.dtype), extent
    width = _MIN_RELATIVE_STD * (high - low) + 8 * limits.eps * jnp.maximum(-low, high)
    # Moments about a mean that then moves by `shift` lose `eps * shift**2` to cancellation.
    return jnp.maximum(width**2 + limits.tiny / limits.eps, 4 * limits.eps * shift**2)


class Gaussian(Independent):
    """Independent normal components.

    Attributes:
        mean: `(states, k)`, or `(states,)` for one number a step.
        variance: The same shape, or one number for all.
    """

    mean: Float[Tensor, "states k"] = parameter(rank=2)
    variance: Float[Tensor, "states k"] = parameter(positive, rank=2)

    def __init__(self, mean: Any, variance: Any) -> None:
        self.mean = mean = as_state_table(mean, "mean")
        variance = as_float(variance, "variance")
        if variance.ndim == 0:
            variance = variance + get_namespace(variance).zeros(mean.shape[-2:], variance.dtype)
        self.variance = variance = as_state_table(variance, "variance")
        if variance.shape[-2:] != mean.shape[-2:]:
            raise ValueError(
                f"variance must have the shape of mean, {mean.shape}, got {variance.shape}. For "
                "covariance matrices use FullGaussian."
            )
        if not is_traced(variance) and not np.all(np.asarray(variance) > 0):
            raise ValueError("variance must be positive.")

    @property
    def size(self) -> int:
        return self.mean.shape[-1]

    def log_prob(self, y: Observations) -> Float[Array, "time states"]:
        def compute_term(value: Array, mean: Array, variance: Array) -> Array:
            return (value - mean) ** 2 * (-0.5 / variance) - (jnp.log(variance) + _LOG_2PI) / 2

        return sum_components(compute_term, y, self.mean, self.variance)

    def summarize(self, y: Array, weights: Array) -> tuple[Array, ...]:
        return compute_moments(y, weights, self.mean, 2)

    def update(self, summary: tuple[Array, ...], extent: Array, fixed: Self) -> Self:
        totals, deviations, squares = summary
        shift = jnp.where(fixed.mean | (totals == 0), 0, deviations / totals)
        floor = compute_variance_floor(extent, shift)
        variance = jnp.maximum(squares / totals - shift**2, floor)
        variance = jnp.where(fixed.variance | (totals == 0), self.variance, variance)
        return eqx.tree_at(lambda e: (e.mean, e.variance), self, (self.mean + shift, variance))

    def sample(self, key: PRNGKeyArray, states: Int[Array, "time"]) -> Observations:
        mean = jnp.asarray(self.mean)[states]
        noise = jax.random.normal(key, mean.shape, mean.dtype)
        return mean + jnp.sqrt(self.variance)[states] * noise

    def collapsed(self, y: Observations) -> Bool[Array, ""]:
        return jnp.any(self.variance <= 1.01 * compute_variance_floor(compute_extent(y)))


def _factorize_observed(cov: Array, observed: Bool[Array, "k"]) -> LDL:
    """The factors of the observed block of `cov`, with the identity in place of the rest."""
    identity = jnp.eye(len(cov), dtype=cov.dtype)
    return factorize_ldl(jnp.where(observed[:, None] & observed, cov, identity))


def _compute_log_density(deviations: Float[Array, "time k"], cov: Array, observed: Array) -> Array:
    _, inverse_lower, variances = _factorize_observed(cov, observed)
    innovations = _multiply(jnp.where(observed, deviations, 0), inverse_lower.T)
    terms = innovations**2 / variances + jnp.log(variances) + _LOG_2PI
    return -jnp.where(observed, terms, 0).sum(1) / 2


def _multiply(rows: Float[Array, "time k"], matrix: Float[Array, "k k"]) -> Array:
    if len(matrix) > 8:
        return rows @ matrix
    return jnp.sum(rows.T[:, :, None] * matrix[:, None], 0)  # This form can run inline.


class FullGaussian(Summarized):
    """Correlated normal components. A missing one is integrated out.

    Attributes:
        mean: `(states, k)`.
        cov: `(states, k, k)`.
    """

    mean: Float[Tensor, "states k"] = parameter(rank=2)
    cov: Float[Tensor, "states k k"] = parameter(covariance, rank=3)

    def __check_init__(self) -> None:
        if self.mean.ndim < 2 or self.cov.shape[-3:] != (*self.mean.shape[-2:], self.size):
            raise ValueError(
                f"mean must be (states, k) and cov (states, k, k), got {self.mean.shape} and "
                f"{self.cov.shape}."
            )
        if not is_traced(self.cov):
            cov = np.asarray(self.cov)
            with np.errstate(invalid="ignore", divide="ignore"):
                std = np.sqrt(np.diagonal(cov, 0, -2, -1))
                correlation = cov / std[..., None] / std[..., None, :]
            is_symmetric = np.allclose(correlation, correlation.mT, atol=1e-5)
            if not (is_symmetric and np.all(np.linalg.eigvalsh(correlation) > 0)):
                raise ValueError("cov must be symmetric and positive definite.")

    @property
    def size(self) -> int:
        return self.mean.shape[-1]

    def log_prob(self, y: Observations) -> Float[Array, "time states"]:
        def compute_densities(y: Array, observed: Array) -> Array:
            def map_state(mean: Array, cov: Array) -> Array:
                return _compute_log_density(jnp.where(observed, y, 0) - mean, cov, observed)

            return jax.vmap(map_state, out_axes=1)(self.mean, self.cov)

        return jax.lax.cond(
            is_true_in_any_lane(jnp.isnan(y).any()),
            lambda: map_steps(lambda row: compute_densities(row[None], ~jnp.isnan(row))[0], y),
            lambda: compute_densities(y, jnp.ones(self.size, bool)),
        )

    def summarize(self, y: Array, weights: Array) -> tuple[Array, ...]:
        y, weights = flatten_lanes(y), flatten_lanes(weights)

        def map_state(state: tuple[Self, Array]) -> tuple[Array, ...]:
            old, weight = state
            imputed, missing_cov = jax.lax.cond(
                is_true_in_any_lane(jnp.isnan(y).any()),
                lambda: old._impute(y, weight),
                lambda: (y, jnp.zeros_like(old.cov)),
            )
            deviations = imputed - old.mean
            squares = sum_outer_products(weight[:, None] * deviations, deviations)
            return weight.sum(), weight @ deviations, squares + missing_cov

        return jax.lax.map(map_state, (self, weights.T))

    def update(self, summary: tuple[Array, ...], extent: Array, fixed: Self) -> Self:
        def map_state(old: Self, fixed: Self, total: Array, sums: Array, squares: Array) -> tuple:
            shift = jnp.where(fixed.mean | (total == 0), 0, sums / total)
            floor = compute_variance_floor(extent, shift)
            cov = squares / total - shift[:, None] * shift
            # The likelihood is a product of regressions, so flooring each one's variance is exact.
            lower, _, variances = factorize_ldl(cov, min_pivots=_compute_pivot_floor(cov, floor))
            cov = _multiply(lower * variances, lower.T)
            cov = jnp.where(fixed.cov | (total == 0), old.cov, (cov + cov.T) / 2)
            return old.mean + shift, cov

        updated = jax.vmap(map_state)(self, fixed, *summary)
        return eqx.tree_at(lambda e: (e.mean, e.cov), self, updated)

    def _impute(self, y: Observations, weight: Float[Array, "time"]) -> tuple[Array, Array]:
        """In one state: `y` with missing values imputed, and their summed covariance."""

        def step(missing_cov: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
            row, observed = pair[0], ~jnp.isnan(pair[0])
            _, inverse_lower, variances = _factorize_observed(self.cov, observed)
            cross_cov = _multiply(inverse_lower, jnp.where(observed[:, None], self.cov, 0))
            gain = cross_cov.T / variances
            expected = self.mean + gain @ (inverse_lower @ jnp.where(observed, row - self.mean, 0))
            remaining = (self.cov - _multiply(gain, cross_cov)) * (~observed[:, None] & ~observed)
            return missing_cov + pair[1] * remaining, jnp.where(observed, row, expected)

        def impute_in_batches() -> tuple[Array, Array]:
            missing_cov, imputed = map_steps(lambda pair: step(zeros, pair), (y, weight))
            return imputed, missing_cov.sum(0)

        zeros = jnp.zeros_like(self.cov)
        return select_form(
            cpu=lambda: jax.lax.scan(step, zeros, (y, weight))[::-1], accelerator=impute_in_batches
        )

    def sample(self, key: PRNGKeyArray, states: Int[Array, "time"]) -> Observations:
        factors = jax.vmap(factorize_ldl)(self.cov)
        roots = jnp.sqrt(factors.pivots)[:, :, None] * factors.lower.mT
        noise = jax.random.normal(key, (len(states), self.size), roots.dtype)
        shocks = map_steps(lambda pair: pair[0] @ roots[pair[1]], (noise, states))
        return jnp.asarray(self.mean)[states] + shocks

    def collapsed(self, y: Observations) -> Bool[Array, ""]:
        def map_state(cov: Array) -> Array:
            min_pivots = _compute_pivot_floor(cov, floor)
            return factorize_ldl(cov, min_pivots=min_pivots).pivots <= 1.1 * min_pivots

        floor = compute_variance_floor(compute_extent(y))
        return jax.vmap(map_state)(self.cov).any()


def _compute_pivot_floor(cov: Array, floor: Array) -> Array:
    return jnp.maximum(floor, jnp.finfo(cov.dtype).eps ** (2 / 3) * jnp.diagonal(cov))
