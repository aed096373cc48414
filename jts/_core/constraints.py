"""Maps between free real numbers and the values that a parameter may take."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jts._core.arrays import Tensor, check_number, get_namespace
from jts._core.polynomials import step_down, step_up


class Constraint(NamedTuple):
    """A one-to-one map between free real numbers and the values that a parameter may take.

    Attributes:
        forward: From free numbers to `(value, log_jacobian)`. The log-Jacobian has an entry for
            each free number, and they are summed.
        inverse: From a value to free numbers.
    """

    forward: Callable[[Tensor], tuple[Tensor, Tensor]]
    inverse: Callable[[Tensor], Tensor]


def _log_sigmoid(free: Tensor) -> Tensor:
    return -get_namespace(free).logaddexp(0, -free)


def interval(low: float, high: float) -> Constraint:
    """Values strictly between `low` and `high`."""
    low = check_number(low, "low", -np.inf, ends="()")
    high = check_number(high, "high", low, ends="()")

    def forward(free: Tensor) -> tuple[Tensor, Tensor]:
        above, below = _log_sigmoid(free), _log_sigmoid(-free)
        value = low + (high - low) * get_namespace(free).exp(above)
        return value, float(np.log(high - low)) + above + below

    return Constraint(
        forward, lambda value: get_namespace(value).log((value - low) / (high - value))
    )


def _build_lag_constraint(sign: int) -> Constraint:
    """Roots outside the unit circle, through partial autocorrelations (Monahan 1984)."""

    def forward(free: Tensor) -> tuple[Tensor, Tensor]:
        xp = get_namespace(free)
        log_plus, log_minus = (float(np.log(2)) + _log_sigmoid(s * free) for s in (2, -2))
        lag = xp.arange(1, free.shape[-1] + 1, dtype=free.dtype)
        log_jacobian = (1 + lag // 2) * log_minus + (1 + (lag - 1) // 2) * log_plus
        return sign * step_up(xp.tanh(free)), log_jacobian

    return Constraint(forward, lambda value: get_namespace(value).arctanh(step_down(sign * value)))


def _constrain_simplex(free: Tensor) -> tuple[Tensor, Tensor]:
    xp = get_namespace(free)
    logits = xp.concatenate([free, xp.zeros((*free.shape[:-1], 1), free.dtype)], -1)
    logits = logits - logits.max(-1, keepdims=True)
    log_value = logits - xp.log(xp.exp(logits).sum(-1, keepdims=True))
    return xp.exp(log_value), log_value


def _unconstrain_simplex(value: Tensor) -> Tensor:
    xp = get_namespace(value)
    log_value = xp.log(xp.where(value < 0, xp.nan, xp.maximum(value, xp.finfo(value.dtype).tiny)))
    return log_value[..., :-1] - log_value[..., -1:]


def _constrain_covariance(free: Tensor) -> tuple[Tensor, Tensor]:
    xp = get_namespace(free)
    size = int(np.sqrt(2 * free.shape[-1]))
    position = np.zeros((size, size), int)
    position[np.tril_indices(size)] = np.arange(free.shape[-1])
    log_diagonal = free[..., np.diag(position)]
    root = xp.tril(free[..., position], -1)
    root = root + xp.exp(log_diagonal)[..., None] * xp.eye(size, dtype=free.dtype)
    powers = xp.arange(size + 1, 1, -1, dtype=free.dtype)
    return root @ root.mT, float(np.log(2)) + powers * log_diagonal


def _unconstrain_covariance(value: Tensor) -> Tensor:
    xp = get_namespace(value)
    rows, columns = np.tril_indices(value.shape[-1])
    lower = xp.linalg.cholesky(value)[..., rows, columns]
    return xp.where(rows == columns, xp.log(xp.where(rows == columns, lower, 1)), lower)


positive = Constraint(lambda x: (get_namespace(x).exp(x), x), lambda x: get_namespace(x).log(x))
stationary = _build_lag_constraint(1)
invertible = _build_lag_constraint(-1)
simplex = Constraint(_constrain_simplex, _unconstrain_simplex)
covariance = Constraint(_constrain_covariance, _unconstrain_covariance)
