"""What `jts.backtest` and the families that it calls need to know about each other.

The user's `fit` and `forecast` functions lie between them, so this passes through a context.
"""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple


class PaddingIsElapsedTime(BaseException):
    """Padded windows reached a function that counts NaN as an elapsed step.

    It is no `Exception`, so that an `except Exception` in the user's function lets it through.
    """


class RowsArePooled(BaseException):
    """Windows with different origins reached a function that lets one row affect another."""


class Windows(NamedTuple):
    """The shape of the `y` that a backtest passes, and how its rows differ."""

    shape: tuple[int, ...]
    is_padded: bool
    has_mixed_origins: bool


_WINDOWS: contextvars.ContextVar[Windows | None] = contextvars.ContextVar("windows", default=None)


@contextlib.contextmanager
def declare_windows(windows: Windows) -> Iterator[None]:
    """Describe the current batch of windows to the functions called in this thread."""
    token = _WINDOWS.set(windows)
    try:
        yield
    finally:
        _WINDOWS.reset(token)


def is_univariate_batch(shape: tuple[int, ...]) -> bool:
    """Whether a 2-D array is a backtest's `(rows, time)`, and so not `(time, k)`."""
    windows = _WINDOWS.get()
    return windows is not None and len(shape) == 2 and windows.shape == shape


def reject_padded_windows() -> None:
    """Make a running backtest start again without padding, if its windows have any."""
    if (windows := _WINDOWS.get()) is not None and windows.is_padded:
        raise PaddingIsElapsedTime


def reject_mixed_origins() -> None:
    """Make a running backtest start again with one origin a call, so that no later data leak."""
    if (windows := _WINDOWS.get()) is not None and windows.has_mixed_origins:
        raise RowsArePooled
