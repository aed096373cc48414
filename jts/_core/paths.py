"""Joint paths for a forecast that has only a distribution for each step."""

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import Tensor, accumulate_maximum, get_namespace, safe_sqrt
from jts._core.distributions import compute_normal_cdf
from jts._core.forecaster import Forecaster
from jts._core.random import draw_standard_normals


class MarginalForecaster(Forecaster):
    """A forecaster with a distribution for each step, and no model of how the steps are related."""

    @np.errstate(all="ignore")
    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Float[Tensor, "paths *batch horizon"]:
        """Paths with the forecast's distribution at each step, joined by a Gaussian copula.

        A linear model's variance grows at each step by the square of its next moving-average
        weight. The weights are read off that growth, which is exact where they are not negative:
        constant variance gives independent steps, and linear growth a random walk.
        """
        forecast = self.forecast(y, horizon, **regressors)
        variance = forecast.variance
        noise = draw_standard_normals(key, (paths, *variance.shape), variance.dtype)
        xp = get_namespace(variance, noise)
        variance = accumulate_maximum(xp.where(xp.isfinite(variance), variance, 0), -1)
        weights = safe_sqrt(xp.diff(variance, axis=-1, prepend=xp.zeros_like(variance[..., :1])))
        spectrum = xp.fft.rfft(weights, 2 * horizon) * xp.fft.rfft(noise, 2 * horizon)
        errors = xp.fft.irfft(spectrum, 2 * horizon)[..., :horizon].astype(noise.dtype)
        eps = float(np.finfo(noise.dtype).eps)
        probabilities = xp.clip(compute_normal_cdf(errors, safe_sqrt(variance)), eps, 1 - eps)
        return forecast.get_distribution().quantile(probabilities)
