"""Fitting the members of an ensemble, any of which may fail."""

import warnings
from typing import Any

import jax
import numpy as np

from jts._core.forecaster import bind_options, check_forecaster
from jts._core.inputs import find_invalid
from jts._core.pooling import Shared, map_batched, take_batched
from jts._core.results import get_model
from jts._core.status import (
    SeriesWarning,
    Status,
    classify_status,
    suppress_warnings,
)
from jts.ensemble import _members
from jts.ensemble._members import Member
from jts.ensemble._model import Calibration, Ensemble

_USABLE_STATUSES = (Status.OK, Status.COLLINEAR, Status.CONSTANT, Status.NOT_CONVERGED)


def fit_members(
    y: np.ndarray, x: Any, calibration: Calibration, members: Any, start: Ensemble | None = None
) -> tuple[Ensemble, np.ndarray]:
    """Fit each member to the series that it suits, and weight those that did not fail."""
    candidates = _members.list_members(y, x, calibration.periods, members)
    if tuple(candidates) != calibration.names:
        raise ValueError(f"members must be those of the earlier fit, {calibration.names}.")
    models, errors = {}, {}
    weights = np.zeros((len(y), len(candidates)), y.dtype)
    is_invalid = find_invalid(y, x)
    is_fallback = np.zeros(len(y), bool)
    for index, (name, member) in enumerate(candidates.items()):
        if member.is_fallback:
            is_fallback = ~weights.any(-1) & np.isfinite(y).any(-1)
        is_selected = member.is_applicable | member.is_fallback & is_fallback
        rows = np.flatnonzero(is_selected & ~is_invalid)
        options: dict[str, Any] = {}
        if member.has_parameter("shared"):
            options["shared"] = calibration.parts.get(name)
        if not len(rows) or None in options.values():
            continue
        if start and member.has_parameter("start") and (start.weights[rows, index] > 0).all():
            options["start"] = take_batched(start.members[name], rows)
        fit = call_member(name, member, y[rows], take_batched(x, rows), calibration, options)
        if isinstance(fit, Exception):
            errors[name] = fit
            continue
        is_usable = np.isin(getattr(fit, "status", 0), _USABLE_STATUSES) | member.is_fallback
        weights[rows, index] = is_usable * calibration.weights[index]
        # A series that the member does not suit holds a copy of another's model, with no weight.
        sources = np.searchsorted(rows, np.arange(len(y))).clip(max=len(rows) - 1)
        models[name] = map_batched(lambda leaf, i=sources: np.asarray(leaf)[i], get_model(fit))
    report_errors(errors, has_other_members=bool(models))
    totals = weights.sum(-1, keepdims=True)
    model = Ensemble(models, weights / np.where(totals > 0, totals, 1), shared=Shared(calibration))
    is_constant = np.fmax.reduce(y, -1) == np.fmin.reduce(y, -1)
    has_model = (totals[:, 0] > 0) & (~is_fallback | is_constant)
    nobs = np.isfinite(y).sum(-1) * has_model
    status = classify_status(nobs=nobs, min_nobs=2, is_invalid=is_invalid, is_constant=is_constant)
    return model, status


def report_errors(errors: dict[str, Exception], *, has_other_members: bool) -> None:
    """Warn about each member that raised, or raise the first error if no member is left."""
    for name, error in errors.items():
        if not has_other_members:
            raise error
        warnings.warn(f"The member {name!r} was left out: {error!r}", SeriesWarning, stacklevel=2)


def call_member(
    name: str, member: Member, y: np.ndarray, x: Any, calibration: Calibration, options: dict
) -> Any:
    """The member's fit, or the exception that it raised."""
    period = calibration.periods if member.has_periods else calibration.periods[0]
    function = bind_options(member.function, period=period, horizon=calibration.horizon, x=x)
    try:
        with suppress_warnings():
            fit = function(y, **options)
    except Exception as error:
        return error
    check_forecaster(get_model(fit), f"The result of the member {name!r}")
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, fit)
