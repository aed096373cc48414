"""Levenberg-Marquardt, with the Bayesian regularisation of MacKay (1992).

The objective `F = beta * E_D + alpha * E_W` is divided by `beta` throughout, which leaves one
hyperparameter, the weight decay `alpha / beta`, and stays finite when the fit is exact.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PyTree

from jts._core.arrays import check_number
from jts._core.ldl import LDL, factorize_ldl

_MAX_DAMPING = 1e10
_MIN_SMALL_STEPS = 3
# The decay is phased in, because the evidence would shrink random initial weights to zero.
_INITIAL_DECAY_FRACTION = 2.0**-10


class LevenbergMarquardtState(NamedTuple):
    """The state of `levenberg_marquardt`.

    Attributes:
        point: The parameters of the last update.
        value: The sum of squared residuals there, without the penalty.
        damping: The damping, relative to the curvature.
        sensitivity: The largest curvature that each parameter has had.
        weight_decay: The multiple of the sum of squared parameters that is added to `value`.
        effective_params: How many parameters the data determine.
        log_evidence: The Laplace approximation to the log marginal likelihood. NaN with no decay.
        warmth: The fraction of the Bayesian weight decay to apply. It doubles until it is 1.
        decrease: The fraction by which the last step lowered the penalised objective.
        calm: How many steps in a row have lowered it by less than the tolerance.
        converged: Whether to stop.
    """

    point: PyTree
    value: Float[Array, ""]
    damping: Float[Array, ""]
    sensitivity: Float[Array, "n"]
    weight_decay: Float[Array, ""]
    effective_params: Float[Array, ""]
    log_evidence: Float[Array, ""]
    warmth: Float[Array, ""]
    decrease: Float[Array, ""]
    calm: Int[Array, ""]
    converged: Bool[Array, ""]


class _Quadratic(NamedTuple):
    """The Gauss-Newton model of a sum of squares: `value + 2 slope @ d + d @ gram @ d`."""

    weights: Float[Array, "n"]
    value: Float[Array, ""]
    slope: Float[Array, "n"]
    gram: Float[Array, "n n"]
    nobs: Float[Array, ""]
    active: Bool[Array, "n"]  # A parameter that the residuals ignore is not penalised or moved.

    def compute_squared_norm(self, weights: Float[Array, "n"]) -> Float[Array, ""]:
        return jnp.sum(jnp.where(self.active, weights, 0) ** 2)

    def factorize(self, ridge: Array) -> tuple[LDL, Float[Array, "n"]]:
        """Factor `gram + diag(ridge)`, with the ridge raised above the rounding error of `gram`."""
        rounding = 16 * jnp.finfo(self.gram.dtype).eps * jnp.diag(self.gram)
        ridge = jnp.where(self.active, jnp.maximum(ridge, rounding), 1)
        return factorize_ldl(self.gram + jnp.diag(ridge)), ridge


@functools.cache  # The same options give the same object, and so reuse compilations.
def levenberg_marquardt(
    *,
    weight_decay: float | Literal["bayesian"] = 0.0,
    damping: float = 0.005,
    tolerance: float | None = None,
) -> optax.GradientTransformationExtraArgs:
    """Levenberg-Marquardt, for `jts.optimize.least_squares` and `jts.narx.fit`.

    With residuals `e`, their Jacobian `J` and weight decay `c`, it lowers `|e|^2 + c |w|^2` by
    steps `d` that solve `(J'J + c I + damping) d = -(J'e + c w)`. Each update takes one Jacobian,
    and raises the damping until the objective falls.

    `update` needs `value=` (the sum of squares), `value_fn=`, `curvature=` (`2 J'J`, in the order
    of `ravel_pytree`) and `count=` (the number of residuals, N).

    Args:
        weight_decay: `c`, or `"bayesian"` to maximise the evidence over it, as MATLAB's `trainbr`
            does (Foresee & Hagan 1997). Each update then finds the effective number of parameters
            `g = tr(J'J (J'J + c I)^-1)`, and sets `c = g |e|^2 / ((N - g) |w|^2)`. This is
            phased in over the first ten updates.
        damping: The first damping, as a fraction of the diagonal of `J'J`.
        tolerance: Converge when three steps in a row each lower the objective by less than this
            fraction. The default is 1e-10 in float64 and 1e-6 in float32. It also converges when
            no step lowers the objective at all.
    """
    bayesian = weight_decay == "bayesian"
    if not bayesian and (isinstance(weight_decay, str | bool) or not 0 <= weight_decay < jnp.inf):
        raise ValueError(f"weight_decay must be at least 0, or 'bayesian', got {weight_decay!r}.")
    damping = check_number(damping, "damping", 0, _MAX_DAMPING, ends="()")
    tolerance = None if tolerance is None else check_number(tolerance, "tolerance")

    def init(params: PyTree) -> LevenbergMarquardtState:
        weights, _ = ravel_pytree(params)
        zero = jnp.zeros((), weights.dtype)
        return LevenbergMarquardtState(
            point=params,
            value=zero + jnp.inf,
            damping=zero + damping,
            sensitivity=jnp.zeros_like(weights),
            weight_decay=zero + (jnp.nan if bayesian else float(weight_decay)),
            effective_params=zero + jnp.nan,
            log_evidence=zero + jnp.nan,
            warmth=zero + (_INITIAL_DECAY_FRACTION if bayesian else 1),
            decrease=zero,
            calm=jnp.int32(0),
            converged=jnp.array(False),
        )

    def update(
        updates: PyTree, state: Any, params: PyTree = None, **extra_args: Any
    ) -> tuple[PyTree, LevenbergMarquardtState]:
        if missing := {"value", "value_fn", "curvature", "count"} - set(extra_args):
            raise TypeError(
                f"levenberg_marquardt needs {', '.join(sorted(missing))}, which a scalar loss does "
                "not give. Pass it by itself to jts.optimize.least_squares or jts.narx.fit."
            )
        weights, unravel = ravel_pytree(params)
        value, count = (jnp.asarray(extra_args[name], weights.dtype) for name in ("value", "count"))
        slope, gram = ravel_pytree(updates)[0] / 2, extra_args["curvature"] / 2
        sensitivity = jnp.maximum(state.sensitivity, jnp.diag(gram))
        model = _Quadratic(weights, value, slope, gram, count, sensitivity > 0)
        num_active = jnp.sum(model.active, dtype=weights.dtype)

        decay, effective, evidence = state.weight_decay, num_active, state.log_evidence
        metric = sensitivity  # Damping each parameter by its own curvature makes units irrelevant.
        if weight_decay:
            # The penalty has already declared that all parameters share one unit.
            metric = jnp.full_like(weights, jnp.sum(sensitivity) / jnp.maximum(num_active, 1))
            initial_decay = _estimate_decay(model, jnp.minimum(num_active, count / 2))
            decay = jnp.where(jnp.isnan(decay), initial_decay, decay)
            effective, evidence = _compute_evidence(model, decay)
        if bayesian:
            decay = state.warmth * _estimate_decay(model, effective)

        step, new_damping, decrease = _find_damped_step(
            *(model, decay, state.damping, metric),
            lambda w: extra_args["value_fn"](unravel(w)),
            extra_args.get("second_order_fn"),
        )
        default = 1e-10 if weights.dtype == jnp.float64 else 1e-6
        is_small = decrease <= (default if tolerance is None else tolerance)
        is_full_decay = state.warmth == 1
        calm = jnp.where(is_small & is_full_decay, state.calm + 1, 0)
        # Small steps that keep growing mean only that the damping is still too high.
        converged = (decrease == 0) | (
            (calm >= _MIN_SMALL_STEPS) & (decrease <= 2 * state.decrease)
        )
        is_finite = jnp.isfinite(jnp.sum(sensitivity) + jnp.sum(slope))
        return unravel(jnp.where(is_finite, step, jnp.nan)), LevenbergMarquardtState(
            *(params, value, new_damping, sensitivity, decay, effective, evidence),
            *(
                jnp.minimum(2 * state.warmth, 1),
                decrease,
                calm,
                converged & is_finite & is_full_decay,
            ),
        )

    return optax.GradientTransformationExtraArgs(init, update)


def _estimate_decay(model: _Quadratic, effective: Float[Array, ""]) -> Float[Array, ""]:
    """MacKay's `alpha / beta`."""
    size = model.compute_squared_norm(model.weights)
    noise = model.value / jnp.maximum(model.nobs - effective, jnp.finfo(size.dtype).eps)
    return jnp.where(size > 0, effective * noise / size, 0)


