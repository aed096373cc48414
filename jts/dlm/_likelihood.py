"""The likelihood and the residuals of a given model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jax.typing import DTypeLike
from jaxtyping import Array, Float, PRNGKeyArray

from jts import kalman
from jts._core.arrays import Tensor, check_flag, is_traced
from jts._core.execution import get_batch_shape, map_series
from jts._core.precision import apply_precision_policy
from jts._core.status import warn_on_invalid_data
from jts.dlm._count_filter import compute_pearson_residuals
from jts.dlm._counts import read_counts
from jts.dlm._data import (
    build_long_state_space,
    build_panel,
    build_state_spaces,
    build_step_mask,
    drop_collinear,
    pad_to_bucket,
    prepare_data,
)
from jts.dlm._differenced import (
    choose_likelihood_routes,
    compute_differenced_loglik,
    compute_differenced_residuals,
    difference_series,
    find_moving_average,
)
from jts.dlm._importance import DEFAULT_PATHS, compute_count_loglik, draw_normals
from jts.dlm._system import (
    check_model,
)
from jts.kalman.engine import (
    MIN_STEADY_STEPS,
    KalmanPanel,
    can_segment,
    compute_innovations,
    compute_traced_loglik,
)

if TYPE_CHECKING:
    from jts.dlm._model import DLM, Component


@apply_precision_policy("model", "x", keep_float64=("y",))
@warn_on_invalid_data("jts.dlm.loglik", y_rank=1)
def loglik(
    model: DLM | Component,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    per_step: bool = False,
    key: PRNGKeyArray | None = None,
    paths: int = DEFAULT_PATHS,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The exact diffuse log-likelihood, as `jts.kalman.loglik` defines it.

    With `per_step`, the result is each step's term, as `(..., time)`, and 0 at missing steps.
    With `box_cox`, it is the likelihood of the transformed series. For counts, it is the Laplace
    approximation or, with a `key`, the estimate by importance sampling from `paths` draws.

    >>> print(jts.dlm.loglik(jts.dlm.Level(0.5) + jts.dlm.Noise(2.0), [4, np.nan, 5, 7]).round(4))
    -4.1751
    """
    model = check_model(model)
    data, model = prepare_data(model, y, x, dtype), model.replace_box_cox(None)
    normals = draw_normals(model, data.y, key, paths)
    if model.family is not None:
        if check_flag(per_step, "per_step"):
            raise ValueError("per_step needs a Gaussian model: that of counts has no exact terms.")
        return map_series(_compute_series_count_loglik)(
            **data.get_arguments(model), key=(normals, None)
        )
    if check_flag(per_step, "per_step"):
        run = map_series(_compute_series_loglik, per_step=True)
        return run(**pad_to_bucket(model, data).get_arguments(model))[..., -y.shape[-1] :]
    if (state_space := build_long_state_space(model, data)) is not None:
        return kalman.loglik(state_space, data.y[..., None], dtype=dtype)
    get_batch_shape(**data.get_arguments(model))  # Raises if the batch axes do not broadcast.
    is_long = y.shape[-1] >= MIN_STEADY_STEPS and data.columns is None
    if is_long and is_traced(model, data) and find_moving_average(model, y.shape[-1]) is None:
        mask = map_series(build_step_mask)(y=(data.y, 1), x=(None, 2))
        return compute_traced_loglik(build_state_spaces(model), data.y[..., None], None, mask)
    data = pad_to_bucket(model, data)
    routes = choose_likelihood_routes(model, data.y, data.columns)
    return map_series(_compute_series_loglik, differenced=routes)(**data.get_arguments(model))


def _compute_series_count_loglik(model: DLM, y: Array, columns: Array, normals: Tensor) -> Array:
    return compute_count_loglik(model, read_counts(model, y, columns), normals)


def _compute_series_loglik(
    model: DLM, y: Array, columns: Tensor, *, differenced: bool = False, per_step: bool = False
) -> Float[Array, ""]:
    if differenced:
        return compute_differenced_loglik(model, y)
    panel = build_panel(model, y, drop_collinear(model, y, columns)[0])
    return kalman.loglik(panel.model, y[:, None], mask=panel.mask, per_step=per_step)


@apply_precision_policy("model", "x", keep_float64=("y",))
def residuals(
    model: DLM | Component,
    y: Float[Tensor, "*batch time"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch time"]:
    """The standardised one-step errors. They are NaN at missing and diffuse steps."""
    model = check_model(model)
    data, model = prepare_data(model, y, x, dtype), model.replace_box_cox(None)
    if (state_space := build_long_state_space(model, data)) is not None:
        panel = KalmanPanel(state_space, data.y[..., None, None], None, None)
        if can_segment(panel):
            return compute_innovations(panel)[..., 0]
    data = pad_to_bucket(model, data)
    get_batch_shape(**data.get_arguments(model))  # Raises if the batch axes do not broadcast.
    routes = choose_likelihood_routes(model, data.y, data.columns)
    run = map_series(_compute_series_residuals, differenced=routes)
    return run(**data.get_arguments(model))[..., -y.shape[-1] :]


def _compute_series_residuals(
    model: DLM, y: Array, columns: Tensor, *, differenced: bool
) -> Float[Array, "time"]:
    if differenced and (form := find_moving_average(model, len(y))) is not None:
        return compute_differenced_residuals(form, model, difference_series(form, y, None, 0))
    if model.family is not None:
        return compute_pearson_residuals(model, read_counts(model, y, columns))
    panel = build_panel(model, y, drop_collinear(model, y, columns)[0])
    return compute_innovations(panel)[:, 0]
