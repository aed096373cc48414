"""Preparing a panel for a model: checks, centring, padding, and collinear regressors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core import boxcox, inputs
from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.execution import get_batch_shape, is_off_host, map_series
from jts._core.forecast import Forecast, build_box_cox_forecast
from jts._core.lengths import round_up_length
from jts._core.regression import Orthogonalized, orthogonalize
from jts._core.series import is_large_panel
from jts.dlm._system import (
    Span,
    build_regressors,
    build_state_space,
    find_diffuse_columns,
    find_regressor_states,
    is_static,
    map_states,
)
from jts.kalman import StateSpace, forecast
from jts.kalman.engine import KalmanPanel

if TYPE_CHECKING:
    from jts.dlm._model import DLM

MIN_LONG_SERIES_STEPS = 1024


class CentredData(NamedTuple):
    """Series less their centres, which a diffuse level makes harmless and float32 needs.

    With a Box-Cox `power`, they are `transform_relative(y, power, reference)` less its centre.
    """

    y: Float[Tensor, "*batch time"]
    columns: Float[Tensor, "*batch time k"] | None
    centre: Float[Tensor, "*batch"]
    power: Float[Tensor, "*batch 1"] | None = None
    reference: Float[Tensor, "*batch 1"] = None

    def get_arguments(self, model: DLM) -> dict[str, tuple[Any, Any]]:
        model = model.replace_box_cox(None)
        return {"model": (model, "model"), "y": (self.y, 1), "x": (self.columns, 2)}

    def compute_shift(self) -> Float[Tensor, "*batch 1"]:
        """What the centring removed from the level."""
        shift = self.centre[..., None]
        return shift if self.power is None else shift + boxcox.transform(self.reference, self.power)

    def restore_forecast(self, mean: Tensor, variance: Tensor) -> Forecast:
        """The forecast of the data, from the moments of the centred series."""
        mean = (mean + self.centre[..., None]).astype(self.y.dtype)
        if self.power is None:
            return Forecast.normal(mean, variance)
        return build_box_cox_forecast(mean, variance, self.power, self.reference.astype(mean.dtype))

    @np.errstate(all="ignore")
    def restore_values(self, values: Tensor) -> Tensor:
        """Values of the centred series, in the units of the data."""
        values = values + self.centre[..., None]
        if self.power is not None:
            values = boxcox.inverse_relative(values, self.power, self.reference)
        return values.astype(self.y.dtype)


def find_level_name(model: DLM) -> str | None:
    """The component whose diffuse start absorbs a shift of the data, if there is one."""
    if model.family is not None:
        return None
    return next(
        (name for name, part in model.terms if part.absorbs_shift and not part.has_prior), None
    )


def prepare_data(model: DLM, y: Tensor, x: Tensor, dtype: Any) -> CentredData:
    inputs.check_history(y)
    if (length := y.shape[-1]) == 0:
        raise ValueError(f"y must have shape (..., time), with a step or more, got {y.shape}.")
    columns = build_regressors(model, x, np.arange(length), find_span(y), dtype)
    has_level, xp = find_level_name(model) is not None, get_namespace(y)
    power = reference = None
    if model.box_cox is not None:
        get_batch_shape(y=(y, 1), box_cox=(model.box_cox, 0))  # Raises unless they broadcast.
        power = model.box_cox[..., None]
        reference = boxcox.choose_reference(y) if has_level else xp.ones_like(y[..., :1])
        with np.errstate(all="ignore"):
            y = boxcox.transform_relative(y, power, reference)
    centre = inputs.find_first_value(y) if has_level else xp.zeros(y.shape[:-1], y.dtype)
    data = CentredData(
        inputs.subtract_and_cast(y, centre, dtype), columns, centre, power, reference
    )
    # A long series stays unpadded for the engine's steady-state routes.
    return pad_to_bucket(model, data) if length < MIN_LONG_SERIES_STEPS else data


def pad_to_bucket(model: DLM, data: CentredData) -> CentredData:
    """Pad concrete series on the left, so that nearby lengths share a compilation."""
    exact = is_large_panel(data.y) or is_traced(model, data)
    y, columns = inputs.pad_to_bucket(data.y, data.columns, exact=exact, round_up=round_up_length)
    return data._replace(y=y, columns=columns)


def find_span(y: Tensor) -> Span:
    first = (~get_namespace(y).isnan(y)).argmax(-1)
    # Series that start together share their columns.
    return Span(first if is_traced(first) or np.any(first) else np.array(0), y.shape[-1])


def build_step_mask(y: Array, columns: Tensor) -> Bool[Array, "time"]:
    """False before the first observation, so that padding changes nothing."""
    return jnp.arange(len(y)) >= jnp.argmax(inputs.find_observed(y, columns))


def build_diffuse_design(model: DLM, y: Array, columns: Tensor) -> Float[Array, "states time"]:
    """Each diffuse state's effect on the observations, with regressors last and 0 where missing."""
    state_space = build_state_space(model, None)
    assert state_space.observation is not None
    diffuse = np.flatnonzero(
        (np.array(state_space.starts) == "diffuse") & ~find_regressor_states(model)
    )

    def advance(row: Array, is_valid: Array) -> tuple[Array, Array]:
        return jnp.where(is_valid, jnp.sum(row[:, None] * state_space.transition, 0), row), row

    rows = jax.lax.scan(advance, state_space.observation[0], build_step_mask(y, columns))[1][
        :, diffuse
    ]
    if columns is not None:
        rows = jnp.concatenate([rows, jnp.where(find_diffuse_columns(model), columns, 0)], 1)
    return jnp.where(inputs.find_observed(y, columns), rows.T, 0)


