"""Training one network, from one start, on one series."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jts._core.arrays import Tensor
from jts._core.execution import mark_heavy
from jts._core.fixed import count_free_parameters
from jts._core.inputs import find_invalid
from jts._core.status import Status, classify_status
from jts.narx._arguments import Skeleton
from jts.narx._errors import (
    Rows,
    build_rows,
    compute_error_moments,
    compute_errors,
    compute_mean_square,
)
from jts.narx._fields import InputLags
from jts.narx._interrupt import poll_cancellation
from jts.narx._loops import DIVERGENCE_LIMIT, Network, build_step_function, standardize
from jts.narx._model import NARX
from jts.optimize import LeastSquaresFit
from jts.optimize.engine import (
    Moments,
    Solution,
    SumOfSquares,
    compute_noise_std,
    from_free,
    solve_least_squares,
    to_free,
)

# With fewer, the standard error of noise_std is over 30% of it.
_MIN_DEGREES_OF_FREEDOM = 5


class NARXFit(LeastSquaresFit[NARX]):
    """The chosen restart of `jts.narx.fit`.

    `objective` is the mean squared training error at the last horizon, in standardised units.
    `noise_std` is each output's error at that horizon in its own units, and `steps` is the sum
    over all horizons.

    Attributes:
        validation_error: `objective` on the held-out part, or `None` if there is none.
    """

    validation_error: Float[Tensor, "*batch"] | None = eqx.field(kw_only=True, default=None)


def compute_scaling(data: Float[Array, "time k"], in_range: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation, which is exactly 0 for a constant."""
    is_finite = jnp.isfinite(data) & in_range[:, None]
    count = jnp.maximum(is_finite.sum(0), 1).astype(data.dtype)
    maximum = jnp.where(is_finite.any(0), jnp.max(data, 0, where=is_finite, initial=-jnp.inf), 0)
    mean = maximum + jnp.sum(jnp.where(is_finite, data - maximum, 0), 0) / count
    deviations = jnp.where(is_finite, data - mean, 0)
    largest = jnp.max(jnp.abs(deviations), 0)  # Dividing by it keeps the squares in range.
    ratios = deviations / jnp.where(largest > 0, largest, 1)
    return mean, largest * jnp.sqrt(jnp.sum(ratios**2, 0) / count)


def _find_training_steps(y: Float[Array, "time k"], validation: float) -> Bool[Array, "time"]:
    """All but the last fraction of the observed steps."""
    count = jnp.cumsum(~jnp.isnan(y).all(1), dtype=jnp.int32)
    return count <= count[-1] - jnp.round(validation * count[-1].astype(jnp.float32))


