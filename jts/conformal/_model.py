"""A forecaster whose intervals are order statistics of another's past errors."""

from typing import Any

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import Tensor, get_namespace, safe_divide
from jts._core.distributions import Distribution, take_from_last_axis
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.inputs import find_observed
from jts._core.parameters import parameter
from jts._core.results import LikelihoodBasis, describe_likelihood


class SymmetricErrors(Distribution):
    """`centre` plus or minus one of the sorted absolute `errors`, or beyond them infinity."""

    centre: Float[Tensor, "*shape"]
    errors: Float[Tensor, "*shape origins"]

    def quantile(self, probability: Tensor) -> Tensor:
        xp = get_namespace(self, probability)
        count = xp.isfinite(self.errors).sum(-1)
        # The margin keeps a rounded level, such as 2 * 0.975 - 1, from taking the next rank.
        rank = xp.ceil((count + 1) * (xp.abs(2 * probability - 1) - 1e-7)).astype(np.int32)
        error = take_from_last_axis(self.errors, xp.clip(rank - 1, 0, self.errors.shape[-1] - 1))
        error = xp.where(rank > count, xp.inf, xp.where(rank > 0, error, 0))
        return self.centre + xp.where(probability < 0.5, -error, error)

    def cdf(self, value: Tensor) -> Tensor:
        xp, deviation = get_namespace(self, value), (value - self.centre)[..., None]
        is_inside = xp.where(deviation < 0, self.errors < -deviation, self.errors <= deviation)
        fraction = is_inside.sum(-1) / (xp.isfinite(self.errors).sum(-1) + 1)
        result = xp.where(deviation[..., 0] < 0, 1 - fraction, 1 + fraction) / 2
        return xp.where(xp.isnan(deviation[..., 0]), xp.nan, result).astype(self.centre.dtype)


class Conformal(Forecaster):
    """A model with the intervals that its backtest errors call for. Its mean is unchanged.

    With n errors at a step, an interval of level p is the mean plus or minus the
    `ceil((n + 1) p)`-th smallest. That is infinite if n is too small: 95% needs 19. Steps count
    from the last observation, so missing values at the end of `y` use up steps of the backtest.

    Attributes:
        model: The forecaster of the mean. It also gives the fitted values and sample paths.
        errors: Each step's absolute errors in ascending order, and then NaN for missing ones.
    """

    model: Forecaster
    errors: Float[Tensor, "*batch horizon origins"] = parameter(rank=2, constant=True)

    def forecast(self, y: Tensor, horizon: int, **regressors: Tensor) -> Forecast:
        if horizon > self.errors.shape[-2]:
            raise ValueError(
                f"horizon must be at most the backtest's {self.errors.shape[-2]}, got {horizon}."
            )
        mean = self.model.forecast(y, horizon, **regressors).mean
        xp, (step_count, origin_count) = get_namespace(self, mean), self.errors.shape[-2:]
        gap = find_observed(y, regressors.get("x"))[..., ::-1].argmax(-1, keepdims=True)
        steps = xp.broadcast_to(gap + np.arange(horizon), mean.shape)[..., None]
        errors = xp.broadcast_to(self.errors, (*mean.shape[:-1], step_count, origin_count))
        errors = xp.take_along_axis(errors, xp.minimum(steps, step_count - 1), -2)
        errors = xp.where(steps < step_count, errors, xp.nan)
        counts = xp.isfinite(errors).sum(-1, dtype=mean.dtype)
        variance = safe_divide((xp.where(xp.isfinite(errors), errors, 0) ** 2).sum(-1), counts)
        variance = xp.where(counts > 0, variance, xp.inf)
        return Forecast(mean, mean, variance, distribution=SymmetricErrors(mean, errors))

    def predict_in_sample(self, y: Tensor, **regressors: Tensor) -> Forecast:
        return self.model.predict_in_sample(y, **regressors)

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        return self.model.sample_paths(y, horizon, key=key, paths=paths, **regressors)

    @property
    def label(self) -> str | np.ndarray:
        return "Conformal " + self.model.label

    @property
    def season_length(self) -> float:
        return self.model.season_length

    @property
    def arma_term_count(self) -> int:
        return self.model.arma_term_count

    def get_parameters(self) -> dict[str, Any]:
        return self.model.get_parameters()

    def describe_likelihood(self) -> LikelihoodBasis:
        """That of the wrapped model, whose likelihood the fit reports."""
        return describe_likelihood(self.model)
