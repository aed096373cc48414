"""Standard errors from the curvature of the likelihood."""

from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.execution import map_series
from jts._core.fixed import fix_parameters
from jts._core.ldl import factorize_ldl
from jts._core.precision import apply_precision_policy
from jts.sarima._likelihood import compute_series_loglik
from jts.sarima._series import check_data, pack_data
from jts.sarima._terms import AbstractSARIMA, check_model

Model = TypeVar("Model", bound=AbstractSARIMA)


@apply_precision_policy("model", "x", keep_float64=("y",))
def stderr(
    model: Model,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    fixed: Any = None,
    dtype: DTypeLike | None = None,
) -> Model:
    """Standard errors from the exact Hessian, as a model with one in place of each parameter.

    What was not estimated gets NaN: the Box-Cox power, anything in `fixed`, and any lag or
    regressor whose coefficient is exactly zero. So does a parameter in which the model is not at
    a maximum.

    >>> y = [10.0, 12, 11, 15, 16, 18, 17, 22]
    >>> model = jts.sarima.fit(y, (0, 1, 0), constant=True).model
    >>> print(jts.sarima.stderr(model, y).drift.round(3))
    0.801

    Args:
        model: A fitted model.
        y: The data that it was fitted to.
        x: Their regressors.
        fixed: What the fit held, as it was given to `fit`.
        dtype: `float32` to compute in single precision.
    """
    check_model(model)
    data = pack_data(y, check_data(y, x, model), dtype)
    run = map_series(_compute_series_stderr, has_gaps=data.route_by_gaps())
    return run(
        model=(model, "model"),
        fixed=(fix_parameters(model, fixed)[1], "model"),
        **data.get_arguments(),
    )


def _compute_series_stderr(
    model: Any, fixed_mask: Any, y: tuple, x: Array | None, *, has_gaps: bool
) -> Any:
    is_float = jax.tree.map(eqx.is_inexact_array, model)
    params, orders = eqx.partition(model, is_float)
    values, unravel = ravel_pytree(params)
    free = _find_estimated(model, params) & ~ravel_pytree(eqx.filter(fixed_mask, is_float))[0]

    def compute_loglik(values: Array) -> Array:
        return compute_series_loglik(eqx.combine(unravel(values), orders), y, x, has_gaps=has_gaps)

    both = free[:, None] & free
    information = jnp.where(
        both, -jax.hessian(compute_loglik)(values), jnp.eye(values.size, dtype=values.dtype)
    )
    # A negative pivot is kept, so that only the parameters that it affects get NaN.
    factors = factorize_ldl(information, tolerances=jnp.full_like(values, -jnp.inf))
    errors = jnp.where(free, jnp.sqrt(factors.compute_inverse_diagonal()), jnp.nan)
    return eqx.combine(unravel(errors), orders)


def _find_estimated(model: Any, params: Any) -> Bool[Array, "n"]:
    def is_estimated(path: tuple, leaf: Array) -> Array:
        name = path[0].name
        if name not in ("mean", "drift"):
            return (leaf != 0) & (name not in ("box_cox", "mean_residue"))
        if isinstance(model.order, tuple):  # Not a SARIMAPanel, which has both terms.
            return jnp.array(True)
        return model.constant & (model.differences().count_factors() == (name == "drift"))

    return ravel_pytree(jax.tree.map_with_path(is_estimated, params))[0]
