"""The parameter region of one form, as a vector that an optimiser can move.

The vector holds alpha, beta, gamma and phi as fractions of their ranges, then the initial level and
slope, all seasonal states but the last, and any regression coefficients.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor, safe_divide
from jts.ets._form import Form
from jts.ets._recursion import (
    Parameters,
    State,
    standardize_parameters,
)
from jts.ets._series import Series

BOUNDED_COUNT = 4
# The bounds of R's `ets`.
_MIN_SMOOTHING = 1e-4
_MIN_PHI, _MAX_PHI = 0.8, 0.98


class Constraints(NamedTuple):
    """A caller's limits on the parameters. `fixed` is NaN for each parameter to estimate."""

    fixed: Parameters
    max_beta: Float[Tensor, ""]


def _fix_absent_terms(fixed: Parameters, form: Form) -> Parameters:
    """`fixed`, with the terms that `form` lacks fixed too."""
    level, slope, season = fixed.initial
    return fixed._replace(
        beta=jnp.where(form.has_trend, fixed.beta, 0),
        gamma=jnp.where(form.has_season, fixed.gamma, 0),
        phi=jnp.where(form.is_damped, fixed.phi, 1),
        initial=State(
            level, jnp.where(form.has_trend, slope, 0), jnp.where(form.has_season, season, 0)
        ),
    )


def _fill_free(value: Array, fixed: Tensor) -> Array:
    return jnp.where(jnp.isnan(fixed), value, fixed)


def join_point(fractions: Array, initial: State, coef: Array | None) -> Float[Array, "n"]:
    parts = [fractions, jnp.stack([initial.level, initial.slope]), initial.season[:-1]]
    return jnp.concatenate(parts if coef is None else [*parts, coef])


def has_stable_roots(parameters: Parameters, period: int) -> Bool[Array, ""]:
    """Whether old observations lose their weight, as R tests it for a trend with a season.

    The Schur-Cohn recursion tests that the roots of the discount matrix lie in the unit circle.
    """
    alpha, beta, gamma, phi = jax.lax.stop_gradient(parameters[:4])
    lag = jnp.arange(period + 2, dtype=jnp.uint32)
    inner = alpha + beta - alpha * phi
    ends = [1, alpha + beta - phi, inner + gamma - 1, phi * (1 - alpha - gamma)]
    conditions = [lag == 0, lag == 1, lag == period, lag == period + 1]
    for condition, value in zip(conditions, ends, strict=True):
        inner = jnp.where(condition, value, inner)
    # A root may lie on the circle, and rounding blurs its edge by about the square root of eps.
    radius = 1 + float(jnp.finfo(alpha.dtype).eps) ** 0.5
    polynomial = inner * (radius ** -jnp.arange(period + 2.0)).astype(alpha.dtype)

    def step_down(carry: Any, _: None) -> tuple[Any, None]:
        forward, backward, is_stable = carry
        ratio = backward[0] / forward[0]
        reduced = jnp.append((backward - ratio * forward)[1:], 0)
        return (forward - ratio * backward, reduced, is_stable & (jnp.abs(ratio) < 1)), None

    start = (polynomial, polynomial[::-1], jnp.array(True))
    return jax.lax.scan(step_down, start, length=period + 1)[0][2]


class Problem(NamedTuple):
    """One form on one series, in whose standardised units `fixed` is."""

    series: Series
    form: Form
    fixed: Parameters
    max_beta: Float[Array, ""]

    @classmethod
    def from_index(
        cls, series: Series, index: Array, constraints: Constraints, allows_growth: bool
    ) -> Self:
        form = Form.from_index(index, allows_growth)
        if series.period == 1:  # A constant flag saves the divisions of a multiplicative season.
            form = form._replace(has_seasonal_factors=False)
        fixed = standardize_parameters(constraints.fixed, form, series)
        return cls(series, form, _fix_absent_terms(fixed, form), constraints.max_beta)

    def _get_ranges(self, alpha: Any) -> list[tuple[Any, Any]]:
        """The bounds of the smoothing parameters: `beta <= alpha` and `gamma <= 1 - alpha`."""
        low, fixed = _MIN_SMOOTHING, self.fixed
        return [
            (
                jnp.where(fixed.beta > low, fixed.beta, low),
                1 - jnp.where(fixed.gamma > low, fixed.gamma, low),
            ),
            (jnp.minimum(low, self.max_beta), jnp.minimum(alpha, self.max_beta)),
            (low, 1 - alpha),
            (_MIN_PHI, _MAX_PHI),
        ]

    def build_parameters(self, point: Float[Array, "n"]) -> Parameters:
        def interpolate(i: int, alpha: Any) -> Array:
            low, high = self._get_ranges(alpha)[i]
            return _fill_free(low + point[i] * (high - low), fixed[i])

        fixed, period = self.fixed, self.series.period
        level, slope, season, coef = jnp.split(point[BOUNDED_COUNT:], [1, 2, period + 1])
        total = jnp.where(self.form.has_seasonal_factors, period, 0).astype(point.dtype)
        initial = State(level[0], slope[0], jnp.append(season, total - season.sum()))
        alpha = interpolate(0, 0)
        return Parameters(
            alpha,
            interpolate(1, alpha),
            interpolate(2, alpha),
            interpolate(3, alpha),
            jax.tree.map(_fill_free, initial, fixed.initial),
            None if fixed.coef is None else _fill_free(coef, fixed.coef),
        )

    def build_point(self, parameters: Parameters) -> Float[Array, "n"]:
        """The inverse of `build_parameters`, with each smoothing parameter clipped to its range."""
        ranges = zip(parameters, self._get_ranges(parameters.alpha), strict=False)
        fractions = jnp.stack([safe_divide(x - low, high - low) for x, (low, high) in ranges])
        return join_point(jnp.clip(fractions, 0, 1), parameters.initial, parameters.coef)

    def count_parameters(self) -> Int[Array, ""]:
        """How many parameters are estimated, with the variance. A free season has a known sum."""
        count = sum(jnp.isnan(leaf).sum(dtype=jnp.int32) for leaf in jax.tree.leaves(self.fixed))
        return count + 1 - jnp.isnan(self.fixed.initial.season).all()

    def to_loglik(self, loss: Array) -> Float[Array, ""]:
        """The log-likelihood in the units of the data."""
        constant = jnp.log(self.series.scale) + (1 + float(np.log(2 * np.pi))) / 2
        return -loss - self.series.nobs * constant

    def get_min_loss(self) -> Float[Array, ""]:
        """The loss of a fit that leaves only rounding errors."""
        return self.series.nobs * jnp.log(self.series.noise)

    def is_admissible(self, parameters: Parameters) -> Bool[Array, ""]:
        """Within the bounds, only a form with a trend and a season can fail this test."""
        if self.series.period == 1:
            return jnp.array(True)
        is_tested = jnp.isnan(self.fixed.beta) & self.form.has_season
        return ~is_tested | has_stable_roots(parameters, self.series.period)

    def combine_loss(self, parameters: Parameters, squares: Array, log_scales: Array) -> Array:
        """The negative log-likelihood at the best variance, less a constant."""
        count, tiny = self.series.nobs, jnp.finfo(squares.dtype).tiny
        loss = count / 2 * jnp.log(jnp.maximum(squares / count, tiny)) + log_scales
        is_feasible = jnp.isfinite(loss) & self.is_admissible(parameters)
        return jnp.where(is_feasible, jnp.maximum(loss, self.get_min_loss()), jnp.inf)
