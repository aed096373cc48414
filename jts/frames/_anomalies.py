"""Scores of one-step errors that outliers can neither inflate nor pass on to later steps."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jts._core import boxcox
from jts._core.forecaster import Forecaster
from jts._core.pooling import take_batched
from jts._core.results import Fit
from jts._core.standardize import get_relative_noise
from jts._predict import predict_in_sample
from jts.frames._history import Arrays, map_history
from jts.frames._panel import Panel

Steps = Float[np.ndarray, "series time"]

_MAX_PASSES = 8
_NORMAL_MAD = 0.6745
# Fewer values than this that differ from the commonest one say nothing about their variance.
_MIN_DISTINCT_STEPS = 3
# A new value is an outlier above this score, and above this multiple of the 95th percentile of
# the series' other scores. For normal errors the two agree. Promotions raise the second.
_UPDATE_THRESHOLD, _TAIL_MULTIPLE = 6, 3


def score_history(panel: Panel, fit: Fit, threshold: float) -> Arrays:
    """`fitted` and `score` for each cell."""
    return map_history(functools.partial(_score_block, threshold=threshold), panel, fit.model)


def find_outliers(panel: Panel, fit: Fit, is_new: Bool[np.ndarray, "cells"]) -> np.ndarray:
    """Which of the new cells are far outside the errors that their series has made before."""
    result = np.zeros_like(is_new)
    has_new = panel.find_any(is_new)
    if not has_new.any():
        return result

    def flag(model: Forecaster, y: Steps, **regressors: Any) -> Arrays:
        size = np.abs(_score_block(model, y, threshold=_UPDATE_THRESHOLD, **regressors)["score"])
        limit = np.maximum(_UPDATE_THRESHOLD, _TAIL_MULTIPLE * _compute_quantile(size, 0.95))
        return {"is_outlier": (size > limit) | np.isinf(size)}

    flags = map_history(flag, panel.select(has_new), take_batched(fit.model, has_new))
    result[has_new.repeat(panel.lengths)] = flags["is_outlier"]
    return result & is_new


def _score_block(model: Forecaster, y: Steps, *, threshold: float, **regressors: Any) -> Arrays:
    """Score, mask the steps above `threshold` from later predictions, and repeat until stable.

    A masked step keeps its last prediction, since a model may ignore the regressors of a missing
    step. A step whose error an earlier outlier may have caused is masked only after that one.
    """
    fitted, score = np.full((2, *y.shape), np.nan)
    is_masked, rows, period = np.isinf(y), np.arange(len(y)), round(model.season_length)
    for index in range(_MAX_PASSES):
        history = np.where(is_masked[rows], np.nan, y[rows])
        x = {name: values[rows] for name, values in regressors.items()}
        predicted = predict_in_sample(take_batched(model, rows), history, **x)
        is_kept = is_masked[rows] & (index > 0)
        fitted[rows] = np.where(is_kept, fitted[rows], predicted.mean)
        score[rows] = np.where(is_kept, score[rows], _compute_scores(y[rows], predicted))
        is_new = (np.abs(score[rows]) > threshold) & ~is_masked[rows]
        follows_outlier = np.zeros_like(is_new)
        for lag in {1, 2, period, period + 1}:
            follows_outlier[:, lag:] |= is_new[:, :-lag]
        is_masked[rows] |= is_new & ~follows_outlier
        if not len(rows := rows[is_new.any(1)]):
            break
    return {"fitted": fitted, "score": score}


@np.errstate(all="ignore")
def _compute_scores(y: Steps, predicted: Any) -> Steps:
    """Errors over their relative standard deviations, centred and scaled by medians."""
    center, variance = np.asarray(predicted.median), np.asarray(predicted.variance)
    if predicted.transform is not None:
        center, variance, power = map(np.asarray, predicted.transform)
        y = np.asarray(boxcox.transform(y, power))
    relative_std = np.sqrt(variance / _compute_quantile(variance, 0.5))
    errors = (y - center) / np.where(relative_std > 0, relative_std, 1)
    errors = np.where(np.isinf(variance), np.nan, errors)
    deviations = errors - _compute_quantile(errors, 0.5)
    size, level = np.abs(deviations), _compute_quantile(y, 0.5)
    # Most steps of an intermittent series are 0, and the others must not all be outliers.
    distinct = np.where(y != level, size, np.nan)
    has_variation = (~np.isnan(distinct)).sum(1, keepdims=True) >= _MIN_DISTINCT_STEPS
    mad = np.fmax(_compute_quantile(size, 0.5), has_variation * _compute_quantile(distinct, 0.5))
    is_rounding = size <= get_relative_noise(center.dtype) * np.maximum(
        np.abs(level), np.abs(center)
    )
    return np.where(is_rounding, 0, _NORMAL_MAD * deviations / mad)


def _compute_quantile(values: Steps, probability: float) -> Float[np.ndarray, "series 1"]:
    """The lower sample quantile of each row without its NaN. `np.nanquantile` loops over rows."""
    count = (~np.isnan(values)).sum(1, keepdims=True)
    return np.take_along_axis(np.sort(values, 1), (probability * (count - 1)).astype(int), 1)
