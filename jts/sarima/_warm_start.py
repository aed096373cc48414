"""An earlier model as the first candidate of the order search."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, get_namespace
from jts._core.derivatives import stop_gradients
from jts.sarima._estimate import Widths
from jts.sarima._model import SARIMA, SARIMAPanel
from jts.sarima._terms import POLYNOMIALS


class WarmStart(NamedTuple):
    """Each series' earlier model, padded to the bounds of the search.

    Attributes:
        orders: p, q, P, Q, the constant, d and D. All are -1 where there is no model.
    """

    orders: Int[Tensor, "*batch 7"]
    coefficients: Float[Tensor, "*batch n"]


def build_warm_start(
    start: Any, widths: Widths, period: int, batch_shape: tuple[int, ...], dtype: Any
) -> WarmStart:
    """The same shapes with or without `start`, so that both share one compilation."""
    if start is not None and not isinstance(start, SARIMA | SARIMAPanel):
        raise TypeError(f"start must be a SARIMA model or its fit, got {type(start).__name__}.")
    xp, start = get_namespace(start), stop_gradients(start)
    orders, parts = [-1] * 7, [np.zeros(sum(widths), dtype)]
    if start is not None:
        (p, d, q), (P, D, Q) = (
            xp.moveaxis(xp.asarray(o), -1, 0) for o in (start.order, start.seasonal)
        )
        is_panel = isinstance(start, SARIMAPanel)
        constant = start.constant if is_panel else start.mean is not None or start.drift is not None
        is_usable = xp.isfinite(start.sigma2) & ((start.period == period) | (P + D + Q == 0))
        orders = [xp.where(is_usable, order, -1) for order in (p, q, P, Q, constant, d, D)]
        parts = []
        for name, width in zip(POLYNOMIALS, widths, strict=True):
            term = np.zeros(0, dtype) if getattr(start, name) is None else getattr(start, name)
            padding = [(0, 0)] * (term.ndim - 1) + [(0, width)]
            parts.append(xp.pad(term, padding)[..., :width])
    try:
        orders = [xp.broadcast_to(xp.asarray(order, np.int32), batch_shape) for order in orders]
        parts = [xp.broadcast_to(part, (*batch_shape, part.shape[-1])) for part in parts]
    except ValueError:
        raise ValueError(f"start must have the batch shape of y, {batch_shape}, or none.") from None
    return WarmStart(xp.stack(orders, -1), xp.concatenate(parts, -1).astype(dtype, copy=False))
