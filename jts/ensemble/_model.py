"""The forecaster that combines its members."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, get_namespace, is_traced
from jts._core.execution import get_batch_shape
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.inputs import check_data, check_regressors
from jts._core.parameters import parameter
from jts._core.paths import MarginalForecaster
from jts._core.pooling import Shared, map_batched, take_batched
from jts._core.series import broadcast_batch
from jts._core.status import suppress_warnings
from jts.ensemble._combine import (
    LEVELS,
    Context,
    Predictions,
    average_members,
    build_context,
    widen_members,
)

# The members' quantiles are held for this many steps of all series at once.
_MAX_CHUNK_STEPS = 1 << 17


class Calibration(eqx.Module):
    """What an ensemble learned from its whole panel.

    Attributes:
        weights: The weight of each of `names`, in a series that it suits.
        scale: The factor for the width of each distribution.
        parts: The `shared` part of each member that pools.
        names: Every member that a series may have.
        widened: The members whose intervals are widened.
        with_regressors: The members that take `x`.
    """

    weights: Float[Tensor, "members"]
    scale: Float[Tensor, ""]
    parts: dict[str, Shared]
    names: tuple[str, ...] = eqx.field(static=True)
    widened: tuple[str, ...] = eqx.field(static=True)
    with_regressors: tuple[str, ...] = eqx.field(static=True)
    periods: tuple[int, ...] = eqx.field(static=True)
    horizon: int = eqx.field(static=True)
    regressor_count: int = eqx.field(static=True)


class Ensemble(MarginalForecaster):
    """A weighted average of forecasters, quantile by quantile. Its mean is that of their means.

    Attributes:
        members: The fitted models that any series uses, by name.
        weights: Each series' weight for each of `names`. They sum to 1, or to 0 if all failed.
        shared: The pooled network and the calibration, which have no batch axes.
    """

    members: dict[str, Forecaster]
    weights: Float[Tensor, "*batch members"] = parameter(rank=1, constant=True)
    shared: Shared[Calibration] = eqx.field(kw_only=True)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the members, in the order of `weights`."""
        return self.shared.value.names

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        count = self.shared.value.regressor_count
        x_future = check_regressors(x_future, "x_future", horizon, count)
        return _predict_in_chunks(self, y, check_data(y, x, count), x_future, horizon)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        x = check_data(y, x, self.shared.value.regressor_count)
        return _predict_in_chunks(self, y, x, None, None)

    @property
    def label(self) -> np.ndarray:
        is_used = np.asarray(self.weights) > 0
        patterns, codes = np.unique(
            is_used.reshape(-1, len(self.names)), axis=0, return_inverse=True
        )
        labels = [f"Ensemble({', '.join(np.array(self.names)[pattern])})" for pattern in patterns]
        return np.array(labels, object)[codes.reshape(is_used.shape[:-1]), ...]

    @property
    def season_length(self) -> int:
        return self.shared.value.periods[-1]

    def get_parameters(self) -> dict[str, Any]:
        weights = np.moveaxis(np.where(self.weights > 0, self.weights, np.nan), -1, 0)
        pairs = zip(self.names, weights, strict=True)
        return {f"weight_{name}": values for name, values in pairs if not np.isnan(values).all()}

    def list_notes(self) -> list[str]:
        used = [name for name, weight in zip(self.names, self.weights, strict=True) if weight > 0]
        return [
            *(f"{name}: {self.members[name].label}" for name in used),
            f"The backtest scaled the intervals by {self.shared.value.scale:.2f}",
        ]


