"""Information criteria of several fits side by side, if their likelihoods are comparable."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jts._core.arrays import check_choice, is_traced
from jts._core.display import ResultTable, build_series_column
from jts._core.results import Fit, LikelihoodBasis
from jts._core.status import Status

_CRITERIA = ("aic", "aicc", "bic")
_BACKTEST = "compare their forecasts with jts.backtest"


class _Candidate(NamedTuple):
    name: str
    fit: Any
    basis: LikelihoodBasis


def compare_fits(fits: Mapping[str, Fit], *, criterion: str = "aicc") -> ResultTable:
    """A table of information criteria, with the best fit first.

    It raises `ValueError`, with the cause and a remedy, unless all likelihoods describe the same
    observations on the same scale. A failed fit is listed last, with its status.

    >>> y = [10.0, 12, 11, 15, 16, 18, 17, 22]
    >>> walk, drift = (jts.sarima.fit(y, (0, 1, 0), constant=flag) for flag in (False, True))
    >>> table = jts.compare_fits({"walk": walk, "drift": drift}, criterion="aic")
    >>> table["name"].tolist(), table["delta"].round(2).tolist()
    (['drift', 'walk'], [0.0, 1.52])

    Args:
        fits: Fits by name. Fits of a panel are compared series by series.
        criterion: `"aic"`, `"aicc"` or `"bic"`. It orders the rows.

    Returns:
        A dict of columns, which prints as a table, and which `pandas.DataFrame` and
        `polars.DataFrame` take. `delta` is the criterion less its lowest value, and `weight` is
        `exp(-delta / 2)`, scaled to sum to 1. A panel has a row for each series and fit.
    """
    criterion = check_choice(criterion, "criterion", _CRITERIA)
    candidates = _read_fits(fits)
    for first, second in itertools.combinations(candidates, 2):
        _check_comparable(first, second)
    shape = np.shape(candidates[0].fit.status)

    def stack_values(values: list[Any]) -> np.ndarray:
        return np.stack([np.broadcast_to(value, shape) for value in values], -1)

    columns = {
        "name": stack_values([np.array(name, object) for name in fits]),
        "model": stack_values([fit.get_label() for fit in fits.values()]),
    }
    for name in ("status", "nobs", "num_params", "loglik", *_CRITERIA):
        columns[name] = stack_values([getattr(fit, name) for fit in fits.values()])
    columns["status"] = np.array([status.name for status in Status], object)[columns["status"]]
    scores = columns[criterion]
    lowest = np.fmin.reduce(scores, -1, keepdims=True)
    with np.errstate(invalid="ignore"):
        # An exact fit scores -inf, and is the best. A score of +inf ranks nothing.
        columns["delta"] = np.where((scores == lowest) & (lowest < np.inf), 0, scores - lowest)
        odds = np.exp(-columns["delta"] / 2)
        columns["weight"] = odds / np.nansum(odds, -1, keepdims=True)

    notes = []
    if shape:
        counts = (columns["delta"] == 0).reshape(-1, len(fits)).sum(0)
        notes.append("best for: " + ", ".join(map("{} {}".format, fits, counts)))
    if any(np.any(candidate.basis.diffuse_count) for candidate in candidates):
        notes.append("The criteria cover the diffuse steps too. nobs and loglik leave them out.")
    order = np.argsort(scores, -1, kind="stable")
    columns = {name: np.take_along_axis(a, order, -1).ravel() for name, a in columns.items()}
    columns = build_series_column(shape, len(fits)) | columns
    return ResultTable(columns, f"Fits in order of {criterion}", notes)


def _read_fits(fits: Any) -> list[_Candidate]:
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('fits must be a dict of fits by name, such as {"ar1": fit, "ar2": other}.')
    for name, fit in fits.items():
        if not isinstance(name, str) or not isinstance(fit, Fit):
            raise TypeError(
                f"fits must map text to a jts.Fit, got a {type(fit).__name__} for {name!r}."
            )
        if is_traced(fit):
            raise TypeError("fits must be concrete. Under jit or vmap, compare fit.aicc directly.")
        if fit.loglik is None or fit.nobs is None or fit.num_params is None:
            raise ValueError(
                f"fits[{name!r}] has no likelihood, and so no information criterion. Leave it "
                f"out, or {_BACKTEST}."
            )
    if len({*(shapes := {name: np.shape(fit.status) for name, fit in fits.items()}).values()}) > 1:
        raise ValueError(
            f"fits must be of the same series, but their batch shapes are {shapes}. Take one "
            "series from a panel with fit[i]."
        )
    return [_Candidate(name, fit, fit.describe_likelihood()) for name, fit in fits.items()]


def _check_comparable(first: _Candidate, second: _Candidate) -> None:
    """Raise for the first cause that applies to a series for which both fits have a likelihood."""
    a, b = first.basis, second.basis
    is_scored = ~np.isnan(first.fit.loglik) & ~np.isnan(second.fit.loglik)

    def raise_if_different(differs: Any, cause: str, remedy: str, *values: Any) -> None:
        if not (is_refused := np.asarray(differs & is_scored)).any():
            return
        index = tuple(np.argwhere(is_refused)[0].tolist())
        cause = cause.format(*(np.broadcast_to(value, is_refused.shape)[index] for value in values))
        scope = f" for {is_refused.sum()} series, the first at {index}" * bool(index)
        raise ValueError(
            f"The criteria of {first.name!r} and {second.name!r} are not comparable{scope}: "
            f"{cause}. {remedy}, or {_BACKTEST}."
        )

    raise_if_different(
        a.is_discrete != b.is_discrete,
        "one likelihood is a probability of discrete values, and the other is a density",
        "Compare models of one kind",
    )
    raise_if_different(
        np.asarray(a.box_cox) != np.asarray(b.box_cox),
        "they have different Box-Cox transforms (powers {:g} and {:g}, where 1 is no transform), "
        "and their likelihoods leave out the transform's Jacobian",
        "Fit both with the same box_cox",
        *(a.box_cox, b.box_cox),
    )
    if (a.diffuse_count is None) != (b.diffuse_count is None):
        count = a.diffuse_count if b.diffuse_count is None else b.diffuse_count
        raise_if_different(
            np.asarray(count) > 0,
            "one has a diffuse start of {} steps that its criteria cover, and the other's "
            "criteria follow another convention",
            "Write both models in the same family",
            count,
        )
    raise_if_different(
        (np.asarray(a.differences) != b.differences)
        | (np.asarray(a.seasonal_lags) != b.seasonal_lags),
        "they have different differencing (d = {} and {}, with {} and {} seasonal lags), so "
        "their likelihoods are of different series",
        "Choose d and D first, with jts.stats.ndiffs and nsdiffs, and fit both with those",
        *(a.differences, b.differences, a.seasonal_lags, b.seasonal_lags),
    )
    counts = [
        np.asarray(fit.nobs) + (0 if basis.diffuse_count is None else basis.diffuse_count)
        for _, fit, basis in (first, second)
    ]
    raise_if_different(
        counts[0] != counts[1],
        "they count different numbers of observations ({} and {}), as after different data, "
        "missing regressors, lags or diffuse starts",
        "Fit both to the same observations, with NaN in y for those that only one would count",
        *counts,
    )
    checksums = first.fit.data_checksum, second.fit.data_checksum
    if checksums[0] is not None and checksums[1] is not None:
        tolerance = max(np.finfo(checksum.dtype).eps for checksum in checksums) ** 0.6
        raise_if_different(
            ~np.isclose(np.asarray(checksums[0]), np.asarray(checksums[1]), tolerance, 0),
            "they were fitted to different data. A change of units or a transform of y, such as "
            "its logarithm, changes the likelihood by a Jacobian",
            "Fit both to the same y",
        )
