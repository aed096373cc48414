"""The likelihood and the components of a given model."""

from jax.typing import DTypeLike
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_flag
from jts._core.execution import map_series
from jts._core.inputs import check_data, take_last
from jts._core.precision import apply_precision_policy
from jts._core.standardize import shift_left
from jts._core.status import warn_on_invalid_data
from jts.ets import _predict
from jts.ets._form import Form
from jts.ets._model import ETS, ETSPanel, to_terms
from jts.ets._predict import Components
from jts.ets._recursion import compute_log_densities
from jts.ets._series import build_series, pack_data
from jts.ets._terms import Terms


@apply_precision_policy("model", "x", keep_float64=("y",))
@warn_on_invalid_data("jts.ets.loglik", 1)
def loglik(
    model: ETS | ETSPanel,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    per_step: bool = False,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "..."]:
    """The Gaussian log-likelihood, given the model's initial states.

    It is -inf if a multiplicative form meets a value, a state or a prediction that is not positive.

    >>> model = jts.ets.ETS("ANN", alpha=0.5, initial_level=10.0)
    >>> jts.ets.loglik(model, [10.0, 12.0, 11.0]).round(4)
    np.float64(-4.7568)

    Args:
        model: A model or a fit. Its batch axes broadcast with those of the data.
        y: Series along the last axis. NaN before the first observation is padding. A later NaN is
            a step with an error of zero, which adds no term.
        x: Regressors.
        per_step: Whether to return each step's term, which is 0 at a missing step, and not the sum.
        dtype: `float32` to compute in single precision.
    """
    terms = to_terms(model)
    data = pack_data(y, check_data(y, x, terms.regressor_count), dtype)
    run = map_series(_compute_series_loglik, per_step=check_flag(per_step, "per_step"))
    values = run(model=terms.to_argument(), **data)
    return take_last(values, y.shape[-1]) if per_step else values


def _compute_series_loglik(
    terms: Terms, y: Array, offset: Array, x: Array | None, *, per_step: bool
) -> Array:
    form = Form.from_index(terms.form_index, terms.allows_growth)
    series = build_series(y, offset, x, terms.period)
    values = compute_log_densities(terms.to_parameters(), terms.sigma2, form, series)
    return shift_left(values[: len(y)], -series.first) if per_step else values.sum()


@apply_precision_policy("model", "x", keep_float64=("y",))
def decompose(
    model: ETS | ETSPanel,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Components:
    """The level, slope and season after each step, and the one-step errors.

    The arguments are those of `loglik`.

    >>> model = jts.ets.ETS("ANN", alpha=0.5, initial_level=10.0)
    >>> jts.ets.decompose(model, [10.0, 12.0, 11.0]).level
    array([10., 11., 11.])
    """
    return _predict.decompose(to_terms(model), y, x)
