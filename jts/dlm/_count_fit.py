"""Maximum likelihood for one series of counts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jts import kalman
from jts._core.arrays import Tensor
from jts._core.fixed import count_free_parameters
from jts._core.status import Status, classify_status
from jts.dlm._count_filter import compute_pearson_residuals
from jts.dlm._count_limits import build_limited_coordinates
from jts.dlm._counts import Counts, estimate_signals, read_counts
from jts.dlm._data import build_diffuse_design, orthogonalize_design
from jts.dlm._estimate import Coordinates, find_zero_variances
from jts.dlm._laplace import approximate_counts, compute_laplace_loglik
from jts.dlm._model import DLM
from jts.dlm._result import DLMFit, compute_marginal_offset, read_coefficients
from jts.dlm._sampled_fit import SampledProblem, maximize_sampled_loglik
from jts.dlm._slope_prior import compute_prior_log_volume
from jts.dlm._starts import build_starts, compute_change_scale
from jts.dlm._system import find_diffuse_columns
from jts.optimize import bfgs, engine

# The counts' own noise explains an unknown share of their changes, so each start is tried with
# standard deviations of these shares.
_START_SCALES = (0.5, 0.1)


@engine.guard_derivatives
def fit_counts(
    start: DLM,
    y: Array,
    columns: Array,
    fixed_mask: DLM,
    normals: Tensor,
    *,
    optimizer: Any,
    max_steps: int,
    max_searches: int,
) -> DLMFit:
    """Maximise the Laplace approximation and then, with `normals`, the simulated likelihood."""
    counts = read_counts(start, y, columns)
    constant_start, constants = jax.lax.stop_gradient((start, counts))
    coordinates = build_limited_coordinates(start, fixed_mask, counts)
    build_model, is_variance = coordinates.build_model, coordinates.is_variance

    design = build_diffuse_design(
        constant_start, counts.mask_missing(constants.exposure), constants.columns
    )
    num_diffuse = orthogonalize_design(design).kept.sum(dtype=jnp.int32)
    nobs = counts.is_observed.sum(dtype=jnp.int32) - num_diffuse
    is_invalid, is_constant = jnp.isnan(counts.y).any(), jnp.all(counts.y == 0)
    if start.family.is_bounded:
        is_constant |= jnp.all((counts.y == counts.exposure) | ~counts.is_observed)
    options: Any = {
        "optimizer": optimizer or bfgs(max_step=1.0, loss_scale=1.0),
        "max_steps": jnp.where(is_invalid | is_constant | (nobs == 0), 0, max_steps),
    }
    minimum = engine.find_minimum(
        lambda model: -compute_laplace_loglik(model, counts),
        build_model,
        _build_count_starts(constant_start, coordinates, constants),
        search_count=min(max_searches, len(is_variance)),
        resume=True,
        **options,
    )
    is_zero = find_zero_variances(lambda m: compute_laplace_loglik(m, counts), coordinates, minimum)
    if normals is not None:
        problem = SampledProblem(start, fixed_mask, counts, normals, is_zero)
        refined = maximize_sampled_loglik(problem, minimum.params, **options)
        minimum = refined._replace(steps=minimum.steps + refined.steps)

    num_params = count_free_parameters(start, fixed_mask)
    checks = {"is_invalid": is_invalid, "is_constant": is_constant}
    status = classify_status(
        minimum.status,
        nobs=nobs,
        min_nobs=num_params,
        is_collinear=counts.is_collinear.any(),
        **checks,
    )
    has_failed = (nobs == 0) | (status == Status.INVALID)
    free = jnp.where(is_zero | (is_constant & is_variance), 0, minimum.params)
    model = build_model(jnp.where(has_failed & is_variance, jnp.nan, free))
    loglik = jnp.where(has_failed, jnp.nan, jnp.where(is_constant, 0, -minimum.value))
    filtered = _filter_approximation(model, counts)
    coef, stderr = read_coefficients(model, filtered, counts.is_collinear)
    num_params += jnp.sum(~counts.is_collinear & find_diffuse_columns(start), dtype=jnp.int32)
    return DLMFit(
        *(model, -loglik, status, minimum.steps, loglik, nobs, num_params),
        residuals=compute_pearson_residuals(model, counts),
        coef=coef,
        stderr=stderr,
        marginal_loglik=loglik + _extend_loglik(model, counts, filtered, num_diffuse, nobs),
        num_diffuse=num_diffuse,
    )


def _build_count_starts(
    model: DLM, coordinates: Coordinates, counts: Counts
) -> Float[Array, "starts k"]:
    """The Gaussian model's starts at several scales, and the model's own values."""
    _, is_variance, is_fixed, units = coordinates
    signal = estimate_signals(model, counts)
    signal /= compute_change_scale(signal, counts.is_observed)
    starts = build_starts(model, is_variance, is_fixed, units, signal, counts.columns)
    own = jnp.sqrt(jnp.maximum(jnp.nan_to_num(ravel_pytree(model)[0] / units), 1e-6))
    scaled = [starts * np.where(is_variance, s, 1).astype(own.dtype) for s in _START_SCALES]
    return jnp.vstack([*scaled, jnp.where(is_variance, own, starts[0])])


def _filter_approximation(model: DLM, counts: Counts) -> kalman.Filtered:
    panel = approximate_counts(model, counts)
    return kalman.filter(panel.model, panel.y[..., 0], mask=panel.mask)


def _extend_loglik(
    model: DLM, counts: Counts, filtered: kalman.Filtered, num_diffuse: Array, nobs: Array
) -> Float[Array, ""]:
    """What `DLMFit`'s criteria would add to the likelihood of the approximating Gaussian model."""
    offset = compute_marginal_offset(model, counts.mask_missing(counts.exposure), counts.columns)
    errors = jnp.where(jnp.isnan(filtered.innovations), 0, filtered.innovations)
    peak_density = filtered.loglik + offset + jnp.sum(errors**2) / 2
    peak_density += compute_prior_log_volume(counts.slope_precision)
    return offset + num_diffuse.astype(offset.dtype) * peak_density / jnp.maximum(nobs, 1).astype(
        offset.dtype
    )
