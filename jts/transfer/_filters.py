"""The filter of one input, and the regressors that the filters make of one series' inputs.

Given the denominators, the response is linear in the numerators and in the initial state.
"""

from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_flag, check_integer, get_namespace, safe_reciprocal
from jts._core.constraints import stationary
from jts._core.inputs import find_first_value
from jts._core.parameters import parameter
from jts._core.series import pad_left
from jts._core.toeplitz import shift
from jts.stats.engine import interpolate_linearly


class RationalFilter(eqx.Module):
    """The response to one input, with the signs of `jts.sarima`:

        (omega[0] + omega[1] B + ...) / (1 - delta[0] B - ...) x[t - delay]

    Attributes:
        omega: The numerator, from lag 0. Box and Jenkins negate all entries but the first.
        delta: The denominator, from lag 1, or `None`.
        delay: The number of steps before the input has any effect.
        at_rest: Whether the input is known to have been constant before its first value.
    """

    omega: Float[Tensor, "*batch s+1"] = parameter(rank=1)
    delta: Float[Tensor, "*batch r"] | None = parameter(stationary, rank=1, default=None)
    delay: int = eqx.field(static=True, default=0, kw_only=True)
    at_rest: bool = eqx.field(static=True, default=False, kw_only=True)

    def __check_init__(self) -> None:
        check_integer(self.delay, "delay")
        check_flag(self.at_rest, "at_rest")
        if self.omega is None or any(not a.ndim or not a.shape[-1] for a in jax.tree.leaves(self)):
            raise ValueError(
                "omega and delta must each list one coefficient or more, such as [0.5]. "
                "delta may be None."
            )

    @property
    def denominator_order(self) -> int:
        """The number of entries of `delta`."""
        return 0 if self.delta is None else self.delta.shape[-1]

    @property
    def lags(self) -> range:
        """The lag of the input that each entry of `omega` multiplies."""
        return range(self.delay, self.delay + self.omega.shape[-1])

    def evaluate_denominator(self) -> Tensor:
        """Its value at B = 1."""
        return 1 if self.delta is None else 1 - self.delta.sum(-1)

    def compute_gain(self) -> Float[Tensor, "*batch"]:
        """The final effect of a lasting unit change in the input."""
        return self.omega.sum(-1) / self.evaluate_denominator()

    def compute_steady_state(self, value: Array) -> Array:
        """A constant input through the inverse of the denominator, or 0 if that has a unit root."""
        return value * safe_reciprocal(jnp.asarray(self.evaluate_denominator(), value.dtype))

    def divide(self, values: Float[Array, "time"]) -> Float[Array, "time"]:
        """Apply the inverse of the denominator to one series, from a state of zero."""
        if (delta := self.delta) is None:
            return values

        def step(state: Array, value: Array) -> tuple[Array, Array]:
            output = value + state[0]
            return shift(state) + delta * output, output

        return jax.lax.scan(step, jnp.zeros_like(delta), values)[1]

    def build_rows(self, values: Float[Array, "time"]) -> Float[Array, "s+1 time"]:
        """The series that `omega` combines into the response to `values`."""
        return jnp.stack(_list_lagged(self.divide(values), self.lags))


Filters = Sequence[RationalFilter]


def _list_lagged(values: Array, lags: range) -> list[Array]:
    return [shift(values, -min(lag, len(values))) for lag in lags]


def count_initial_states(filters: Filters) -> int:
    """The order of the transient that the inputs before the data leave in the response."""
    return sum(part.denominator_order for part in filters if not part.at_rest)


def mask_undefined_steps(
    filters: Filters, values: Float[Tensor, "*batch time"], x: Float[Tensor, "*batch time k"]
) -> Float[Tensor, "*batch time"]:
    """`values`, with NaN at each step whose numerator needs an input that is not in `x`."""
    xp, length = get_namespace(values, x), x.shape[-2]
    is_undefined: Tensor = False
    for index, part in enumerate(filters):
        is_missing = xp.isnan(x[..., index])
        if part.at_rest:
            is_missing &= (~is_missing).cumsum(-1) > 0
        max_lag = min(part.lags[-1], length)
        is_missing = pad_left(is_missing, length + max_lag, fill=not part.at_rest)
        for lag in part.lags:
            start = max(max_lag - lag, 0)
            is_undefined = is_undefined | is_missing[..., start : start + length]
    return xp.where(is_undefined, xp.nan, values)


class Inputs(NamedTuple):
    """The inputs of one series, relative to their first values.

    Attributes:
        deviations: Zero before an input starts, and linear across its gaps.
        impulse: 1 at the first observation that the likelihood counts, and 0 elsewhere.
    """

    deviations: Float[Array, "k time"]
    first_values: Float[Array, "k"]
    impulse: Float[Array, "time"]
    is_invalid: Bool[Array, ""]


def prepare_inputs(y: Float[Array, "time"], x: Float[Array, "time k"]) -> Inputs:
    """Build the `Inputs`, for a `y` that has been through `mask_undefined_steps`."""
    is_finite, is_counted = jnp.isfinite(x.T), ~jnp.isnan(y)
    first_values = jnp.stack([find_first_value(column) for column in x.T])
    deviations = jnp.where(is_finite, x.T - first_values[:, None], 0)
    deviations = jnp.stack(list(map(interpolate_linearly, deviations, is_finite)))
    impulse = is_counted & (np.arange(len(y)) == jnp.argmax(is_counted))
    return Inputs(deviations, first_values, impulse.astype(x.dtype), jnp.isinf(x).any())


def build_regressors(filters: Filters, inputs: Inputs, has_level: Tensor) -> Float[Array, "n time"]:
    """A row for each entry of each `omega`, and then one for each initial state.

    Each filter starts in the steady state of its input's first value. Without `has_level`, the rows
    leave out that constant, which is large for a denominator with a root near 1.
    """
    rows, transient = [], inputs.impulse
    for index, part in enumerate(filters):
        level = has_level * part.compute_steady_state(inputs.first_values[index])
        rows.append(part.build_rows(inputs.deviations[index]) + level)
        # One transient for the product of the denominators keeps its rank where their roots meet.
        transient = transient if part.at_rest else part.divide(transient)
    return jnp.vstack(rows + _list_lagged(transient, range(count_initial_states(filters))))
