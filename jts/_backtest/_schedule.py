"""The origins of a backtest, and which of them are fitted."""

from typing import Any

import numpy as np

from jts._core.arrays import check_integer
from jts._core.windows import WindowSource


def compute_origins(origins: Any, step: int | None, horizon: int, data: WindowSource) -> np.ndarray:
    length = data.y.shape[1]
    if np.ndim(origins) == 0:
        count = check_integer(origins, "origins", 1)
        step = horizon if step is None else check_integer(step, "step", 1)
        needed = horizon + (count - 1) * step + 1
        if length < needed:
            raise ValueError(
                f"origins={count} at step={step} and horizon={horizon} need series of {needed} "
                f"steps or more, but y has {length}. Lower one of them."
            )
        return length - horizon - step * np.arange(count)[::-1]
    if step is not None:
        raise ValueError("step spaces a number of origins: leave it out when origins is a list.")
    times = np.asarray(origins)
    # Regressors must be known at every step that is forecast.
    last = length if data.x is None else length - horizon
    valid = times.ndim == 1 and times.size and times.dtype.kind in "iu"
    if not (valid and times[0] >= 1 and times[-1] <= last and np.all(times[1:] > times[:-1])):
        raise ValueError(f"origins must be rising integers from 1 to {last}, got {origins}.")
    return times.astype(int)


def read_refit_interval(refit: Any, origin_count: int) -> int:
    """The number of origins from one fit to the next."""
    if isinstance(refit, bool | np.bool_):
        return 1 if refit else origin_count
    return check_integer(refit, "refit", 1)
