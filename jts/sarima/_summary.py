"""A fit as text."""

from typing import Any

from jaxtyping import Float

from jts._core.arrays import Tensor
from jts._core.results import Fit, get_model
from jts._summary import format_summary
from jts.sarima._terms import AbstractSARIMA, check_model


def summary(
    fit: Fit | AbstractSARIMA,
    y: Float[Tensor, "time"] | None = None,
    x: Float[Tensor, "time k"] | None = None,
    *,
    fixed: Any = None,
    lags: int | None = None,
) -> str:
    """`jts.summary`, with standard errors that allow for `fixed` parameters.

    Args:
        fit: A result of `fit` or `auto`, or its model.
        y: The data that it was fitted to.
        x: Their regressors. The columns of a dataframe name the coefficients.
        fixed: What the fit held, as it was given to `fit`.
        lags: For the Ljung-Box test.
    """
    check_model(get_model(fit))
    return format_summary(fit, y, x, lags, fixed=fixed)
