"""How the work on a series ended, and the one warning about those that went wrong."""

import contextlib
import contextvars
import enum
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import equinox as eqx
import numpy as np
from jaxtyping import Int

from jts._core.arrays import Tensor, get_namespace, is_traced

Function = TypeVar("Function", bound=Callable[..., Any])


class Code(enum.IntEnum):
    """An integer code that can be looked up by the 0-d array in which a result holds it."""

    @classmethod
    def _missing_(cls, value: Any) -> Self | None:
        return cls(int(value)) if eqx.is_array(value) and np.ndim(value) == 0 else None


class Status(Code):
    """How the work on one series ended. Results hold these as integer arrays."""

    OK = 0
    CONSTANT = 1
    TOO_SHORT = 2
    NOT_CONVERGED = 3
    INVALID = 4
    COLLINEAR = 5
    DIVERGED = 6
    OUTLIER = 7

    @property
    def message(self) -> str:
        """What the status means, and what to do about it."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "nothing went wrong",
    Status.CONSTANT: "the model leaves no variance to explain, so its intervals have no width",
    Status.TOO_SHORT: "too few observations: give more, or ask for a smaller model",
    Status.NOT_CONVERGED: "the best point found is not an optimum: raise max_steps or simplify",
    Status.INVALID: (
        "infinite or impossible values in the data, a missing regressor at a forecast step, or NaN "
        "in the model: check these"
    ),
    Status.COLLINEAR: "a regressor adds nothing to the others, and was left out of the fit",
    Status.DIVERGED: "the values grew without bound: the model is unstable",
    Status.OUTLIER: (
        "a value that update added is far from its prediction: see detect_anomalies, and correct "
        "it, or fit again to accept it"
    ),
}


# From the least to the most severe. The codes are saved in files, so they cannot be renumbered.
_BY_SEVERITY = np.array(
    [
        Status.OK,
        Status.COLLINEAR,
        Status.CONSTANT,
        Status.NOT_CONVERGED,
        Status.OUTLIER,
        Status.TOO_SHORT,
        Status.DIVERGED,
        Status.INVALID,
    ],
    np.int32,
)
_SEVERITY = np.argsort(_BY_SEVERITY).astype(np.int32)


def combine_statuses(*statuses: Tensor) -> Int[Tensor, "..."]:
    """The most severe of several statuses, element by element. They broadcast."""
    xp = get_namespace(statuses)
    codes = xp.broadcast_arrays(*(xp.asarray(status, np.int32) for status in statuses))
    return reduce_statuses(xp.stack(codes), 0)


def reduce_statuses(status: Tensor, axis: int | tuple[int, ...]) -> Int[Tensor, "..."]:
    """The most severe status along `axis`."""
    xp = get_namespace(status)
    return xp.asarray(_BY_SEVERITY)[xp.asarray(_SEVERITY)[status].max(axis)]


def classify_status(
    search_status: Tensor = Status.OK,
    *,
    nobs: Tensor,
    min_nobs: Tensor = 1,
    is_invalid: Tensor = False,
    is_constant: Tensor = False,
    is_collinear: Tensor = False,
) -> Int[Tensor, "..."]:
    """The status of a fit. A problem with the data takes precedence over how the search ended.

    Args:
        search_status: The optimiser's status. Leave it out to classify the data before a search.
        nobs: How many observations the fit counts.
        min_nobs: Fewer than this, or none, is too short. It is usually the number of parameters.
        is_invalid: The data or the fixed values are infinite or impossible.
        is_constant: The model can leave no variance to explain.
        is_collinear: A regressor was left out.
    """
    xp = get_namespace(search_status, nobs, min_nobs, is_invalid, is_constant, is_collinear)
    status = xp.where(is_collinear & (search_status == Status.OK), Status.COLLINEAR, search_status)
    status = xp.where(is_constant, Status.CONSTANT, status)
    status = xp.where(nobs < xp.maximum(min_nobs, 1), Status.TOO_SHORT, status)
    return xp.where(is_invalid, Status.INVALID, status).astype(np.int32)


class SeriesWarning(UserWarning):
    """Some series in a call ended with a status other than `Status.OK`."""


_SUPPRESSED: contextvars.ContextVar[list[tuple] | None] = contextvars.ContextVar(
    "suppressed", default=None
)


@contextlib.contextmanager
def suppress_warnings() -> Iterator[list[tuple]]:
    """Silence `warn_statuses` in this thread, for a caller that reports the statuses itself.

    The list collects the arguments of each report that was suppressed.
    """
    suppressed: list[tuple] = []
    token = _SUPPRESSED.set(suppressed)
    try:
        yield suppressed
    finally:
        _SUPPRESSED.reset(token)


def warn_statuses(status: Tensor, caller: str, ids: np.ndarray | None = None) -> None:
    """Warn once about every series that is not OK, by index or id. Traced calls stay silent."""
    if is_traced(status) or not np.count_nonzero(status := np.asarray(status)):
        return
    if (suppressed := _SUPPRESSED.get()) is not None:
        suppressed.append((status, caller, ids))
        return
    warnings.warn(
        format_status_warning(status, caller, ids),
        SeriesWarning,
        stacklevel=_count_frames_to_caller(),
    )


def format_status_warning(status: np.ndarray, caller: str, ids: np.ndarray | None) -> str:
    """The text of the warning about the series that are not OK."""
    lines = [f"{caller}: {np.count_nonzero(status)} of {status.size} series are not OK."]
    for code in map(Status, np.unique(status[status != Status.OK])):
        indices = np.argwhere(np.atleast_1d(status) == code)
        first = ", ".join(str(tuple(i) if len(i) > 1 else i[0]) for i in indices[:5].tolist())
        if ids is not None:
            first = ", ".join(map(repr, ids[indices[:5, 0]].tolist()))
        more = ", ..." if len(indices) > 5 else ""
        lines.append(f"{code.name} ({len(indices)}, at {first}{more}): {code.message}.")
    return "\n  ".join(lines)


def warn_on_invalid_data(caller: str, y_rank: int) -> Callable[[Function], Function]:
    """Make a log-likelihood warn once about invalid data. It goes below the precision policy.

    Args:
        caller: The function's public name.
        y_rank: The number of axes of one series of `y`.
    """

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(**arguments: Any) -> Tensor:
            with suppress_warnings():  # One likelihood may call another.
                loglik = function(**arguments)
            if is_traced(loglik) or np.isfinite(values := np.asarray(loglik)).all():
                return loglik
            # With finite data, -inf is an answer: the model gives them no probability.
            with np.errstate(invalid="ignore"):
                values = values.sum(-1) if arguments.get("per_step") else values
            is_invalid = np.isnan(values)
            for data, rank in ((arguments["y"], y_rank), (arguments.get("x"), 2)):
                if data is not None:
                    axes = tuple(range(-min(rank, data.ndim), 0))
                    is_invalid = is_invalid | (np.isinf(data).any(axes) & np.isinf(values))
            warn_statuses(is_invalid * Status.INVALID, caller)
            return loglik

        return wrapper

    return decorate


def count_statuses(status: Tensor) -> str:
    """A line for the summary of a panel."""
    pairs = zip(*np.unique(status, return_counts=True), strict=True)
    return "status: " + ", ".join(f"{Status(code).name} {count}" for code, count in pairs)


def _count_frames_to_caller() -> int:
    # Equinox adds a frame of its own to each call of a method.
    library_directories = tuple(
        os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), eqx.__file__)
    )
    level, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(library_directories):
        level, frame = level + 1, frame.f_back
    return level