@mark_heavy
def train_network(
    y: Float[Array, "time outputs"],
    x: Float[Array, "time inputs"] | None,
    position: Int[Array, "time"],
    bounds: Float[Array, "2 outputs"] | None,
    parts: tuple[PyTree, PyTree, PyTree],
    initial_std: PyTree,
    previous: PyTree,
    key: PRNGKeyArray,
    restart: Int[Array, ""],
    horizons: Int[Array, "stages"] | None,
    max_steps: Int[Array, "stages"],
    call_id: Int[Array, ""] | None,
    *,
    y_lags: tuple[int, ...],
    x_lags: InputLags,
    skeleton: Skeleton,
    is_custom: bool,
    optimizer: optax.GradientTransformation,
    validation: float,
) -> NARXFit:
    """`parts` are the network's parameters, their fixed mask, and its other arrays.

    `position` is each step's index in its experiment.

    The start is those parameters plus `initial_std` times noise. The first restart adds no noise
    if the network `is_custom`, and starts from the `previous` parameters if those are finite.
    """
    y, x, bounds, parts, initial_std = jax.lax.stop_gradient((y, x, bounds, parts, initial_std))
    training = _find_training_steps(y, validation)
    y_mean, y_scale = compute_scaling(y, training)
    has_output = training & ~jnp.isnan(y).all(1)
    x_mean, x_scale = (None, None) if x is None else compute_scaling(x, has_output)
    scaled = NARX(None, y_mean, y_scale, x_mean, x_scale, None, bounds, y_lags, x_lags)
    outputs, x_taps = standardize(scaled, y, x)

    centre, unravel = ravel_pytree(to_free(parts[0]))
    noise = jax.random.normal(jax.random.fold_in(key, restart), centre.shape, jnp.float32)
    noise = jnp.where(is_custom & (restart == 0), 0, noise).astype(centre.dtype)
    start = centre + ravel_pytree(initial_std)[0] * noise
    if previous is not None:
        is_warm = (restart == 0) & jnp.isfinite(ravel_pytree(previous)[0]).all()
        start = jnp.where(is_warm, ravel_pytree(to_free(previous))[0], start)

    def build_network(weights: Array, constants: tuple = (scaled, parts)) -> Network:
        network = skeleton.combine(from_free(unravel(weights), *constants[1]))
        return build_step_function(replace(constants[0], network=network))

    def select_rows(horizon: Array | None, in_range: Array = training) -> Rows:
        return build_rows(outputs, x_taps, y_lags, in_range & (position >= scaled.max_lag), horizon)

    last = None if horizons is None else horizons[-1]
    rows = select_rows(last)
    data_status = _classify_data(y, x, rows, len(y_lags) * y.shape[1] + x_taps.values[0].size)
    num_params = jnp.asarray(count_free_parameters(*parts[:2]))

    def compute_value(weights: Array, constants: tuple, rows: Rows, call_id: Any) -> Array:
        network = build_network(poll_cancellation(weights, call_id), constants)
        return jnp.sum(compute_errors(network, rows, y_lags) ** 2)

    def compute_moments(weights: Array, constants: tuple, rows: Rows, call_id: Any) -> Moments:
        weights = poll_cancellation(weights, call_id)
        return compute_error_moments(lambda v: build_network(v, constants), weights, rows, y_lags)

    problem = SumOfSquares(compute_value, compute_moments)

    def run_stage(weights: Array, plan: tuple[Any, Array]) -> tuple[Array, Solution]:
        rows = select_rows(plan[0])
        solution = solve_least_squares(
            *(problem, weights, (scaled, parts), rows, call_id),
            count=jnp.sum(rows.used),
            num_params=num_params,
            optimizer=optimizer,
            max_steps=jnp.where(data_status == Status.OK, plan[1], 0),
        )
        return solution.weights, solution

    weights, stages = jax.lax.scan(run_stage, start, (horizons, max_steps))
    solution = jax.tree.map(lambda each: each[-1], stages)
    objective = solution.value / jnp.sum(rows.used, dtype=y.dtype)
    status = jnp.where(objective <= DIVERGENCE_LIMIT, solution.status, Status.DIVERGED)
    status = jnp.where(
        _is_interpolating(solution, jnp.sum(rows.used), num_params), Status.TOO_SHORT, status
    )
    status = jnp.where(data_status == Status.OK, status, data_status).astype(jnp.int32)
    is_constant = status == Status.CONSTANT  # Its scale is 0, so any finite network predicts it.
    weights = jnp.where((data_status == Status.OK) | is_constant, weights, jnp.nan)
    effective = jnp.where(is_constant, 0, solution.effective_params)

    def estimate_noise(rows: Rows) -> Float[Array, "outputs"]:
        squares = jnp.sum(compute_errors(build_network(weights), rows, y_lags) ** 2, 0)
        return scaled.y_scale * compute_noise_std(squares, rows.used.sum(0), effective / y.shape[1])

    one_step_rows = select_rows(None)
    nobs = one_step_rows.used.sum(0, dtype=y.dtype)
    dof = nobs - effective / y.shape[1] - 1  # Centring the output estimates one more parameter.
    one_step = estimate_noise(one_step_rows)
    network = from_free(unravel(weights), *parts)
    error = None
    if validation:
        error = compute_mean_square(build_network(weights), select_rows(last, ~training), y_lags)
    return NARXFit(
        replace(scaled, network=network, noise_std=one_step, nobs=nobs, dof=dof),
        jnp.where(is_constant, 0, jnp.where(data_status == Status.OK, objective, jnp.nan)),
        status,
        jnp.sum(stages.steps, dtype=jnp.int32),
        nobs=jnp.sum(rows.used, dtype=jnp.int32),
        num_params=num_params,
        effective_params=effective,
        noise_std=one_step if horizons is None else estimate_noise(rows),
        weight_decay=solution.weight_decay,
        log_evidence=solution.log_evidence,
        validation_error=error,
    )


def _is_interpolating(solution: Solution, count: Array, num_params: Array) -> Bool[Array, ""]:
    """Whether weight decay has left too few degrees of freedom to tell noise from signal."""
    dof = count.astype(solution.value.dtype) - solution.effective_params
    has_few_dof = dof < jnp.minimum(_MIN_DEGREES_OF_FREEDOM, solution.effective_params)
    return has_few_dof & (num_params >= count) & (solution.weight_decay > 0)


def _classify_data(y: Array, x: Array | None, rows: Rows, tap_count: int) -> Int[Array, ""]:
    """The `Status` that rules out training on this series, or OK."""
    # Even the linear part needs more rows than coefficients.
    counts = {"nobs": rows.used.sum(0).min(), "min_nobs": tap_count + 2}
    is_constant = jnp.all(jnp.where(rows.used, rows.target, 0) == 0) & jnp.all(rows.past == 0)
    return classify_status(is_invalid=find_invalid(y.ravel(), x), is_constant=is_constant, **counts)
