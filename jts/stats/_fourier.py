"""Seasons as regressors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, as_float, check_integer, get_namespace
from jts._core.precision import apply_precision_policy


@apply_precision_policy(keep_float64=("start",))
@np.errstate(invalid="ignore")
def fourier(
    length: int,
    period: float | Sequence[float],
    harmonics: int | Sequence[int],
    *,
    start: Any = 0,
    dtype: Any = None,
) -> Float[Tensor, "*batch length k"]:
    """Sines and cosines of `2 pi j t / period`, to model long, multiple or fractional seasons.

    As in R's `fourier`, `t` counts from 1 and the columns run sine, cosine for `j` = 1, 2, ...
    A column is left out if it would be zero, or repeat one of an earlier period.

    Args:
        length: How many rows to make.
        period: The number of steps in a season, such as 365.25, or several of them.
        harmonics: How many pairs to make for each period: at most half the period.
        start: How many steps come before the first row. For `x_future`, the length of the data.
        dtype: The precision of the result.

    >>> jts.stats.fourier(100, period=(24, 168), harmonics=(3, 7)).shape
    (100, 18)
    """
    length = check_integer(length, "length")
    periods = np.atleast_1d(np.asarray(as_float(period, "period"), float))
    counts = [check_integer(count, "harmonics", 1) for count in np.ravel(harmonics)]
    if periods.ndim != 1 or len(counts) not in (1, len(periods)):
        raise ValueError(f"harmonics must be one number, or one for each period, got {harmonics}.")
    columns: list[tuple[float, int, bool]] = []
    for steps, count in np.broadcast(periods, counts):
        if not 2 * count <= steps < np.inf:
            raise ValueError(f"harmonics must be at most half the period, got {count} for {steps}.")
        frequencies = [j / other for other, j, _ in columns]
        for j in range(1, count + 1):
            if not np.isclose(j / steps, frequencies, rtol=1e-12, atol=0).any():
                columns += [(steps, j, True)] * (2 * j != steps).item() + [(steps, j, False)]
    periods, multiples, is_sine = (np.array(part) for part in zip(*columns, strict=True))

    # Reduce modulo the period before multiplying, so that a large `start` loses no accuracy.
    xp = get_namespace(start)
    offset = xp.asarray(start)[..., None, None] % periods * (multiples / periods)
    cycles = np.arange(1, length + 1)[:, None] * multiples % periods / periods
    angle = 2 * np.pi * (offset + cycles)
    return xp.where(is_sine, xp.sin(angle), xp.cos(angle)).astype(dtype)
