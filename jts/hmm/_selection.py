"""Choosing among the runs of EM, of which some may have a likelihood without bound."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jts._core.arrays import get_namespace, is_traced
from jts._core.execution import map_series, mark_heavy
from jts._core.results import take_best
from jts._core.status import Status
from jts.chain.engine import compute_log_partition
from jts.hmm._em import Run, concatenate_steps
from jts.hmm._emissions import compute_extent
from jts.hmm._gaussian import FullGaussian, Gaussian, compute_variance_floor
from jts.hmm._model import HMM, Steps, build_hmm_chain
from jts.hmm._training_data import TrainingData


def select_run(runs: Run, ranks: list[Any], data: TrainingData) -> Run:
    """The best run of each series. Runs lie along the first axis.

    The likelihood of a Gaussian state on one repeated value says nothing, so such a run competes
    with the likelihood of `_widen_point_masses`. Any other collapsed run is a last resort.
    """
    xp, is_collapsed = get_namespace(runs), runs.status == Status.CONSTANT
    score = xp.where(
        (runs.status == Status.OK) | (runs.status == Status.NOT_CONVERGED), runs.loglik, -np.inf
    )
    is_gaussian = isinstance(runs.model.emission, Gaussian | FullGaussian)
    if is_gaussian and len(score) > 1 and (is_traced(score) or is_collapsed.any()):
        bounded = map_series(_compute_bounded_loglik)(model=(runs.model, ranks), y=data.ranked)
        score = xp.where(is_collapsed, bounded, score)
    return take_best(runs, -score, -runs.loglik)


@mark_heavy
def _compute_bounded_loglik(model: HMM, buckets: list[Steps]) -> Float[Array, ""]:
    steps = concatenate_steps(buckets)
    emission = _widen_point_masses(
        model.emission, jnp.where(steps.is_observed[:, None], steps.y, jnp.nan)
    )
    loglik = compute_log_partition(
        build_hmm_chain(eqx.tree_at(lambda m: m.emission, model, emission), steps)
    )
    return jnp.where(emission.collapsed(steps.y) | jnp.isnan(loglik), -jnp.inf, loglik)


def _widen_point_masses(emission: Any, y: Float[Array, "time k"]) -> Any:
    """Give a component that sits on a repeated value a density of 1 / (the gap to the next value).

    That is the density of a point mass at the resolution of the data. A constant column adds the
    same amount to every run.
    """
    is_full = isinstance(emission, FullGaussian)
    variance = jnp.diagonal(emission.cov, 0, 1, 2) if is_full else emission.variance
    floor = compute_variance_floor(compute_extent(y))
    distance = jnp.abs(y[:, None] - emission.mean)
    is_equal: Bool[Array, "time states k"] = distance**2 <= 9 * floor
    is_point_mass = (variance <= 1.1 * floor) & (is_equal.sum(0) > 1)
    gap = jnp.where(is_equal | jnp.isnan(distance), jnp.inf, distance).min(0)
    widened = jnp.where(jnp.isinf(gap), floor / jnp.finfo(y.dtype).eps, gap**2 / (2 * np.pi))
    added = jnp.where(is_point_mass, widened, 0)
    if is_full:
        added = added[:, None] * jnp.eye(y.shape[1], dtype=y.dtype)[None]
        return eqx.tree_at(lambda e: e.cov, emission, emission.cov + added)
    return eqx.tree_at(lambda e: e.variance, emission, variance + added)
