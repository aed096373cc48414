"""Choosing a NARX model by cross-validation in closed loop."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Bool, PRNGKeyArray

from jts._core.arrays import Tensor, check_integer, check_key, get_namespace
from jts._core.derivatives import forbid_derivatives
from jts._core.execution import map_series
from jts._core.precision import apply_precision_policy
from jts._core.status import warn_statuses
from jts.narx import _options
from jts.narx._assemble import AutoFit, Usage, assemble_fit, prune_model
from jts.narx._candidates import Candidate, Trainer
from jts.narx._record import FOLD_COUNT, SAMPLINGS, Record, prepare_search
from jts.narx._search import Search, Selection, Setting, Stage, attach_ranks, compute_score

_SIMULATION_HORIZON, _FORECAST_HORIZON = 256, 8

# The search on the first sample. Every structure gets the first setting, and the finalists get all.
_TRAINER = Trainer(max_width=8, initial_stds=(0.5, 0.25), damping=1e-4, is_accelerated=False)
_STAGES = Stage(32, 18), Stage(4, 15), Stage(1, 15)
_SETTINGS = Setting(8, 1.0), Setting(8, 0.7), Setting(8, 0.35), Setting(3, 0.0)
_FINALIST_COUNT, _MAX_REFIT_STEPS = 3, 300

# The search on a longer record. Small input weights start tanh in its polynomial range, where it
# extrapolates best. On the last sample the network is near its optimum, and needs little damping.
_WIDE_TRAINER = Trainer(max_width=16, initial_stds=(0.15, 0.1), damping=1e-4, is_accelerated=True)
_LAST_TRAINER = _WIDE_TRAINER._replace(damping=1e-9)
_WIDE_STAGES = Stage(32, 50), Stage(4, 25), Stage(1, 35)
_WIDE_SETTINGS = Setting(16, 1.0), Setting(16, 0.0)
_MAX_WIDE_REFIT_STEPS, _MAX_LAST_STEPS = 120, 10


@apply_precision_policy("y", "x")
def auto(
    y: ArrayLike,
    x: ArrayLike | None = None,
    *,
    key: PRNGKeyArray | None = None,
    period: int | None = None,
    pool: bool = False,
    horizon: int | None = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
    dtype: DTypeLike | None = None,
) -> AutoFit:
    """Fit a NARX model whose lags, size, regularisation and training horizon are chosen for you.

    Each candidate is trained on three quarters of the record and simulates the fourth, in turn.
    Networks start at the linear model with the same lags, and the best linear model is returned
    unless one beats it. The best networks are then trained on the whole record, and averaged. A
    record of more than 2,048 steps gets a second search, for one network with more lags and units.

    Args:
        y: The outputs, `(time,)` or `(..., time, outputs)`, with NaN for missing values.
        x: The inputs, `(time,)` or `(..., time, inputs)`. Without them the model is a NAR.
        key: Draws the initial weights. Without it, every call draws the same ones.
        period: The season's length, or 1. With it `y` is `(..., time)`, as in `jts.narx.fit`.
            Seasonal lags are then tried, and the inputs get lags of at most 2.
        pool: Fit one model to all the series, as experiments on one system.
        horizon: How many steps the model must run on its own outputs. By default 256 or, with
            `period` or without `x`, 8.
        bounds: `(low, high)`, to clip the outputs to. By default, any level at which an output
            saturates in `y`. `(None, None)` clips nothing.
        dtype: `float32` to compute in single precision.

    Returns:
        A fit whose model needs `model.max_lag` measured steps to start a simulation.
    """
    y, x = forbid_derivatives((y, x), "jts.narx.auto")
    outputs, inputs, position = _options.read_data(y, x, period, pool)
    key = jax.random.key(0) if key is None else check_key(key)
    if horizon is None:
        horizon = _FORECAST_HORIZON if x is None or period is not None else _SIMULATION_HORIZON
    horizon = min(check_integer(horizon, "horizon", 1), SAMPLINGS[0].length)
    problem, long_problem, samples = map_series(prepare_search, period=period)(
        record=(Record(outputs, inputs, position), [2] * (1 + (x is not None)) + [None]),
        bounds=(_options.read_bounds(bounds, outputs.shape[-1], dtype), None),
    )
    search = Search(problem, samples[0], horizon, key, _TRAINER, _STAGES, tuple(range(FOLD_COUNT)))
    selection = _select_candidates(search)
    # For a long record these networks are only a fallback.
    max_steps = get_namespace(problem).where(long_problem.is_eligible.any(-1), 1, _MAX_REFIT_STEPS)
    fit, usage = _build_fit(search, search.refit_networks(selection.best, max_steps), selection)
    if len(samples) > 1:
        folds = (FOLD_COUNT - 1,)
        search = Search(long_problem, samples[1], horizon, key, _WIDE_TRAINER, _WIDE_STAGES, folds)
        long_fit, long_usage = _fit_long_record(search, selection, samples[2:])
        is_validated = long_fit.linear_validation_error < np.inf
        fit, usage = _select_by_series(is_validated, (long_fit, long_usage), (fit, usage))
    warn_statuses(fit.status, "jts.narx.auto")
    if period is not None:  # Tables join the fits of several calls, so their shapes must agree.
        return fit
    return replace(fit, model=prune_model(fit.model, usage, outputs.shape[-2]))


def _select_candidates(search: Search) -> Selection:
    """Validate a linear model and a network for each structure, and more settings for the best."""
    structure_count = search.problem.is_eligible.shape[-1]
    linear = search.validate_linear_models(np.arange(structure_count, dtype=np.int32))
    first = search.validate_networks([(linear, _SETTINGS[0])])
    finalists = search.take_lowest(linear, compute_score(first), _FINALIST_COUNT)
    second = search.validate_networks([(finalists, setting) for setting in _SETTINGS[1:]])
    return search.select_best(linear, [first, second])


def _fit_long_record(
    search: Search, previous: Selection, longer_samples: list[Record]
) -> tuple[AutoFit, Usage]:
    """Compare the best structures so far with the last of the table, and refit the best network."""
    xp = get_namespace(previous)
    indices = [previous.linear.structure[..., 0, 0], previous.best.structure[..., 0, 0]]
    indices.append(0 * indices[0] + search.problem.is_eligible.shape[-1] - 1)
    linear = search.validate_linear_models(xp.stack(indices, -1))
    # The structure that won keeps a strong penalty. The last is for records with little noise.
    starts = [
        (search.take_candidates(linear, np.array([index])), setting)
        for index, setting in enumerate(_WIDE_SETTINGS, 1)
    ]
    selection = search.select_best(linear, [search.validate_networks(starts)])
    members = search.refit_networks(selection.best, _MAX_WIDE_REFIT_STEPS)
    for sample in longer_samples:
        has_more_data = search.problem.span > search.record.y.shape[-2]
        search = search._replace(record=sample, trainer=_LAST_TRAINER)
        refitted = search.refit_networks(members, _MAX_LAST_STEPS * has_more_data)
        members = _select_by_series(has_more_data, refitted, members)
    return _build_fit(search, members, selection)


def _build_fit(search: Search, members: Candidate, selection: Selection) -> tuple[AutoFit, Usage]:
    errors = [each.validation_error[..., 0, :].mean(-1) for each in selection]
    members = jax.tree.map(lambda leaf: leaf.squeeze(search.axis), members)
    unit_count = FOLD_COUNT * _TRAINER.max_width  # The fits of both searches must have one shape.
    return map_series(assemble_fit, max_width=search.trainer.max_width, unit_count=unit_count)(
        problem=attach_ranks(search.problem, search.axis),
        record=attach_ranks(search.record, search.axis),
        members=attach_ranks(members, search.axis),
        errors=(tuple(errors), 0),
        horizon=(np.int32(search.horizon), None),
    )


def _select_by_series(condition: Bool[Tensor, "*batch"], if_true: Any, if_false: Any) -> Any:
    def select_leaf(first: Tensor, second: Tensor) -> Tensor:
        mask = condition.reshape(condition.shape + (1,) * (first.ndim - condition.ndim))
        return get_namespace(mask, first).where(mask, first, second)

    return jax.tree.map(select_leaf, if_true, if_false)
