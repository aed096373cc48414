"""Prewhitening, by a filter that the model supplies."""

from typing import Any

from jaxtyping import Float

from jts._core.arrays import Tensor
from jts._core.inputs import check_series
from jts._core.precision import apply_precision_policy


@apply_precision_policy("model", keep_float64=("y",))
def prewhiten(
    model: Any, y: Float[Tensor, "*batch time"], *, dtype: Any = None
) -> Float[Tensor, "*batch time"]:
    """Apply to `y` the filter that turns the model's own series into white noise.

    Fit a model to an input, and filter both the input and the output. Their cross-correlations are
    then proportional to the impulse response from one to the other.

    The filter is exact at the start and across gaps. It removes the mean or the drift of `y`, and
    ignores the model's own constant and regression. The result is NaN where `y` is, and at the
    steps that differencing uses up.

    >>> jts.stats.prewhiten(jts.sarima.SARIMA(order=(0, 1, 0)), [1.0, 2.0, 5.0, 7.0]).round(6)
    array([nan, -1.,  1.,  0.])

    Args:
        model: A SARIMA model or its fit, or any model with a method `prewhiten(y)`.
        y: Series.
        dtype: The precision to compute in.
    """
    if not hasattr(model, "prewhiten"):
        raise TypeError(f"model must be a SARIMA model or its fit, got {type(model).__name__}.")
    check_series(y)
    return model.prewhiten(y)
