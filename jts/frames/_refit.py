"""Fits that reuse earlier ones: as starting points, or unchanged beside those of new series."""

from collections.abc import Callable

import numpy as np

from jts._core.pooling import take_batched
from jts._core.results import Fit
from jts.frames._grid import Integers
from jts.frames._method import Method
from jts.frames._panel import Panel
from jts.frames._results import fit_panel, join_blocks


def fit_from_start(
    panel: Panel, method: Method, start: Fit, indices: Integers, pool: Panel | None
) -> Fit:
    """Fit each series from its entry of `start`, which `indices` gives, or from nothing for -1."""
    if not method.takes_start:
        return fit_panel(panel, method, pool)
    method = _bind_shared(method, start)
    return _join_parts(
        indices >= 0,
        lambda mask: fit_panel(
            panel.select(mask), method, pool, take_batched(start, indices[mask])
        ),
        lambda mask: fit_panel(panel.select(mask), method, pool),
    )


def extend_fit(panel: Panel, get_method: Callable[[], Method], fit: Fit, indices: Integers) -> Fit:
    """Keep each series' entry of `fit`, and fit those whose index is -1, with any shared part."""

    return _join_parts(
        indices >= 0,
        lambda mask: take_batched(fit, indices[mask]),
        lambda mask: fit_panel(panel.select(mask), _bind_shared(get_method(), fit)),
    )


def _bind_shared(method: Method, fit: Fit) -> Method:
    """A pooled method that keeps the shared part of `fit`, and so learns nothing from the table."""
    if not method.is_pooled or not hasattr(fit.model, "shared"):
        return method
    return method._replace(options=method.options | {"shared": fit.model.shared}, is_pooled=False)


def _join_parts(mask: np.ndarray, if_true: Callable, if_false: Callable) -> Fit:
    parts = (mask, if_true), (~mask, if_false)
    return join_blocks([(np.flatnonzero(part), fit(part)) for part, fit in parts if part.any()])
