"""The sets of lags that `auto` compares, each as a linear map from the taps to a few features.

Lags are static in a `NARX`. As maps of one shape they are data, so that all candidates share a
compilation, and each series of a panel may choose its own.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor, safe_divide
from jts._core.regression import orthogonalize
from jts.narx._loops import Masked

_MAX_INPUT_LAG = 48
_MAX_FEATURES = 48
_WINDOW_FEATURES = 6
# The summed variance of the features of one input's window.
_WINDOW_VARIANCE = 5.0
# A delayed structure has this many input lags on each side of the estimated dead time.
_DELAY_MARGIN = 2
# A sampled continuous-time system needs this many lags to interpolate its input between samples.
_HIGH_ORDER_INPUT_LAG = 10


class Structure(NamedTuple):
    """`features = y_map . y_taps + x_map . x_taps`. A table of structures has one more axis."""

    y_map: Float[Tensor, "features y_lags outputs"]
    x_map: Float[Tensor, "features x_lags inputs"]

    def flatten_maps(self) -> Float[Array, "features taps"]:
        """The map from the vector of taps, in the order in which a `NARX` has them."""
        return jnp.concatenate([part.reshape(len(part), -1) for part in self], 1)


class SearchSpace(NamedTuple):
    """The lags that any structure uses, the table of structures, and the kind of each.

    The search on the first sample uses the table's first `base_shape` structures and features.
    """

    y_lags: tuple[int, ...]
    x_lags: tuple[int, ...]
    structures: Structure
    is_window: Bool[np.ndarray, "structures"]
    is_delayed: Bool[np.ndarray, "structures"]
    base_shape: tuple[int, int]


class _Template(NamedTuple):
    """The output lags, and the features of each input as rows of weights on lags 0, 1, ..."""

    y_lags: tuple[int, ...]
    x_basis: Float[np.ndarray, "features lags"]
    is_window: bool = False
    is_delayed: bool = False
    needs_long_record: bool = False


def _build_window_basis(max_lag: int) -> Float[np.ndarray, "features lags"]:
    """The leading principal components of a prior on smooth, decaying impulse responses."""
    lags = np.linspace(0, 1, max_lag + 1)
    covariance = np.exp(-2 * (lags[:, None] + lags) - np.abs(lags[:, None] - lags))
    variances, vectors = np.linalg.eigh(covariance)
    return (vectors * np.sign(vectors[0]) * np.sqrt(variances)).T[::-1][:_WINDOW_FEATURES]


def _list_templates(has_inputs: bool, period: int | None) -> list[_Template]:
    """The smallest comes first. A long record's wide network tries the last."""
    if has_inputs and period is None:
        orders = {order: tuple(range(1, order + 1)) for order in range(1, 6)}
        delayed = np.eye(2 * _DELAY_MARGIN + 1)
        # A long window of inputs substitutes for slow states that are not measured.
        windows = [(1, 16), (3, 16), (1, _MAX_INPUT_LAG), (2, _MAX_INPUT_LAG)]
        return [
            *(_Template(orders[order], np.eye(order + 1)) for order in (1, 2, 3, 5)),
            *(_Template(orders[order], delayed, is_delayed=True) for order in (2, 4)),
            *(_Template(orders[order], _build_window_basis(lag), True) for order, lag in windows),
            _Template(orders[5], np.eye(_HIGH_ORDER_INPUT_LAG + 1), needs_long_record=True),
        ]
    lag_sets = [tuple(range(1, order + 1)) for order in (1, 2, 3, 5, 8)]
    if period is not None and period > 1:
        lag_sets += [tuple(sorted({*lags, period, period + 1})) for lags in ((1,), (1, 2, 3))]
    return [_Template(lags, np.eye(min(len(lags), 3) * has_inputs)) for lags in lag_sets]


@functools.cache
def build_search_space(output_count: int, input_count: int, period: int | None) -> SearchSpace:
    """The structures for this many channels, without those that have too many features."""

    def count_features(template: _Template) -> int:
        return len(template.y_lags) * output_count + len(template.x_basis) * input_count

    first, *others = _list_templates(input_count > 0, period)
    templates = [first, *(each for each in others if count_features(each) <= _MAX_FEATURES)]
    y_lags = tuple(sorted({lag for template in templates for lag in template.y_lags}))
    x_lags = tuple(range(max(template.x_basis.shape[1] for template in templates)))
    shape = len(templates), max(map(count_features, templates))
    y_maps = np.zeros((*shape, len(y_lags), output_count))
    x_maps = np.zeros((*shape, len(x_lags), input_count))
    for template, y_map, x_map in zip(templates, y_maps, x_maps, strict=True):
        y_basis = np.equal.outer(template.y_lags, y_lags)
        offset = 0
        for target, basis in ((y_map, y_basis), (x_map, template.x_basis)):
            for channel in range(target.shape[-1]):
                target[offset : offset + len(basis), : basis.shape[1], channel] = basis
                offset += len(basis)
    is_window = np.array([template.is_window for template in templates])
    is_delayed = np.array([template.is_delayed for template in templates])
    base = [template for template in templates if not template.needs_long_record]
    base_shape = len(base), max(map(count_features, base))
    return SearchSpace(y_lags, x_lags, Structure(y_maps, x_maps), is_window, is_delayed, base_shape)


def estimate_delays(
    y: Masked, y_taps: Masked, x_taps: Masked, max_lag: Int[Array, ""]
) -> Int[Array, "inputs"]:
    """Each input's first lag in a delayed structure.

    The dead time is taken to be the lag that explains most of what the output lags do not.
    """
    length, lag_count, input_count = x_taps.values.shape
    regressors = y_taps.values.reshape(length, -1)
    columns = [jnp.ones_like(y.values[:, :1]), regressors, x_taps.values.reshape(length, -1)]
    is_complete = y.is_complete & y_taps.is_complete
    variables = jnp.where(is_complete, jnp.concatenate([*columns, y.values], 1).T, 0)
    count = 1 + regressors.shape[1]
    remainders = orthogonalize(variables, count).remainders[count:]
    inputs, outputs = jnp.split(remainders, [lag_count * input_count])
    explained = safe_divide(jnp.sum((inputs @ outputs.T) ** 2, 1), jnp.sum(inputs**2, 1))
    is_allowed = jnp.arange(lag_count) + _DELAY_MARGIN <= jnp.minimum(max_lag, lag_count - 1)
    explained = jnp.where(is_allowed[:, None], explained.reshape(lag_count, input_count), 0)
    return jnp.maximum(jnp.argmax(explained, 0).astype(jnp.int32) - _DELAY_MARGIN, 0)


def adapt_input_map(
    x_map: Float[Array, "features x_lags inputs"],
    is_window: Bool[Tensor, ""],
    delays: Int[Array, "inputs"],
    x_taps: Masked,
) -> Float[Array, "features x_lags inputs"]:
    """Shift each input's lags by its delay, and scale a window to `_WINDOW_VARIANCE`."""
    x_map = jax.vmap(lambda part, delay: jnp.roll(part, delay, 1), (2, 0), 2)(x_map, delays)
    squares = jnp.einsum("tlm,flm->tfm", x_taps.values, x_map) ** 2
    is_known = x_taps.known[:, 0]
    total = jnp.sum(squares.sum(1), 0, where=is_known)
    ratio = _WINDOW_VARIANCE * safe_divide(jnp.sum(is_known, 0, dtype=total.dtype), total)
    return x_map * jnp.where(is_window & (total > 0), jnp.sqrt(ratio), 1)