def _compute_evidence(model: _Quadratic, decay: Float[Array, ""]) -> tuple[Array, Array]:
    """The effective number of parameters, and the log evidence at the best noise level."""
    factor, ridge = model.factorize(decay)
    fractions = jnp.maximum(
        1 - ridge * factor.compute_inverse_diagonal(), jnp.finfo(decay.dtype).eps
    )
    # If rounding makes the factor NaN, every parameter counts.
    effective = jnp.sum(jnp.where(model.active, jnp.nan_to_num(fractions, nan=1), 0))
    noise = (model.value + decay * model.compute_squared_norm(model.weights)) / model.nobs
    log_occam_factor = jnp.sum(jnp.where(model.active, jnp.log(factor.pivots / decay), 0))
    return effective, -(model.nobs * (1 + jnp.log(2 * jnp.pi * noise)) + log_occam_factor) / 2


def _find_damped_step(
    model: _Quadratic,
    decay: Float[Array, ""],
    damping: Float[Array, ""],
    metric: Float[Array, "n"],
    value_fn: Callable[[Array], Array],
    second_order_fn: Callable[[Array], Array] | None,
) -> tuple[Float[Array, "n"], Float[Array, ""], Float[Array, ""]]:
    """A step that lowers the objective, the next damping, and the relative decrease; or zeros."""
    eps = jnp.finfo(damping.dtype).eps
    objective = model.value + decay * model.compute_squared_norm(model.weights)
    slope = model.slope + decay * jnp.where(model.active, model.weights, 0)

    def try_step(last: Any) -> Any:
        _, damping, _, growth, _ = last
        factor, ridge = model.factorize(decay + damping * metric)
        step = -factor.solve(slope)
        predicted = jnp.sum(step * ((ridge - decay) * step - slope))
        if second_order_fn is not None:
            # Geodesic acceleration (Transtrum & Sethna 2012) lets a step follow a curved valley.
            acceleration = -factor.solve(second_order_fn(step))
            step += jnp.where(acceleration @ acceleration < step @ step, acceleration / 2, 0)
        trial = model.weights + step
        decrease = objective - (value_fn(trial) + decay * model.compute_squared_norm(trial))
        accepted = decrease > 0
        # Nielsen's rule: relax by the ratio of actual to predicted decrease, or grow faster.
        relaxation = jnp.maximum(0.1, 1 - (2 * decrease / predicted - 1) ** 3)
        damping = jnp.maximum(damping * jnp.where(accepted, relaxation, growth), eps**2)
        must_stop = (predicted <= eps * objective) | ~(damping <= _MAX_DAMPING)
        relative = jnp.where(accepted, decrease / objective, 0)
        return jnp.where(accepted, step, 0), damping, relative, 2 * growth, accepted | must_stop

    zero = jnp.zeros_like(damping)
    start = (jnp.zeros_like(slope), damping, zero, zero + 2, jnp.array(False))
    step, new_damping, decrease, *_ = jax.lax.while_loop(lambda last: ~last[-1], try_step, start)
    return step, jnp.where(decrease > 0, new_damping, damping), decrease
