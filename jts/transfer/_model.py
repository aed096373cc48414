"""The transfer model as a `Forecaster`."""

from typing import Any

from jaxtyping import PRNGKeyArray

from jts._core.arrays import Tensor
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.inputs import check_regressors
from jts._core.regressor_names import replace_regressor_names
from jts._core.results import LikelihoodBasis
from jts._core.series import append_future
from jts.sarima import SARIMA
from jts.transfer._filters import RationalFilter, count_initial_states
from jts.transfer._likelihood import estimate_uncertainty
from jts.transfer._regression import (
    AbstractTransferModel,
    build_regression,
    check_inputs,
    compute_response,
)


class TransferModel(AbstractTransferModel, Forecaster):
    """An output as the sum of a filtered version of each input, and SARIMA noise.

    >>> response = jts.transfer.RationalFilter([2.0], [0.5], delay=1)
    >>> model = jts.transfer.TransferModel([response], jts.sarima.SARIMA(mean=10.0))
    >>> jts.forecast(model, [10.0, 10.0], 3, x=[0.0, 1.0], x_future=[1.0, 1.0, 1.0]).mean
    array([12. , 13. , 13.5])

    Attributes:
        filters: A `RationalFilter` for each column of `x`.
        noise: A `SARIMA` without `beta`. It holds the constant and any Box-Cox power of `y`.
        initial: The initial state: the shocks, from the first counted step on, that the product of
            the denominators turns into the transient of earlier inputs. `None` is no transient.
    """

    def __check_init__(self) -> None:
        if not self.filters or not all(isinstance(part, RationalFilter) for part in self.filters):
            raise TypeError("filters must list a jts.transfer.RationalFilter for each input.")
        if not isinstance(self.noise, SARIMA) or self.noise.beta is not None:
            raise TypeError("noise must be a jts.sarima.SARIMA without beta.")
        count = count_initial_states(self.filters)
        if self.initial is not None and self.initial.shape[-1:] != (count,):
            raise ValueError(f"initial must have shape (..., {count}), got {self.initial.shape}.")

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        regressors = self._split_response(y, horizon, x, x_future)
        return build_regression(self).forecast(y, horizon, **regressors)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        response = compute_response(self, y, check_inputs(self, y, x))
        return build_regression(self).predict_in_sample(y, x=response)

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        regressors = self._split_response(y, horizon, **regressors)
        return build_regression(self).sample_paths(y, horizon, key=key, paths=paths, **regressors)

    def _split_response(
        self, y: Tensor, horizon: int, x: Tensor = None, x_future: Tensor = None
    ) -> dict[str, Tensor]:
        x, length = check_inputs(self, y, x), y.shape[-1]
        x_future = check_regressors(x_future, "x_future", horizon, len(self.filters))
        response = compute_response(self, y, append_future(x, x_future))
        return {"x": response[..., :length, :], "x_future": response[..., length:, :]}

    @property
    def label(self) -> str:
        orders = (
            f"(b={part.delay}, s={len(part.lags) - 1}, r={part.denominator_order})"
            for part in self.filters
        )
        return f"Transfer{''.join(orders)} + {self.noise.label}"

    @property
    def season_length(self) -> float:
        return self.noise.season_length

    @property
    def arma_term_count(self) -> int:
        return self.noise.arma_term_count

    def get_parameters(self) -> dict[str, Any]:
        """`omega0`, ..., `delta1`, ... for each input, and the parameters of the noise."""
        names = self.regressor_names or [f"x{index + 1}" for index in range(len(self.filters))]
        parameters = {}
        for name, part in zip(names, self.filters, strict=True):
            suffix = f"_{name}" * (len(self.filters) > 1)
            for term, values, first_lag in (("omega", part.omega, 0), ("delta", part.delta, 1)):
                if values is not None:
                    for index in range(values.shape[-1]):
                        parameters[f"{term}{first_lag + index}{suffix}"] = values[..., index]
        return parameters | self.noise.get_parameters()

    def estimate_standard_errors(
        self, y: Tensor, *, x: Tensor = None, fixed: Any = None
    ) -> dict[str, Any]:
        errors = estimate_uncertainty(self, y, x, fixed=fixed).stderr
        return replace_regressor_names(errors, self.regressor_names).get_parameters()

    def describe_likelihood(self) -> LikelihoodBasis:
        """That of the noise, for `jts.compare_fits`."""
        return self.noise.describe_likelihood()
