"""Fitting a dynamic linear model to each series of a panel."""

from typing import Any, Literal

import equinox as eqx
import jax
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from jts import optimize
from jts._core.arrays import (
    Tensor,
    check_integer,
    check_optimizer,
    get_namespace,
    is_traced,
)
from jts._core.checksum import record_checksum
from jts._core.derivatives import stop_gradients
from jts._core.execution import choose_devices, is_accelerator, map_series
from jts._core.fixed import fix_constants, fix_parameters
from jts._core.inputs import check_history
from jts._core.lengths import round_up_length
from jts._core.parameters import get_declared_ranks
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, get_model
from jts._core.status import warn_statuses
from jts.dlm import _differenced as differenced
from jts.dlm._count_fit import fit_counts
from jts.dlm._counts import read_counts
from jts.dlm._data import (
    CentredData,
    build_panel,
    drop_collinear,
    find_span,
    pad_to_bucket,
    prepare_data,
)
from jts.dlm._gaussian_fit import fit_gaussian
from jts.dlm._importance import DEFAULT_PATHS, draw_normals
from jts.dlm._laplace import compute_laplace_loglik
from jts.dlm._model import DLM, Component
from jts.dlm._regressors import anchor_interventions
from jts.dlm._result import DLMFit
from jts.dlm._system import (
    check_model,
)
from jts.kalman.engine import compute_general_loglik
from jts.optimize import Uncertainty
from jts.stats.engine import choose_box_cox

_MAX_SEARCHES = 3
_PILOT_STEPS = 2048


def fit(
    model: DLM | Component | Fit[DLM],
    y: Float[Tensor, "*batch time"],
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    box_cox: Float[Tensor, "*batch"] | Literal["auto"] | None = None,
    start: DLM | Fit[DLM] | None = None,
    fixed: Any = None,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 500,
    key: PRNGKeyArray | None = None,
    paths: int = DEFAULT_PATHS,
    dtype: DTypeLike | None = None,
) -> DLMFit:
    """Maximise the exact diffuse likelihood of each series. A variance may come out as exactly 0.

    For counts, the likelihood is its Laplace approximation, unless `key` is given.

    >>> y = [10, 12, 11, 15, 16, 18, 17, 22]
    >>> fit = jts.dlm.fit(jts.dlm.Level() + jts.dlm.Noise(), y, fixed={"noise": 0})
    >>> print(fit.model["level"].variance.round(4))
    7.4286

    Args:
        model: A sum of components. Its values are one start among several.
        y: The series, with NaN where a value is missing.
        x: The columns of the model's regressions. A step with a NaN among them counts as missing.
        box_cox: A power to transform by (0 is the log), or `"auto"` to choose one for each series.
            By default it is that of `model` or `start`.
        start: An earlier fit of the model, whose values replace its own for each series. It may
            also be given as `model`.
        fixed: What to hold. Names, such as `"noise"`, `"slope_variance"` or `"cycle.period"`, are
            held at the model's values. A dict gives the values, with NaN for an entry left free.
        optimizer: Any Optax transformation. The default is BFGS.
        max_steps: The most evaluations in the search from one start.
        key: For counts, go on to maximise the estimate by importance sampling.
        paths: How many paths of the states that estimate draws.
        dtype: `float32` to compute in single precision.
    """
    check_integer(max_steps, "max_steps", 1)
    model = check_model(get_model(model))
    if start is not None:
        if not isinstance(start := get_model(start), DLM) or start.slices != model.slices:
            raise ValueError(f"start must be a fit of a model with the components {model.names}.")
        model = start
    if not jax.tree.leaves(model):
        raise ValueError("model has no variance to fit: add dlm.Noise() or dlm.Level().")
    if hasattr(type(y), "iloc"):
        model = model.locate_dates(y)
    model, fixed_mask = fix_parameters(model, fixed)
    # The kernel sees only the transformed series, and no names of regressors.
    fixed_mask = DLM(fixed_mask.components, model.names)
    options = {"optimizer": check_optimizer(optimizer), "max_steps": max_steps}
    result = _fit(model, fixed_mask, y, x, box_cox, (key, paths), options, dtype=dtype)
    warn_statuses(result.status, "jts.dlm.fit")
    return result


