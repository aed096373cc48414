"""Quantiles of Student's t, which JAX lacks."""

import jax
import jax.numpy as jnp
import numpy as np

from jts._core.arrays import Tensor, is_traced

# Cornish and Fisher's expansion in 1 / dof: each term is z times a polynomial in z**2.
_TERMS = (
    np.array([1, 1]) / 4,
    np.array([5, 16, 3]) / 96,
    np.array([3, 19, 17, -15]) / 384,
    np.array([79, 776, 1482, -1920, -945]) / 92160,
)
_LOG_RANGE = 40.0


def compute_critical_value(dof: Tensor, level: Tensor) -> Tensor:
    """The `t` with `P(|T| < t) = level`. It is NaN unless `dof` is positive."""
    if not is_traced(dof, level):
        from scipy.special import stdtrit  # Slow to import, so not at the top.

        return stdtrit(dof, (1 + level) / 2).astype(dof.dtype)
    dof, tail = jax.lax.stop_gradient((jnp.asarray(dof), jnp.asarray(1 - level, dof.dtype)))
    # Beyond this the expansion is more accurate than the incomplete beta function.
    max_dof = 300 if dof.dtype == np.float64 else 30
    bisected = _bisect_quantile(jnp.minimum(dof, max_dof), tail)
    result = jnp.where(dof < max_dof, bisected, _expand_quantile(dof, tail))
    return jnp.where(dof > 0, result, jnp.nan)


def _expand_quantile(dof: Tensor, tail: Tensor) -> Tensor:
    z = -jax.scipy.special.ndtri(tail / 2)
    terms = (jnp.polyval(t.astype(z.dtype), z**2) / dof**i for i, t in enumerate(_TERMS, 1))
    return z * (1 + sum(terms))


def _bisect_quantile(dof: Tensor, tail: Tensor) -> Tensor:
    def bisect(i: Tensor, log_t: Tensor) -> Tensor:
        tail_probability = jax.scipy.special.betainc(dof / 2, 0.5, dof / (dof + jnp.exp(2 * log_t)))
        return log_t + jnp.sign(tail_probability - tail) * _LOG_RANGE * 0.5 ** i.astype(dof.dtype)

    return jnp.exp(
        jax.lax.fori_loop(1, jnp.finfo(dof.dtype).nmant + 6, bisect, jnp.zeros_like(dof))
    )
