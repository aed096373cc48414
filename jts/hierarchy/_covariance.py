"""The covariance of base forecast errors, as a diagonal plus a low-rank term."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jts._core.arrays import Tensor, get_namespace, safe_sqrt
from jts.hierarchy._totals import Totals


class Covariance(NamedTuple):
    """`W = diag(diagonal) + factor @ factor.T`, which is never formed."""

    diagonal: Float[Tensor, "series 1"]
    factor: Float[Tensor, "series rank"]


def estimate_covariance(
    method: str, totals: Totals, residuals: Tensor, first_variance: Float[Tensor, "series 1"]
) -> Covariance:
    """The weights of `method`. A series without residuals takes its `first_variance`."""
    xp = get_namespace(residuals, first_variance)
    ones, factor = xp.ones_like(first_variance), first_variance[:, :0]
    if method == "ols":
        return Covariance(ones, factor)
    if method == "wls_structural":
        return Covariance(totals.square_weights().prepend_totals(ones[totals.row_count :]), factor)

    is_observed = xp.isfinite(residuals)
    count = is_observed.sum(1, keepdims=True).astype(residuals.dtype)
    residuals = xp.where(is_observed, residuals, 0)
    if method == "wls_variance":
        variance = (residuals**2).sum(1, keepdims=True) / xp.maximum(count, 1)
        return Covariance(xp.where(count > 0, variance, first_variance), factor)

    mean = residuals.sum(1, keepdims=True) / xp.maximum(count, 1)
    unit_rows, norms = normalize_rows(xp.where(is_observed, residuals - mean, 0))
    variance = norms**2 / xp.maximum(count - 1, 1)
    intensity = _estimate_shrinkage(unit_rows, xp.maximum(is_observed.any(0).sum(), 2))
    factor = safe_sqrt((1 - intensity) * variance) * unit_rows
    return Covariance(
        xp.where(count > 1, intensity * variance, first_variance), compress_factor(factor)
    )


def normalize_rows(values: Float[Tensor, "series time"]) -> tuple[Tensor, Tensor]:
    """Rows of length 1 or 0, whose inner products are correlations, and the original lengths."""
    norms = safe_sqrt((values**2).sum(1, keepdims=True))
    return values / get_namespace(values).where(norms > 0, norms, 1), norms


def compress_factor(factor: Float[Tensor, "series rank"]) -> Tensor:
    """A factor of the same product, with at most one column a series if it is concrete."""
    if get_namespace(factor) is np and factor.shape[1] > len(factor):
        return np.transpose(np.linalg.qr(factor.T, mode="r"))
    return factor


def _estimate_shrinkage(unit_rows: Float[Tensor, "series time"], step_count: Tensor) -> Tensor:
    """Schäfer and Strimmer's (2005) `sum var(r) / sum r**2`, over the pairs of series."""
    xp, squares = get_namespace(unit_rows), unit_rows**2
    step_count = xp.asarray(step_count, unit_rows.dtype)
    # Both Gram matrices have the same Frobenius norm, so the smaller one is formed.
    narrow = unit_rows if unit_rows.shape[1] <= len(unit_rows) else unit_rows.T
    correlation_sum = ((narrow.T @ narrow) ** 2).sum() - (squares.sum(1) ** 2).sum()
    product_sum = (squares.sum(0) ** 2).sum() - (squares**2).sum()
    variance_sum = (step_count * product_sum - correlation_sum) / (step_count - 1)
    intensity = variance_sum / xp.where(correlation_sum > 0, correlation_sum, 1)
    minimum = float(np.finfo(unit_rows.dtype).eps) ** 0.5  # Keeps W positive definite.
    return xp.where(correlation_sum > 0, xp.clip(intensity, minimum, 1), 1)


def regularize_covariance(
    covariance: Covariance, is_failed: Bool[Tensor, "series 1"]
) -> Covariance:
    """Make `W` invertible, and give negligible weight to the series that `is_failed` marks."""
    xp, diagonal = get_namespace(covariance, is_failed), covariance.diagonal
    eps = float(np.finfo(diagonal.dtype).eps)
    factor = xp.where(is_failed, 0, covariance.factor)
    largest = xp.where(is_failed, 0, diagonal + (factor**2).sum(1, keepdims=True)).max()
    largest = xp.where(largest > 0, largest, 1)
    diagonal = xp.where(diagonal > 0, diagonal, eps * largest)
    diagonal = xp.where(is_failed, eps ** (-1 / 3) * largest, diagonal)
    return Covariance(diagonal / largest, factor / xp.sqrt(largest))
