"""Fitting: running the restarts as one batch, and choosing among them."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import PRNGKeyArray

from jts._core.arrays import (
    Tensor,
    check_integer,
    check_key,
    check_number,
    check_optimizer,
    get_namespace,
    is_traced,
)
from jts._core.derivatives import forbid_derivatives
from jts._core.execution import map_series
from jts._core.fixed import fix_parameters
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit, take_best
from jts._core.status import Status, warn_statuses
from jts.narx import _options
from jts.narx._arguments import partition_module
from jts.narx._fields import list_input_taps
from jts.narx._interrupt import run_interruptibly
from jts.narx._model import NARX
from jts.narx._train import NARXFit, train_network
from jts.optimize import levenberg_marquardt

_MAX_STEPS_PER_EARLY_STAGE = 50
# The multiplications of a few seconds on a CPU core. A row costs weights * (weights + overhead).
_MIN_INTERRUPTIBLE_WORK, _ROW_OVERHEAD = 1 << 37, 64


@apply_precision_policy("y", "x", "start")
def fit(
    y: ArrayLike,
    x: ArrayLike | None = None,
    *,
    period: int | None = None,
    pool: bool = False,
    y_lags: Sequence[int] | str = "auto",
    x_lags: Sequence[int] | Sequence[Sequence[int]] | str = "auto",
    hidden: Sequence[int] = (10,),
    key: PRNGKeyArray | None = None,
    activation: str = "tanh",
    skip: bool = True,
    network: eqx.Module | None = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    horizon: int | Sequence[int] = 1,
    restarts: int = 1,
    validation: float = 0.0,
    optimizer: optax.GradientTransformation | None = None,
    max_steps: int = 1000,
    start: NARX | Fit[NARX] | None = None,
    fixed: Any = None,
    dtype: DTypeLike | None = None,
) -> NARXFit:
    """Fit `y[t] = f(y[t - d] for d in y_lags, x[t - d] for d in x_lags)`.

    >>> x = np.random.default_rng(0).uniform(size=200)
    >>> key = jax.random.key(0)
    >>> fit = jts.narx.fit(np.cumsum(x), x, y_lags=[1], x_lags=[0], hidden=[], key=key)
    >>> jts.narx.simulate(fit.model, [1], [0, 1, 1, 2]).round(6)
    array([1., 2., 3., 5.])

    Args:
        y: The outputs, `(time,)` or `(..., time, outputs)`. Steps that need a NaN are left out.
        x: The inputs, `(time,)` or `(..., time, inputs)`. Without them the model is a NAR.
        period: The season's length, or 1. With it `y` is `(..., time)`, as in the univariate
            families, and so `jts.frames` can call this function.
        pool: Fit one network to all the series, as experiments on one system. No tap or simulation
            reaches from one into the next. Join records of different lengths with `jts.stack`.
        y_lags: The output lags, from 1. By default 1, 2 and `period`. `[]` means no feedback.
        x_lags: The input lags, from 0, or a list of them for each input. By default 1 and 2 and,
            if `period` is given, 0.
        hidden: The width of each hidden layer. With none the model is a linear ARX.
        key: Draws the initial weights. Every series of a panel gets the same ones, and without a
            key so does every call.
        activation: `"tanh"`, `"sigmoid"`, `"softplus"`, `"silu"` or `"relu"`.
        skip: Add a linear map from the taps to the outputs, so that the hidden layers need learn
            only what is not linear.
        network: Any Equinox module from the vector of standardised taps to the vector of
            standardised outputs, in place of the MLP. The first restart begins at its weights.
        bounds: `(low, high)`, to clip the outputs to, as when a tank overflows or a sensor
            saturates. Each is a number, one for each output, or `None`.
        horizon: How many steps the model runs on its own outputs before it restarts from measured
            ones. 1 trains on one-step error, more on simulation error (multiple shooting), and
            `len(y)` on one simulation of the whole record. Training grows to it through 1, 4, 16,
            and so on. A sequence gives the stages yourself.
        restarts: How many more starts to try. The best has the lowest validation error, or else the
            highest evidence, or else the lowest training error.
        validation: The fraction at the end of the series to hold out for that choice.
        optimizer: Any Optax transformation, which gets the mean squared error over all the data.
            The default is `levenberg_marquardt(weight_decay="bayesian", tolerance=1e-6)`.
        max_steps: The most steps at the last horizon. Each earlier one gets at most 50 of the
            default optimiser's.
        start: A fit or a model with the same lags and network, whose weights the first restart
            begins at. A series that had failed begins at random ones.
        fixed: Which of the network's weights to keep fixed, as in `jts.optimize.fit`.
        dtype: `float32` to compute in single precision.
    """
    y, x, network, start, fixed = forbid_derivatives((y, x, network, start, fixed), "jts.narx.fit")
    outputs, inputs, position = _options.read_data(y, x, period, pool)
    y_lags, x_lags = _options.read_all_lags(y_lags, () if x is None else x_lags, period)
    _options.check_lags(inputs, y_lags, x_lags)
    key = jax.random.key(0) if key is None else check_key(key)
    check_integer(restarts, "restarts")
    check_optimizer(optimizer)
    validation = check_number(validation, "validation", 0, 1)
    stages = _options.list_stages(horizon)
    horizons = stages if y_lags else [1]  # With no feedback, the two loops are the same.
    steps = np.full(len(horizons), check_integer(max_steps, "max_steps", 1), np.int32)

    width = outputs.shape[-1]
    input_count = 0 if inputs is None else inputs.shape[-1]
    tap_count = len(y_lags) * width + len(list_input_taps(x_lags, input_count))
    initial, initial_std = _options.initialize_network(
        network, [tap_count, *_options.read_widths(hidden), width], skip, activation, dtype
    )
    if network is None and (fixed is not None and not isinstance(fixed, dict)):
        raise ValueError("Without network=, fixed must be a dict of the fixed values.")
    initial, fixed_mask = fix_parameters(initial, fixed)
    arrays, skeleton = partition_module(initial)
    is_parameter = jax.tree.map(eqx.is_inexact_array, initial)
    params, constants = eqx.partition(arrays, eqx.is_inexact_array)
    if optimizer is None:
        _options.check_weight_count(optax.tree.size(params))
        optimizer = levenberg_marquardt(weight_decay="bayesian", tolerance=1e-6)
        steps[:-1] = min(max_steps, _MAX_STEPS_PER_EARLY_STAGE)

    length = outputs.shape[-2]

    def add_restart_axis(data: Tensor) -> Tensor:
        return None if data is None else data[..., None, :, :]

    train_each: Any = map_series(
        train_network,
        y_lags=y_lags,
        x_lags=x_lags,
        skeleton=skeleton,
        is_custom=network is not None,
        optimizer=optimizer,
        validation=validation,
    )
    train_all = functools.partial(
        train_each,
        y=(add_restart_axis(outputs), 2),
        x=(add_restart_axis(inputs), 2),
        position=(position, None),
        bounds=(_options.read_bounds(bounds, width, dtype), None),
        network=((params, eqx.filter(fixed_mask, is_parameter), constants), None),
        initial_std=(initial_std, None),
        start=_options.read_start(start, params, y_lags, x_lags),
        key=(key, None),
        restart=(np.arange(restarts + 1, dtype=np.int32), 0),
        horizons=(None if horizons == [1] else np.array(horizons, np.int32), None),
        max_steps=(steps, None),
    )
    weight_count = optax.tree.size(params)
    work = length * width * weight_count * (weight_count + _ROW_OVERHEAD) * int(steps.sum())
    if work < _MIN_INTERRUPTIBLE_WORK or is_traced(y, x, initial, start, key):
        candidates = train_all(call_id=(None, None))
    else:
        candidates = run_interruptibly(lambda call_id: train_all(call_id=(call_id, None)))
    best = _select_restart(candidates)
    warn_statuses(best.status, "jts.narx.fit")
    return eqx.tree_at(lambda fit: fit.model.network, best, skeleton.combine(best.model.network))


def _select_restart(candidates: NARXFit) -> NARXFit:
    """The best restart of each series. Restarts are the last batch axis."""
    xp = get_namespace(candidates.status)
    evidence = candidates.log_evidence
    by_evidence = xp.isfinite(evidence).all(-1, keepdims=True)
    score = xp.where(by_evidence, -evidence, candidates.objective)
    if (error := candidates.validation_error) is not None:
        score = xp.where(xp.isfinite(error).any(-1, keepdims=True), error, score)
    score = xp.where(candidates.status == Status.DIVERGED, np.inf, score)
    valid_score = xp.where(candidates.status == Status.TOO_SHORT, np.inf, score)
    return take_best(candidates, valid_score, score, axis=-1)
