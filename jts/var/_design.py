"""One series as a regression of each variable on the same regressors."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.ldl import factorize_ldl
from jts._core.regression import Orthogonalized, orthogonalize
from jts._core.toeplitz import shift
from jts.var._model import VAR


class Design(NamedTuple):
    """The variables of the regression, as rows with zero in place of NaN.

    Attributes:
        rows: Any constant and time, the columns of `x`, each lag of `y` from 1 on, and then `y`.
        row_lags: The lag of `y` that each row holds, or 0.
        is_complete: For each order from 0, the steps that have `x`, `y` and that many lags.
    """

    rows: Float[Array, "rows time"]
    row_lags: np.ndarray
    is_complete: Bool[Array, "lags+1 time"]
    is_invalid: Bool[Array, ""]

    def orthogonalize(self, lags: Tensor, sample_lags: Tensor) -> Orthogonalized:
        """Factorise the rows up to `lags`, over the steps that are complete at `sample_lags`.

        The last `squares` are the pivots of the residuals' cross-products. `remainders` is empty.
        """
        is_used = jnp.asarray(self.row_lags <= lags)[:, None] & self.is_complete[sample_lags]
        rows = jnp.where(is_used, self.rows, 0)
        # The Gram matrix gives the same factors four times as fast, but it squares the condition
        # number. So nearly collinear rows use Gram-Schmidt.
        gram = jax.lax.map(lambda row: rows @ row, rows)
        is_zero, tolerances = jnp.diag(gram) == 0, jnp.finfo(rows.dtype).eps ** 0.4 * jnp.diag(gram)
        lower, _, pivots = factorize_ldl(gram + jnp.diag(is_zero), tolerances=tolerances)
        return jax.lax.cond(
            (pivots > tolerances).all(),
            lambda: Orthogonalized(rows[:, :0], lower.T, pivots, ~is_zero),
            lambda: orthogonalize(rows, len(rows), inherit=True)._replace(remainders=rows[:, :0]),
        )


def compute_times(y: Float[Array, "time k"], length: int) -> Float[Array, "length"]:
    """The `t` of each step, which is 1 at the first row with an observation."""
    return (jnp.arange(1, length + 1) - jnp.argmax(~jnp.isnan(y).all(1))).astype(y.dtype)


def build_design(model: VAR, y: Float[Array, "time k"], x: Array | None) -> Design:
    """The regression that has the terms of `model`."""
    (length, k), lags = y.shape, len(model.coef)
    time = compute_times(y, length)[None]
    rows = [jnp.ones_like(time)] * (model.intercept is not None)
    rows += [time] * (model.slope is not None)
    is_observed = ~jnp.isnan(y).any(1)
    is_complete, is_invalid = [is_observed], jnp.isinf(y).any()
    if x is not None:
        rows.append(jnp.where(jnp.isfinite(x), x, 0).T)
        is_complete[0] &= ~jnp.isnan(x).any(1)
        is_invalid |= jnp.isinf(x).any()
    row_lags = [0] * sum(map(len, rows)) + np.repeat([*range(1, lags + 1), 0], k).tolist()
    values = jnp.where(jnp.isfinite(y), y, 0).T
    for lag in range(1, lags + 1):
        rows.append(shift(values, -min(lag, length)))
        is_complete.append(is_complete[-1] & shift(is_observed, -min(lag, length)))
    rows.append(values)
    return Design(jnp.concatenate(rows), np.array(row_lags), jnp.stack(is_complete), is_invalid)


def join_lags(coef: Float[Array, "lags k k"]) -> Float[Array, "k lags*k"]:
    """The lag matrices side by side."""
    lags, k, _ = coef.shape
    return coef.swapaxes(0, 1).reshape(k, lags * k)


def join_weights(model: VAR) -> Float[Array, "k regressors"]:
    """Each equation's coefficients, in the order of the rows of a `Design`."""
    terms = model.intercept, model.slope, model.beta, join_lags(model.coef)
    return jnp.column_stack([term for term in terms if term is not None])


def split_weights(like: VAR, weights: Float[Array, "k regressors"]) -> dict[str, Array]:
    """The inverse of `join_weights`, for the terms that `like` has."""
    terms = {}
    for name in ("intercept", "slope"):
        if getattr(like, name) is not None:
            terms[name], weights = weights[:, 0], weights[:, 1:]
    if like.beta is not None:
        terms["beta"], weights = jnp.split(weights, [like.beta.shape[1]], 1)
    lags, k, _ = like.coef.shape
    return terms | {"coef": weights.reshape(k, lags, k).swapaxes(0, 1)}