def orthogonalize_design(variables: Float[Array, "states time"]) -> Orthogonalized:
    floor = jnp.finfo(variables.dtype).eps ** 1.4 * jnp.sum(variables**2, 1)
    return orthogonalize(variables, len(variables), floor=floor)


def drop_collinear(model: DLM, y: Array, columns: Tensor) -> tuple[Tensor, Tensor]:
    """Zero each static regressor that the diffuse states and earlier regressors already span."""
    is_static_column = map_states(model, is_static)[find_regressor_states(model)]
    if not is_static_column.any():
        return columns, np.zeros(len(is_static_column), bool)
    variables = build_diffuse_design(model, y, columns)
    is_finite = jnp.isfinite(jnp.sum(variables**2, 1))
    is_collinear = (
        is_static_column
        & (~orthogonalize_design(variables).kept & is_finite)[-len(is_static_column) :]
    )
    return jnp.where(is_collinear, 0 * columns, columns), is_collinear


def build_panel(model: DLM, y: Array, columns: Tensor, noise: Tensor = None) -> KalmanPanel:
    """One series' model, data and mask for `jts.kalman`."""
    state_space = build_state_space(model, columns, banded=True, noise=noise)
    state_space = jax.tree.map(lambda leaf: leaf.astype(y.dtype), state_space)
    return KalmanPanel(state_space, y[:, None, None], None, build_step_mask(y, columns))


def forecast_last_steps(panel: KalmanPanel, horizon: int) -> tuple[Array, Array]:
    """The mean and variance of the last `horizon` steps of one series, given those before them."""
    result = forecast(panel.model, panel.y[:-horizon, 0], horizon, mask=panel.mask[:-horizon])
    return result.mean[:, 0], result.variance[:, 0]


def build_state_spaces(model: DLM) -> StateSpace:
    """The state-space form of a batch of models that have no regressors."""
    return map_series(build_state_space, banded=True)(model=(model, "model"), x=(None, 2))


def build_long_state_space(model: DLM, data: CentredData) -> StateSpace | None:
    """The state-space form, if the steady-state routes of `jts.kalman` may apply."""
    is_long = data.y.shape[-1] >= MIN_LONG_SERIES_STEPS and data.columns is None
    if not is_long or is_off_host(model, data) or np.isnan(data.y[..., 0]).any():
        return None
    result = build_state_spaces(model)
    total_variance = result.observation_cov[..., 0, 0] + result.transition_cov.sum((-2, -1))
    return result if (total_variance > 0).all() else None