def _predict_in_chunks(
    model: Ensemble, y: Tensor, x: Tensor, x_future: Tensor, horizon: int | None
) -> Forecast:
    """`_combine_members` on chunks of a concrete panel, each of which has one batch axis."""
    arguments = {"weights": (model.weights, 1), "y": (y, 1), "x": (x, 2), "x_future": (x_future, 2)}
    shape, model_rank = get_batch_shape(**arguments), model.weights.ndim - 1
    if is_traced(model, y, x, x_future) or 0 in shape:
        return _combine_members(model, horizon, y, x, x_future)

    def take_rows(array: Any, rows: tuple, rank: int) -> np.ndarray:
        array = broadcast_batch(np.asarray(array), shape, rank)
        return array[rows] if shape else array[None]

    size, results = int(np.prod(shape)), []
    chunk_rows = max(1, _MAX_CHUNK_STEPS // (horizon or y.shape[-1]))
    for indices in np.split(np.arange(size), np.arange(chunk_rows, size, chunk_rows)):
        rows = np.unravel_index(indices, shape) if shape else ()
        chunk = map_batched(lambda a, rows=rows: take_rows(a, rows, a.ndim - model_rank), model)
        data = [
            a if a is None else take_rows(a, rows, rank) for a, rank in list(arguments.values())[1:]
        ]
        results.append(_combine_members(chunk, horizon, *data))
    return jax.tree.map(lambda *a: np.concatenate(a).reshape(shape + a[0].shape[1:]), *results)


@np.errstate(all="ignore")
def _combine_members(
    model: Ensemble, horizon: int | None, y: Tensor, x: Tensor, x_future: Tensor
) -> Forecast:
    predictions, weights, context = predict_members(model, y, x, x_future, horizon)
    return average_members(predictions, weights, model.shared.value.scale, context.minimum)


@np.errstate(all="ignore")
def predict_members(
    model: Ensemble, y: Tensor, x: Tensor, x_future: Tensor, horizon: int | None
) -> tuple[Predictions, Tensor, Context]:
    """Each member's widened forecast and weight. With no `horizon`, those of the steps of `y`."""
    calibration = model.shared.value
    xp: Any = jnp if is_traced(model, y, x, x_future) else np
    shape = get_batch_shape(weights=(model.weights, 1), y=(y, 1), x=([x, x_future], 2))
    weights = xp.moveaxis(xp.broadcast_to(model.weights, (*shape, len(model.names))), -1, 0)
    shape, dtype = (*shape, horizon or y.shape[-1]), model.weights.dtype
    means, quantiles = [], []
    for name, weight in zip(model.names, weights, strict=True):
        mean, values = xp.full(shape, np.nan, dtype), xp.full((*shape, len(LEVELS)), np.nan, dtype)
        regressors = {"x": x, "x_future": x_future} if name in calibration.with_regressors else {}
        arguments: tuple[Any, Tensor, dict] = (
            model.members.get(name),
            y,
            {k: v for k, v in regressors.items() if v is not None},
        )
        if name in model.members and xp is not np:
            mean, values = _predict_member(*arguments, horizon)
        elif name in model.members and len(rows := np.flatnonzero(weight)):
            selected: tuple[Any, Tensor, dict] = take_batched(arguments, rows)
            mean[rows], values[rows] = _predict_member(*selected, horizon)
        means.append(xp.broadcast_to(mean, shape))
        quantiles.append(xp.broadcast_to(values, (*shape, len(LEVELS))))
    context = build_context(y, horizon, calibration.periods[-1])
    context = jax.tree.map(lambda leaf: leaf.astype(dtype), context)
    predictions = Predictions(xp.stack(means), xp.stack(quantiles))
    is_widened = np.isin(model.names, calibration.widened)
    return *widen_members(predictions, weights[..., None], is_widened, context), context


def _predict_member(
    member: Any, y: Tensor, regressors: dict, horizon: int | None
) -> tuple[Tensor, Tensor]:
    with suppress_warnings():
        if horizon is None:
            forecast = member.predict_in_sample(y, **regressors)
        else:
            forecast = member.forecast(y, horizon, **regressors)
    if not is_traced(forecast):  # Arithmetic on JAX arrays would compile.
        forecast = jax.tree.map(np.asarray, forecast)
    return forecast.mean, get_namespace(forecast).moveaxis(forecast.quantile(LEVELS), 0, -1)
