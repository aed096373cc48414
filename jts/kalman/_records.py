"""What the filter and the smoother can record at each step."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from jts._core.arrays import safe_sqrt
from jts.kalman._algebra import get_diagonal, matmul, symmetrize
from jts.kalman._forward import score_update
from jts.kalman._recursion import Belief, Update
from jts.kalman._system import Step
from jts.kalman._unknowns import find_undetermined, resolve_unknowns


class Record(NamedTuple):
    """Named results that hold for all `m` series, and those whose last axis counts the series."""

    shared: dict[str, Any]
    per_series: dict[str, Any]


def compute_marginals(
    belief: Belief, rows: Float[Array, "r n"]
) -> tuple[Float[Array, "r m"], Float[Array, "r"]]:
    """The means and variances of `rows @ state`. A row that holds NaN gives NaN."""
    has_nan = jnp.isnan(rows).any(1)
    rows = jnp.where(has_nan[:, None], 0, rows)
    columns = matmul(rows, belief.columns)
    means, root = resolve_unknowns(belief.unknowns, columns)
    variance = jnp.sum(matmul(belief.cov, rows.T) * rows.T, 0) + jnp.sum(root**2, 1)
    is_diffuse = find_undetermined(belief.unknowns, columns)
    variance = jnp.where(is_diffuse, jnp.inf, jnp.maximum(variance, 0))
    return jnp.where(has_nan[:, None], jnp.nan, means), jnp.where(has_nan, jnp.nan, variance)


def record_moments(belief: Belief, step: Step) -> Record:
    """The means and covariance of the state, with inf for a variance that is still diffuse."""
    means, root = resolve_unknowns(belief.unknowns, belief.columns)
    cov = symmetrize(belief.cov + matmul(root, root.T))
    is_diffuse = find_undetermined(belief.unknowns, belief.columns) & jnp.eye(len(cov), dtype=bool)
    return Record({"cov": jnp.where(is_diffuse, jnp.inf, cov)}, {"mean": means})


def record_nothing(result: Update, step: Step) -> Record:
    return Record({}, {})


def record_loglik(result: Update, step: Step) -> Record:
    return Record({}, {"terms": score_update(result, step).loglik})


def record_prediction(result: Update, step: Step) -> Record:
    means, variance = compute_marginals(result.prior, step.observation)
    return Record(
        {"prediction_variance": variance + get_diagonal(step.observation_cov)},
        {"prediction": step.add_to_means(means, step.observation_offset)},
    )


def record_innovations(result: Update, step: Step) -> Record:
    precision = result.errors.precision[:, None]
    standardised = jnp.where(precision == 0, jnp.nan, result.errors.values * safe_sqrt(precision))
    return Record({}, {"innovations": standardised})


def record_filtered(result: Update, step: Step) -> Record:
    moments, prediction = record_moments(result.posterior, step), record_prediction(result, step)
    innovations = record_innovations(result, step).per_series
    return Record(
        moments.shared | prediction.shared, moments.per_series | prediction.per_series | innovations
    )
