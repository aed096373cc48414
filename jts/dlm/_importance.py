"""Importance sampling from the Laplace approximation, which removes its error in the limit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor, check_integer, get_namespace
from jts._core.limits import check_size
from jts._core.random import draw_standard_normals
from jts.dlm._counts import Counts, linearize_counts
from jts.dlm._laplace import compute_laplace_loglik, find_mode
from jts.kalman.engine import KalmanPanel, sample_state_errors, smooth_components

if TYPE_CHECKING:
    from jts.dlm._model import DLM

DEFAULT_PATHS = 500


class WeightedPaths(NamedTuple):
    """Draws of the states less their mean under `panel`, and the log of each draw's weight."""

    panel: KalmanPanel
    errors: Float[Array, "time n paths"]
    log_weights: Float[Array, "paths"]


def draw_normals(model: DLM, y: Tensor, key: Any, paths: int) -> Float[Tensor, "time+1 n+1 pairs"]:
    """The noise that all series share, or `None` without a key."""
    pair_count = (check_integer(paths, "paths", 1) + 1) // 2
    if key is None:
        return None
    if model.family is None:
        raise ValueError("key is for a model of counts. This one is Gaussian, and so is exact.")
    shape = y.shape[-1] + 1, sum(part.size for _, part in model.terms) + 1, pair_count
    check_size(2 * int(np.prod(shape)), y.size, f"paths={paths}", "Lower paths, or leave out key.")
    normals = draw_standard_normals(key, shape, y.dtype)
    # The first draws go to the last steps, so that padding on the left changes nothing.
    return get_namespace(normals).concatenate([normals[:1], normals[:0:-1]])


def _get_loadings(panel: KalmanPanel) -> Float[Array, "time n"]:
    model = panel.model
    rows = model.observation if model.observation_t is None else model.observation_t[:, 0]
    return jnp.broadcast_to(jnp.nan_to_num(rows), (panel.steps, model.num_states))


def sample_weighted_paths(model: DLM, counts: Counts, normals: Array) -> WeightedPaths:
    """Draw antithetic pairs, and weight each by what the approximation omits at its signal."""
    mode = find_mode(model, counts)
    counts = mode.adjust_counts(counts)
    panel = linearize_counts(model, counts, mode.signal)
    errors = sample_state_errors(panel, normals)
    errors = jnp.concatenate([errors, -errors], -1)
    deviations = jnp.sum(_get_loadings(panel)[..., None] * errors, 1).T
    deviations = jnp.where(mode.variance > 0, deviations, 0)
    family, y, exposure = model.family, counts.y, counts.exposure
    gradient, weight = family.compute_slopes(y, mode.signal, exposure)
    quadratic = family.compute_log_prob(y, mode.signal, exposure)
    quadratic += deviations * (gradient - weight * deviations / 2)
    exact = family.compute_log_prob(y, mode.signal + deviations, exposure)
    return WeightedPaths(panel, errors, jnp.sum(exact - quadratic, 1))


def compute_count_loglik(model: DLM, counts: Counts, normals: Tensor = None) -> Float[Array, ""]:
    """The Laplace approximation or, with `normals`, the estimate by importance sampling."""
    loglik = compute_laplace_loglik(model, counts)
    return loglik if normals is None else loglik + compute_log_mean_weight(model, counts, normals)


def compute_log_mean_weight(model: DLM, counts: Counts, normals: Array) -> Float[Array, ""]:
    """What importance sampling adds to the Laplace approximation."""
    log_weights = sample_weighted_paths(model, counts, normals).log_weights
    return jax.nn.logsumexp(log_weights) - float(np.log(len(log_weights)))


def compute_weighted_moments(
    paths: WeightedPaths, members: Bool[np.ndarray, "r n"] | None
) -> tuple[Float[Array, "time r"], Float[Array, "time r"]]:
    """`smooth_components`, corrected by the weights."""
    means, variances = smooth_components(paths.panel, members)
    errors, weights = paths.errors, jax.nn.softmax(paths.log_weights)
    if members is not None:
        rows = jnp.where(members, _get_loadings(paths.panel)[:, None], 0)
        errors = jnp.sum(rows[..., None] * errors[:, None], 2)
    bias = jnp.sum(weights * errors, -1)
    sample_variances = jnp.sum(weights * (errors - bias[..., None]) ** 2, -1)
    return means + bias, jnp.where(jnp.isfinite(variances), sample_variances, variances)
