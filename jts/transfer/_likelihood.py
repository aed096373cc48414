"""The likelihood of a model, and the uncertainty that its curvature implies."""

import dataclasses
from typing import Any

import jax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts import optimize, sarima
from jts._core.arrays import Tensor, is_traced
from jts._core.fixed import fix_parameters
from jts._core.inputs import pad_to_bucket, route_by_gaps
from jts._core.precision import apply_precision_policy
from jts._core.status import warn_on_invalid_data
from jts.sarima.engine import compute_series_loglik
from jts.transfer._filters import mask_undefined_steps
from jts.transfer._regression import (
    AbstractTransferModel,
    build_regression,
    check_inputs,
    compute_response,
    compute_series_response,
)


@apply_precision_policy("model", "x", keep_float64=("y",))
@warn_on_invalid_data("jts.transfer.loglik", y_rank=1)
def loglik(
    model: AbstractTransferModel,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"],
    *,
    per_step: bool = False,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The exact log-likelihood of `y` given `x`: `sarima.loglik` of `y` less the response.

    A step whose numerator needs an input that is not in `x` counts as missing. With `per_step`,
    the result is each step's term, as `(..., time)`.
    """
    response = compute_response(model, y, check_inputs(model, y, x))
    return sarima.loglik(build_regression(model), y, response, per_step=per_step, dtype=dtype)


@apply_precision_policy("model", "y", "x")
def estimate_uncertainty(
    model: AbstractTransferModel,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"],
    *,
    fixed: Any = None,
    dtype: DTypeLike | None = None,
) -> optimize.Uncertainty:
    """Standard errors, the covariance and draws of the parameters, from the exact Hessian.

    A coefficient of exactly 0, such as that of an input which the fit left out, counts as known.

    Args:
        model: A fit, or its model.
        y: The output that it was fitted to.
        x: The inputs.
        fixed: What the fit held, as it was given to `fit`.
        dtype: `float32` to compute in single precision.
    """
    x = check_inputs(model, y, x)
    y, x = pad_to_bucket(mask_undefined_steps(model.filters, y, x), x)
    loss = _Loss(has_gaps=is_traced(y) or bool(route_by_gaps(y).index.any()))
    mask = jax.tree.map(lambda leaf, m: m | (leaf == 0), model, fix_parameters(model, fixed)[1])
    options: Any = {"fixed": mask, "dtype": dtype}
    return optimize.estimate_uncertainty(loss, model, y, x, ranks=(1, 2), **options)


@dataclasses.dataclass(frozen=True)
class _Loss:
    """The negative log-likelihood of one series. Equal instances share a compilation."""

    has_gaps: bool

    def __call__(self, model: AbstractTransferModel, y: Array, x: Array) -> Float[Array, ""]:
        response = compute_series_response(model, y, x)[:, None]
        regression = build_regression(model)
        return -compute_series_loglik(regression, (y, None), response, has_gaps=self.has_gaps)
