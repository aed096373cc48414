"""The intermittent-demand models as `Forecaster`s."""

import abc
import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jts._core.arrays import Tensor, check_choice, get_namespace, safe_divide, safe_sqrt
from jts._core.constraints import interval, positive
from jts._core.execution import map_series, mark_light
from jts._core.forecast import Forecast
from jts._core.inputs import check_data, pad_to_bucket, take_last
from jts._core.parameters import parameter
from jts._core.paths import MarginalForecaster
from jts._core.status import Status, classify_status
from jts.intermittent._distribution import HurdleLogNormal
from jts.intermittent._recursions import (
    Demand,
    read_demand,
    smooth_aggregates,
    smooth_demands,
    smooth_prefixes,
    sum_earlier,
)

CROSTON_METHODS = {"croston": "Croston", "sba": "SBA", "tsb": "TSB"}


class AbstractDemandModel(MarginalForecaster):
    """A model whose future steps are independent, each with the same `HurdleLogNormal`."""

    size_variation: eqx.AbstractVar[Tensor]

    @abc.abstractmethod
    def estimate_demand(self, demand: Demand, in_sample: bool) -> tuple[Array, Array]:
        """The probability and the mean size of a demand, at each step or at the one after them."""

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        step = self._predict(y, x, in_sample=False)
        return jax.tree.map(lambda leaf: get_namespace(leaf).repeat(leaf, horizon, -1), step)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return self._predict(y, x, in_sample=True)

    @np.errstate(all="ignore")
    def _predict(self, y: Tensor, x: Tensor, in_sample: bool) -> Forecast:
        check_data(y, x, 0)
        padded = pad_to_bucket(y.astype(self.size_variation.dtype, copy=False))[0]
        run = map_series(_predict_series, in_sample=in_sample)
        outputs = run(model=(self, "model"), y=(padded, 1))
        count = y.shape[-1] if in_sample else 1
        probability, size, status = (take_last(output, count) for output in outputs)
        xp, variation = get_namespace(size), self.size_variation[..., None]
        log_std = xp.broadcast_to(safe_sqrt(xp.log1p(variation)), size.shape)
        distribution = HurdleLogNormal(probability, size / xp.sqrt(1 + variation), log_std)
        mean, median = probability * size, distribution.quantile(np.array(0.5))
        variance = mean * size * (1 + variation - probability)
        result = Forecast(mean, median, variance, distribution=distribution)
        result = jax.tree.map(lambda leaf: xp.where(status == Status.OK, leaf, xp.nan), result)
        return dataclasses.replace(result, confirmed_status=status)


@mark_light
def _predict_series(model: AbstractDemandModel, y: Array, *, in_sample: bool) -> tuple[Array, ...]:
    demand = read_demand(y)
    probability, size = model.estimate_demand(demand, in_sample)
    nobs = sum_earlier(demand.is_observed) if in_sample else demand.is_observed.sum(keepdims=True)
    has_nan_parameter = jnp.isnan(sum(leaf.sum() for leaf in jax.tree.leaves(model)))
    is_invalid = demand.is_invalid | (has_nan_parameter & (nobs > 0))
    return probability, demand.scale * size, classify_status(nobs=nobs, is_invalid=is_invalid)


class Croston(AbstractDemandModel):
    """Separate smoothing of the sizes of demands and of how often they occur.

    Attributes:
        alpha: The smoothing weight of the sizes.
        occurrence_alpha: That of the intervals between demands or, in TSB, of their probability.
        size_variation: The variance of a size, divided by its squared mean.
        method: `"croston"`, `"sba"` or `"tsb"`.
    """

    alpha: Float[Tensor, "*batch"] = parameter(interval(0, 1), default=0.1)
    occurrence_alpha: Float[Tensor, "*batch"] = parameter(interval(0, 1), default=0.1)
    size_variation: Float[Tensor, "*batch"] = parameter(positive, default=0.0)
    method: str = eqx.field(static=True, default="croston", converter=str.lower)

    def __check_init__(self) -> None:
        check_choice(self.method, "method", tuple(CROSTON_METHODS))

    def estimate_demand(self, demand: Demand, in_sample: bool) -> tuple[Array, Array]:
        probability, size = smooth_demands(demand, self.alpha, self.occurrence_alpha, self.method)
        steps = np.s_[:-1] if in_sample else np.s_[-1:]
        return probability[steps], size[steps]

    @property
    def label(self) -> str:
        return CROSTON_METHODS[self.method]


class Aggregation(AbstractDemandModel):
    """The mean demand rate over exponential smoothers of blocks of steps: ADIDA or IMAPA.

    Attributes:
        alpha: The smoothing weight at each level.
        levels: The number of steps in a block at each level, or 0 for an unused entry.
        size_variation: The variance of a size, divided by its squared mean.
    """

    alpha: Float[Tensor, "*batch levels"] = parameter(interval(0, 1), rank=1)
    levels: Float[Tensor, "*batch levels"] = parameter(rank=1, constant=True)
    size_variation: Float[Tensor, "*batch"] = parameter(positive, default=0.0)

    def __check_init__(self) -> None:
        if not np.shape(self.alpha)[-1:] == np.shape(self.levels)[-1:] != ():
            shapes = f"{np.shape(self.alpha)} and {np.shape(self.levels)}"
            raise ValueError(f"alpha and levels must have one entry for each level, got {shapes}.")

    def estimate_demand(self, demand: Demand, in_sample: bool) -> tuple[Array, Array]:
        levels, values = jnp.round(self.levels), demand.values
        if in_sample:
            rates = jax.lax.map(lambda x: smooth_prefixes(demand, *x), (self.alpha, levels))
            total, count = sum_earlier(values), sum_earlier(values > 0).astype(values.dtype)
        else:
            rates = smooth_aggregates(demand, self.alpha, levels)[0][:, None]
            total, count = values.sum(), demand.count_demands()
        rate = jnp.mean(rates, 0, where=levels[:, None] > 0)
        # The rate can exceed the mean size, and then a demand occurs at every step.
        size = jnp.maximum(safe_divide(total, count), rate)
        return safe_divide(rate, size), size

    @property
    def label(self) -> str:
        return "ADIDA" if self.levels.shape[-1] == 1 else "IMAPA"

    def get_parameters(self) -> dict[str, Any]:
        xp = get_namespace(self)
        alpha = xp.where(self.levels > 0, self.alpha, xp.nan)
        level = self.levels.max(-1)
        return {"max_level": level, "size_variation": self.size_variation, "alpha": alpha}
