"""Reading and checking the data and options of `fit` and `auto`."""

import math
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jts._core.arrays import (
    Tensor,
    as_float,
    check_integer,
    check_model_type,
    flatten,
    get_namespace,
    is_traced,
)
from jts._core.execution import get_batch_shape
from jts._core.inputs import check_history, pad_to_bucket
from jts._core.parameters import unconstrain
from jts._core.series import as_table, pad_left
from jts.narx._fields import MLP, InputLags, read_input_lags, read_lags
from jts.narx._model import NARX

_HORIZON_GROWTH = 4
_MAX_CURVATURE_WEIGHTS = 5000


def read_data(y: Any, x: Any, period: Any, pool: bool) -> tuple[Tensor, Tensor, np.ndarray]:
    """`y` and `x` as `(..., time, k)`, padded to a bucket, and each step's index in its experiment.

    With `pool`, the series are joined end to end into one.
    """
    if period is not None:
        check_integer(period, "period", 1)
        check_history(y)
        y = y[..., None]
    y = as_table(y, "y")
    length = y.shape[-2]
    x = None if x is None else as_table(x, "x", steps=length)
    batch_shape = get_batch_shape(y=(y, 2), x=(x, 2))
    if y.shape[-1] > max(length, 1):
        raise ValueError(
            f"y must have shape (..., time, outputs), but {y.shape} has more outputs than steps. "
            "For a panel of univariate series, pass y[..., None]."
        )

    def join_experiments(data: Tensor) -> Tensor:
        shape = batch_shape + data.shape[-2:]
        return get_namespace(data).broadcast_to(data, shape).reshape(-1, shape[-1])

    position = np.arange(length, dtype=np.int32)
    if pool:
        y, x = jax.tree.map(join_experiments, (y, x))
        position = np.tile(position, math.prod(batch_shape))
    y, x = pad_to_bucket(y, x, axis=-2)
    return y, x, pad_left(position, y.shape[-2], fill=0)


def read_all_lags(y_lags: Any, x_lags: Any, period: int | None) -> tuple[tuple, InputLags]:
    """The output and input lags, with the defaults in place of `"auto"`."""
    if _is_auto(y_lags):
        y_lags = sorted({1, 2, period or 1})
    if _is_auto(x_lags):
        x_lags = (1, 2) if period is None else (0, 1, 2)
    return read_lags(y_lags, "y_lags", 1), read_input_lags(x_lags)


def _is_auto(lags: Any) -> bool:
    return isinstance(lags, str) and lags == "auto"


def read_start(start: Any, params: Any, y_lags: tuple, x_lags: InputLags) -> tuple[Any, Any]:
    """The weights of `start` with an axis for the restarts, and their ranks for one series."""
    if start is None:
        return None, None
    check_model_type(start, NARX, "a NARX", "start")
    weights, batch = eqx.filter(start.network, eqx.is_inexact_array), start.y_mean.shape[:-1]
    shapes = [leaf.shape for leaf in jax.tree.leaves(params)]
    expected = (y_lags, x_lags, [batch + shape for shape in shapes])
    actual = (start.y_lags, start.x_lags, [leaf.shape for leaf in jax.tree.leaves(weights)])
    if actual != expected:
        raise ValueError(f"start must have the lags and weight shapes {expected}, got {actual}.")
    leaves = [leaf[(slice(None),) * len(batch) + (None,)] for leaf in jax.tree.leaves(weights)]
    return flatten(params)[1].unflatten(leaves), list(map(len, shapes))


def check_lags(x: Tensor, y_lags: tuple[int, ...], x_lags: InputLags) -> None:
    if x is None and not y_lags:
        raise ValueError("The model has no taps: give y_lags, or x and x_lags.")
    if x is not None and not x_lags:
        raise ValueError("x is given, so x_lags must hold at least one lag.")


def check_weight_count(size: int) -> None:
    if size > _MAX_CURVATURE_WEIGHTS:
        raise ValueError(
            f"The network has {size} weights, and the default optimiser is for at most "
            f"{_MAX_CURVATURE_WEIGHTS}. Make it smaller, or pass optimizer=jts.optimize.lbfgs()."
        )


def read_bounds(bounds: Any, width: int, dtype: Any) -> Tensor:
    if bounds is None:
        return None
    message = f"bounds must be (low, high), each a number, {width} of them or None, with low < high"
    try:
        ends = zip(bounds, (-np.inf, np.inf), strict=True)
        low, high = (np.broadcast_to(as_float(b if a is None else a), width) for a, b in ends)
    except (TypeError, ValueError):
        raise ValueError(f"{message}, got {bounds!r}.") from None
    if not np.all(low < high):
        raise ValueError(f"{message}, got {bounds!r}.")
    return np.array([low, high], dtype)


def read_widths(hidden: Any) -> list[int]:
    widths = [] if hidden is None else hidden if np.ndim(hidden) else [hidden]
    return [check_integer(width, "each of hidden", 1) for width in widths]


def list_stages(horizon: Any) -> list[int]:
    stages = [check_integer(h, "horizon", 1) for h in (horizon if np.ndim(horizon) else [horizon])]
    if not stages:
        raise ValueError("horizon must hold at least one stage.")
    if np.ndim(horizon):
        return stages
    growing = (_HORIZON_GROWTH**power for power in range(stages[0].bit_length()))
    return [h for h in growing if h < stages[0]] + stages


def initialize_network(
    network: Any, sizes: list[int], skip: bool, activation: str, dtype: Any
) -> tuple[Any, Any]:
    """The centre of the initial weights, and the standard deviation of restarts about it."""
    if network is None:
        initial_std = jax.tree.map(lambda w: w.astype(dtype), MLP.spread(sizes, skip, activation))
        return jax.tree.map(np.zeros_like, initial_std), initial_std

    def cast(leaf: Any) -> Any:
        if not eqx.is_inexact_array(leaf):  # Python numbers are constants, as in Equinox.
            return leaf
        return leaf.astype(dtype) if is_traced(leaf) else np.array(leaf, dtype)

    network = jax.tree.map(cast, network)
    message = f"network must map a vector of {sizes[0]} taps to a vector of {sizes[-1]} outputs"
    try:
        result = eqx.filter_eval_shape(network, jax.ShapeDtypeStruct((sizes[0],), dtype))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{message}, but it raised: {error}") from error
    if getattr(result, "shape", None) != (sizes[-1],):
        raise ValueError(f"{message}, but it returned {result}.")
    params = eqx.filter(network, eqx.is_inexact_array)
    if not jax.tree.leaves(params):
        raise ValueError("network has no float parameters to fit.")

    def compute_rms(leaf: Tensor) -> Tensor:
        xp = get_namespace(leaf)
        finite = xp.where(xp.isfinite(leaf), leaf, 0)
        return xp.full_like(leaf, (finite**2).mean() ** 0.5)

    return network, jax.tree.map(compute_rms, unconstrain(params))
