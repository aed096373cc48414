"""Fitting one network to a whole panel."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
import optax
from jax.typing import DTypeLike
from jaxtyping import Float, PRNGKeyArray

from jts._core.arrays import (
    Tensor,
    check_integer,
    check_key,
    check_optimizer,
    get_namespace,
    is_traced,
    to_host,
)
from jts._core.backtest_context import reject_mixed_origins
from jts._core.derivatives import forbid_derivatives
from jts._core.execution import get_batch_shape, map_series
from jts._core.inputs import check_data, check_history, find_invalid, pad_to_bucket
from jts._core.pooling import Shared, sample_panel
from jts._core.precision import apply_precision_policy
from jts._core.results import Fit
from jts._core.series import round_up_size
from jts._core.status import Status, classify_status, combine_statuses, warn_statuses
from jts.pooled._model import Networks, Pooled
from jts.pooled._network import build_network
from jts.pooled._train import BATCH_SIZE, build_training_set, train_network
from jts.pooled._windows import count_channels, list_seasonal_flags
from jts.stats.engine import check_periods

MAX_HORIZON = 1024
_MAX_CONTEXT = 1024
# Training visits each window about this many times, within these bounds on its steps.
_EPOCHS, _MIN_STEPS, _MAX_STEPS = 20, 100, 2000


@apply_precision_policy("x", keep_float64=("y",))
def fit(
    y: Float[Tensor, "*batch time"],
    period: int | Sequence[int] = 1,
    *,
    horizon: int,
    x: Float[Tensor, "*batch time k"] | None = None,
    network: Callable[..., Any] | None = None,
    key: PRNGKeyArray | None = None,
    steps: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
    shared: Shared | None = None,
    dtype: DTypeLike | None = None,
) -> Fit[Pooled]:
    """Train one small network on the panel's own histories, to give quantiles for each step.

    The result does not depend on the order of the series, and an invalid one is left out.

    >>> y = np.random.default_rng(0).normal(size=(50, 40)).cumsum(-1)
    >>> jts.forecast(jts.pooled.fit(y, horizon=6), y, 6).mean.shape
    (50, 6)

    Args:
        y: The series, with NaN where a value is missing.
        period: The length of the season, or of each of several.
        horizon: How many steps the network forecasts at once.
        x: Regressors, with the same meaning in every series.
        network: A function `network(in_size, out_size, key=)` that builds an Equinox module. One
            of `jts.nn` reads a window step by step, and any other reads it as one vector.
        key: For the weights and the batches. The default is fixed.
        steps: How many batches to train on. By default it follows the size of the panel.
        optimizer: Any Optax transformation. By default AdamW with a cosine schedule.
        shared: The `model.shared` of an earlier fit, to use without training.
        dtype: `float32` for single-precision results. Training is always in float32.
    """
    check_history(y)
    x = check_data(y, x)
    if shared is None:
        reject_mixed_origins()
        options: Any = {"network": network, "key": key, "steps": steps, "optimizer": optimizer}
        shared = _train_shared(y, period, horizon=horizon, x=x, **options)
        shared = jax.tree.map(lambda a: a.astype(dtype) if eqx.is_inexact_array(a) else a, shared)
    elif not isinstance(shared, Shared) or not isinstance(shared.value, Networks):
        raise TypeError(f"shared must be the model.shared of a pooled fit, got {type(shared)}.")
    xp, shape = get_namespace(y, x, shared.value.loss), get_batch_shape(y=(y, 1), x=(x, 2))
    recent = y[..., -shared.value.context :]
    is_finite = xp.isfinite(recent)
    highest, lowest = (xp.where(is_finite, s * recent, -xp.inf).max(-1) * s for s in (1, -1))
    status = classify_status(
        nobs=is_finite.sum(-1) * (shared.value.steps > 0),
        min_nobs=2,
        is_invalid=find_invalid(y, x),
        is_constant=highest == lowest,
    )
    has_diverged = ~xp.isfinite(shared.value.loss)
    status = combine_statuses(status, xp.where(has_diverged, int(Status.DIVERGED), 0))
    warn_statuses(status, "jts.pooled.fit")
    loss, steps = xp.full(shape, shared.value.loss, dtype), xp.full(shape, shared.value.steps)
    return Fit(Pooled(shared), loss, status, steps)


def _train_shared(
    y: Tensor,
    period: int | Sequence[int],
    *,
    horizon: int,
    x: Tensor,
    network: Callable[..., Any] | None = None,
    key: PRNGKeyArray | None = None,
    steps: int | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Shared[Networks]:
    periods, horizon = sort_periods(period), check_integer(horizon, "horizon", 1)
    if horizon > MAX_HORIZON:
        raise ValueError(
            f"horizon exceeds the limit of {MAX_HORIZON} steps, got {horizon}. A model that is "
            "trained for fewer steps forecasts any number."
        )
    if network is not None and (isinstance(network, eqx.Module) or not callable(network)):
        raise TypeError(
            "network must build a module from its sizes, as functools.partial(eqx.nn.MLP, "
            f"width_size=64, depth=2) does, got {type(network).__name__}."
        )
    # The kernel makes the default key and splits it, since here each would be a compilation.
    key_data = None if key is None else to_host(jax.random.key_data(check_key(key)))
    context = min(max(3 * horizon, 2 * periods[-1], 16), _MAX_CONTEXT)
    y, x = pad_to_bucket(*sample_panel(*forbid_derivatives((y, x), "jts.pooled.fit")))
    rows = len(y) if is_traced(y, x) else round_up_size(len(y), 64)
    data = build_training_set(y, x, context, horizon, rows)
    xp, window_count = get_namespace(data), data.counts.sum()
    if steps is None:
        step_count = xp.clip(_EPOCHS * window_count // BATCH_SIZE, _MIN_STEPS, _MAX_STEPS)
    else:
        step_count = check_integer(steps, "steps", 1)
    step_count = xp.where(window_count > 0, step_count, 0).astype(np.int32)
    flags = list_seasonal_flags(periods)
    sizes = {"context": context, "horizon": horizon}
    run = map_series(
        train_network,
        factory=network,
        optimizer=check_optimizer(optimizer),
        periods=periods,
        **sizes,
    )
    arrays, losses = run(
        key=(key_data, None),
        seed=(np.arange(len(flags), dtype=np.int32), 0),
        flags=(flags, 0),
        data=(data, None),
        steps=(step_count, None),
    )
    count = 0 if x is None else x.shape[-1]
    if network is not None:  # Its functions cannot pass through a compiled kernel.
        template = eqx.filter_eval_shape(
            build_network,
            network,
            context,
            horizon,
            count_channels(periods),
            count,
            jax.random.key(0),
        )
        arrays = eqx.combine(arrays, template)
    return Shared(Networks(arrays, losses.mean(), step_count, context, horizon, periods, count))


def sort_periods(period: int | Sequence[int]) -> tuple[int, ...]:
    """The periods above 1 in ascending order, or `(1,)` if there are none."""
    return tuple(sorted({*check_periods(period, "period", 1)} - {1})) or (1,)
