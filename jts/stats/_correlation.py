"""Sums of lagged products, and the sample correlations computed from them."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Float

from jts._core.arrays import Tensor, safe_divide
from jts._core.standardize import Standardized

# Past this many lags, one FFT is faster than a dot product for each.
_MAX_DIRECT_LAGS = 256


def sum_lagged_products(a: Tensor, b: Tensor, lags: int) -> Float[Tensor, "lags+1"]:
    """`sum(a[t + k] * b[t])` for `k` from 0 to `lags`."""
    length = len(a)
    if lags > _MAX_DIRECT_LAGS:
        size = 1 << (length + lags).bit_length()
        return jnp.fft.irfft(jnp.fft.rfft(a, size) * jnp.fft.rfft(b, size).conj(), size)[: lags + 1]
    padded = jnp.pad(a, (0, lags))
    return jax.lax.map(
        lambda k: jnp.sum(jax.lax.dynamic_slice_in_dim(padded, k, length) * b), jnp.arange(lags + 1)
    )


def count_pairs(a_mask: Tensor, b_mask: Tensor, lags: int, dtype: Any) -> Float[Tensor, "lags+1"]:
    """How many terms of each of `sum_lagged_products` have both values observed."""
    count = a_mask.sum()
    is_contiguous = jnp.all(
        (a_mask == b_mask) & (a_mask == (jnp.arange(len(a_mask))[::-1] < count))
    )
    return jax.lax.cond(
        is_contiguous,
        lambda: jnp.maximum(count - jnp.arange(lags + 1), 0).astype(dtype),
        lambda: jnp.round(sum_lagged_products(a_mask.astype(dtype), b_mask.astype(dtype), lags)),
    )


def compute_covariances(a: Standardized, b: Standardized, lags: int) -> tuple[Tensor, Tensor]:
    """Covariances of `a[t + k]` with `b[t]`, and the number of pairs in each."""
    pairs = count_pairs(a.is_observed, b.is_observed, lags, a.values.dtype)
    # Without gaps the divisor is the length. With them, this is R's rule.
    divisor = pairs + jnp.arange(lags + 1, dtype=pairs.dtype)
    return safe_divide(sum_lagged_products(a.values, b.values, lags), divisor), pairs


def compute_autocorrelations(sample: Standardized, lags: int) -> tuple[Tensor, Tensor, Tensor]:
    """Autocorrelations from lag 0, their pair counts, and whether the series is constant."""
    covariance, pairs = compute_covariances(sample, sample, lags)
    is_constant = sample.is_rounding_error(covariance[0] * sample.count)
    return jnp.clip(safe_divide(covariance, covariance[0]), -1, 1), pairs, is_constant
