"""A fitted model's estimates and residual tests, as text."""

from typing import Any

import numpy as np

from jts._core.arrays import check_integer
from jts._core.status import Status, count_statuses, suppress_warnings
from jts.dlm._diagnostics import count_lost_degrees, diagnose_residuals
from jts.dlm._model import Regressors
from jts.dlm._result import DLMFit
from jts.dlm._system import list_labels


def summary(fit: DLMFit, *, lags: int | None = None) -> str:
    """Describe a fit as text: one series' estimates and residual tests, or a panel's statuses.

    `lags` is for the Ljung-Box test.
    """
    if not isinstance(fit, DLMFit):
        raise TypeError(f"fit must be a result of dlm.fit, got {type(fit).__name__}.")
    if np.ndim(fit.status):
        title = f"{np.size(fit.status)} series: {' + '.join(fit.model.names)}"
        return f"{title}\n{count_statuses(fit.status)}"
    lags = None if lags is None else check_integer(lags, "lags", 1)
    status, power = Status(int(fit.status)), fit.model.box_cox
    lines = [
        fit.model.label + ("" if power is None else f", after a Box-Cox power of {power:.4g}"),
        f"{fit.nobs} observations after the diffuse steps, log-likelihood {fit.loglik:.3f}, "
        f"AIC {fit.aic:.2f}, BIC {fit.bic:.2f}",
        *([f"{status.name}: {status.message}"] if status else []),
        *_format_table(("parameter", "estimate"), _list_parameters(fit)),
        *_format_table(("coefficient", "estimate", "s.e.", "z"), _list_coefficients(fit)),
        *_format_residual_tests(fit, lags),
    ]
    return "\n".join(lines)


def _format_table(header: tuple[str, ...], rows: list[tuple[Any, ...]]) -> list[str]:
    if not rows:
        return []
    cells = [header, *((name, *(f"{float(v):.5g}" for v in values)) for name, *values in rows)]
    width = max(36, *(len(name) for name, *_ in cells))
    return ["", *(f"{name:{width}}" + "".join(f"{v:>13}" for v in rest) for name, *rest in cells)]


def _list_parameters(fit: Any) -> list[tuple[Any, ...]]:
    return [
        row
        for name, part in fit.model.terms
        for field, value in vars(part).items()
        if hasattr(value, "shape") and field != "index"
        for row in zip(list_labels(f"{name}.{field}", value.size), np.ravel(value), strict=True)
    ]


def _list_coefficients(fit: Any) -> list[tuple[Any, ...]]:
    if fit.coef is None:
        return []
    names = [
        label + ("" if part.variance is None else " (last)")
        for name, part in fit.model.terms
        if isinstance(part, Regressors)
        for label in list_labels(name, part.size)
    ]
    with np.errstate(all="ignore"):
        return list(zip(names, fit.coef, fit.stderr, fit.coef / fit.stderr, strict=True))


def _format_residual_tests(fit: DLMFit, lags: int | None) -> list[str]:
    count = 0 if fit.residuals is None else int(np.isfinite(fit.residuals).sum())
    if count < 6:
        return []
    min_lags = int(count_lost_degrees(fit)) + 1
    default = min(int(2 * max(fit.model.season_length, 5)), count // 5)
    with suppress_warnings():
        return ["", str(diagnose_residuals(fit, lags or max(default, min_lags)))]
