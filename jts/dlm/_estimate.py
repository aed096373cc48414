"""Maximum likelihood for one series.

The optimiser moves standard deviations of either sign. A variance of zero is then an ordinary
point, which it reaches as fast as any other, where a logarithm would creep towards it for ever.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from jts._core.arrays import Tensor
from jts._core.execution import save_for_derivative
from jts._core.fixed import count_free_parameters
from jts._core.parameters import constrain
from jts._core.results import Fit
from jts._core.status import Status, classify_status
from jts.dlm._model import DLM
from jts.dlm._starts import build_starts, compute_variance_units, repeat_for_entries
from jts.dlm._system import build_variance_mask
from jts.kalman.engine import Score
from jts.optimize import engine


class Likelihood(NamedTuple):
    """Two functions of a model: the terms of its likelihood, and their differentiable total."""

    compute_score: Callable[[DLM], Score]
    compute_loglik: Callable[[DLM], Float[Array, ""]]


class Coordinates(NamedTuple):
    """The map from the optimiser's vector to a model, and what each of its entries is.

    Attributes:
        units: A variance is this times the square of its entry.
    """

    build_model: Callable[[Array], DLM]
    is_variance: np.ndarray
    is_fixed: Array
    units: Array


def build_coordinates(
    start: DLM, fixed_mask: DLM, columns: Tensor, scale: Tensor = 1
) -> Coordinates:
    """Coordinates of about one, for a signal whose changes have about this `scale`."""
    (values, unravel), is_fixed = ravel_pytree(start), ravel_pytree(fixed_mask)[0]
    is_variance = repeat_for_entries(start, build_variance_mask(start))
    units = compute_variance_units(jax.lax.stop_gradient(start), columns) * scale**2

    def build_model(free: Array) -> DLM:
        others = ravel_pytree(constrain(unravel(jnp.where(is_variance, 0, free)))[0])[0]
        estimates = jnp.where(is_variance, units * free**2, others)
        return unravel(engine.restore_fixed(estimates, values, is_fixed))

    return Coordinates(build_model, is_variance, is_fixed, units)


def find_zero_variances(
    compute_loglik: Callable[[DLM], Array], coordinates: Coordinates, minimum: Any
) -> Bool[Array, "k"]:
    """The variances that have all but reached zero, which alone leaves the likelihood as it was."""

    def try_zero_variance(is_zero: Array, candidate: Array) -> tuple[Array, None]:
        model = coordinates.build_model(jnp.where(is_zero | candidate, 0, minimum.params))
        change = minimum.value + compute_loglik(jax.lax.stop_gradient(model))
        is_unchanged = jnp.abs(change) <= 1e3 * jnp.finfo(change.dtype).eps ** 0.8
        return is_zero | (candidate & is_unchanged), None

    size = len(coordinates.is_variance)
    candidates = np.eye(size, dtype=bool)[coordinates.is_variance]
    return save_for_derivative(
        jax.lax.scan(try_zero_variance, jnp.zeros(size, bool), candidates)[0]
    )


def maximize_likelihood(
    start: DLM,
    fixed_mask: DLM,
    likelihood: Likelihood,
    y: Array,
    columns: Tensor,
    resolution: Float[Array, ""],
    *,
    optimizer: optax.GradientTransformation,
    max_steps: int,
    max_searches: int,
) -> Fit[DLM]:
    """Search from the best few of several starts, because these likelihoods often have two peaks.

    The data have a scale of about one, and variation below `resolution` is rounding.
    """
    y, columns, constant_start = jax.lax.stop_gradient((y, columns, start))
    build_model, is_variance, is_fixed, units = coordinates = build_coordinates(
        start, fixed_mask, columns
    )
    # Unless a variance is fixed above zero, the best common scale has a closed form.
    is_scalable = ~jnp.any(is_variance & is_fixed & (ravel_pytree(start)[0] != 0))

    def rescale_start(free: Array) -> tuple[Array, Array, Score]:
        score = likelihood.compute_score(build_model(free))
        scale = jnp.where(is_scalable, score.squares[0] / score.count, 1)
        deviance = score.log_det + score.count * jnp.log(scale) + score.squares[0] / scale
        return jnp.where(is_variance, free * jnp.sqrt(scale), free), deviance, score

    starts = build_starts(constant_start, is_variance, is_fixed, units, y, columns)
    starts, deviances, scores = save_for_derivative(jax.lax.map(rescale_start, starts))
    nobs, squares = scores.count[0].astype(jnp.int32), scores.squares[0, 0]
    is_constant = is_scalable & (squares <= nobs * resolution**2)
    minimum = engine.find_minimum(
        lambda model: -likelihood.compute_loglik(model),
        *(build_model, starts),
        optimizer=optimizer,
        max_steps=jnp.where(is_constant | (nobs == 0), 0, max_steps),
        scores=deviances,
        search_count=min(max_searches, max(is_variance.sum() - 1, 1) + (not is_variance.all())),
        resume=True,  # On a ridge, as when damping tends to zero, a search can use up its steps.
    )

    is_zero = find_zero_variances(
        lambda model: likelihood.compute_score(model).loglik[0], coordinates, minimum
    )
    free = jnp.where(is_zero, 0, minimum.params)

    num_params = count_free_parameters(start, fixed_mask)
    checks = {"is_invalid": ~jnp.isfinite(squares), "is_constant": is_constant}
    status = classify_status(minimum.status, nobs=nobs, min_nobs=num_params, **checks)
    has_failed = (nobs == 0) | (status == Status.INVALID)
    unmoved = jnp.where(is_variance, 0, ravel_pytree(engine.to_free(constant_start))[0])
    free = jnp.where(has_failed & is_variance, jnp.nan, jnp.where(is_constant, unmoved, free))
    loglik = jnp.where(has_failed, jnp.nan, jnp.where(is_constant, jnp.inf, -minimum.value))
    return Fit(build_model(free), -loglik, status, minimum.steps, loglik, nobs, num_params)