def estimate_uncertainty(
    model: DLM | Fit[DLM],
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    fixed: Any = None,
    dtype: DTypeLike | None = None,
) -> Uncertainty[DLM]:
    """Standard errors, the covariance and draws of the fitted parameters, from the exact Hessian.

    A variance of exactly 0 counts as known. The regression coefficients are states, so their
    standard errors are `fit.stderr`, and `forecast` includes their uncertainty.

    Args:
        model: A fit, or its model.
        y: The data that it was fitted to.
        x: Their regressors.
        fixed: What the fit held, as it was given to `fit`.
        dtype: `float32` to compute in single precision.
    """
    return _estimate_uncertainty({"fit": model}, y, x, fixed, dtype=dtype)


@apply_precision_policy("inputs", "x", keep_float64=("y",))
def _estimate_uncertainty(
    inputs: dict[str, Any], y: Tensor, x: Tensor, fixed: Any, *, dtype: Any = None
) -> Uncertainty[DLM]:
    model = check_model(get_model(inputs["fit"]))
    data = prepare_data(model, y, x, dtype)
    fit = inputs["fit"] if isinstance(inputs["fit"], Fit) else model
    options: Any = {"fixed": fixed, "ranks": (1, 2), "dtype": dtype}
    return optimize.estimate_uncertainty(_compute_loss, fit, data.y, data.columns, **options)


def _compute_loss(model: DLM, y: Array, columns: Tensor) -> Float[Array, ""]:
    if model.family is not None:
        return -compute_laplace_loglik(model, read_counts(model, y, columns))
    return -compute_general_loglik(build_panel(model, y, drop_collinear(model, y, columns)[0]))


@apply_precision_policy("model", "x", keep_float64=("y",))
@record_checksum(y_rank=1)
def _fit(
    model: DLM,
    fixed_mask: DLM,
    y: Tensor,
    x: Tensor,
    box_cox: Any,
    sampling: tuple[Any, int],
    options: dict[str, Any],
    *,
    dtype: Any = None,
) -> DLMFit:
    check_history(y)
    if (
        dtype == np.float32
        and _runs_on_cpu(model, y, x)
        and differenced.needs_float64(model, round_up_length(y.shape[-1]))
    ):
        # The float32 alternative is the filter, which is over ten times slower.
        result = _fit(model, fixed_mask, y, x, box_cox, sampling, options, dtype=np.float64)
        return jax.tree.map(
            lambda a: a.astype(dtype) if eqx.is_inexact_array(a) else a, jax.device_get(result)
        )
    if box_cox is not None:
        power = choose_box_cox(box_cox, y, round(model.season_length), dtype)
        model = check_model(model.replace_box_cox(power))
    data, model = (
        pad_to_bucket(model, prepare_data(model, y, x, dtype)),
        model.replace_box_cox(None),
    )
    fixed_mask = fix_constants(model, fixed_mask)
    options = options | {"max_searches": _MAX_SEARCHES}
    normals = draw_normals(model, data.y, *sampling)
    if y.shape[-1] > 2 * _PILOT_STEPS:
        # The starts are compared on the last steps, and only the best goes on to all the data.
        columns = None if data.columns is None else data.columns[..., -_PILOT_STEPS:, :]
        recent = data._replace(y=data.y[..., -_PILOT_STEPS:], columns=columns)
        pilot = _fit_data(*stop_gradients((model, fixed_mask, recent)), options).model
        xp = get_namespace(pilot, model)
        model = jax.tree.map(
            lambda new, old, is_fixed: xp.where(xp.isfinite(new) & ~is_fixed, new, old),
            pilot,
            model,
            fixed_mask,
        )
        options["max_searches"] = 1
    result = _fit_data(model, fixed_mask, data, options, normals)
    model = anchor_interventions(result.model, find_span(y), result.objective)
    if data.power is not None:
        xp = get_namespace(data.power, result.status)
        model = model.replace_box_cox(xp.broadcast_to(data.power[..., 0], result.status.shape))
    residuals = result.residuals[..., -y.shape[-1] :]
    return eqx.tree_at(lambda fit: (fit.model, fit.residuals), result, (model, residuals))


def _runs_on_cpu(*arrays: Any) -> bool:
    return not (
        is_traced(arrays) or is_accelerator(choose_devices(arrays, fills_accelerator=True)[0])
    )


def _fit_data(
    model: DLM, fixed_mask: DLM, data: CentredData, options: dict, normals: Tensor = None
) -> DLMFit:
    arguments: Any = data.get_arguments(model) | {"fixed": (fixed_mask, get_declared_ranks(model))}
    if model.family is not None:
        return map_series(fit_counts, **options)(**arguments, key=(normals, None))
    arguments["centre"] = data.centre, 0
    gap_capacity = differenced.choose_routes(model, data.y, data.columns)
    return map_series(fit_gaussian, gap_capacity=gap_capacity, **options)(**arguments)
