"""Where to start the search for a given order.

A pure autoregression or moving average usually has one optimum, and starts from zero. A mixed
model has one wherever a pair of nearly cancelling roots can match a peak or a trough in the
spectrum, so it also starts from such pairs.
"""

import numpy as np
from jaxtyping import Float

from jts.sarima._estimate import Widths

# Partial autocorrelations of ar and ma (the same, so that they cancel), of sar, and of sma.
_ZERO = ((), 0.0, 0.0)
_PERSISTENT = ((0.85,), 0.8, 0.6)
_SLOW_CYCLE = ((np.cos(np.pi / 6), -0.7), 0.8, 0.6)
_FAST_CYCLE = ((np.cos(2 * np.pi / 3), -0.7), 0.0, 0.0)


def build_starts(widths: Widths) -> Float[np.ndarray, "starts n"]:
    """Starting points in the coordinates of `to_terms`."""
    p, q, P, Q = widths
    chosen: list[tuple] = [_ZERO]
    if min(p, q) >= 2:
        chosen += [_SLOW_CYCLE, _FAST_CYCLE]
    elif min(p, q) or min(P, Q):
        chosen += [_PERSISTENT]
    points = np.zeros((len(chosen), sum(widths)))
    for point, (shared, sar, sma) in zip(points, chosen, strict=True):
        if min(p, q):
            point[: len(shared)], point[p : p + len(shared)] = np.arcsin(shared), shared
        if min(P, Q):
            point[p + q], point[p + q + P] = np.arcsin(sar), sma
    return points
