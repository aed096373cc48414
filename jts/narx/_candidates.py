"""Training one candidate of `auto` on one fold.

With `n` errors at horizon `h`, and weights `centre + prior_std * z`, it minimises

    n / (penalty * sqrt(h)) * log(sum of squared errors) + |z|^2.

The logarithm makes the weight decay proportional to the error, so one penalty suits any noise
level. The divisor discounts simulation errors for their autocorrelation.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, safe_reciprocal
from jts._core.execution import mark_heavy
from jts.narx._errors import (
    Rows,
    compute_error_moments,
    compute_errors,
    compute_mean_square,
    compute_second_order_slope,
)
from jts.narx._fields import MLP
from jts.narx._loops import Network, build_step_function
from jts.narx._model import NARX
from jts.narx._record import Problem, Record, assign_folds, build_steps
from jts.narx._structures import Structure
from jts.optimize import levenberg_marquardt
from jts.optimize.engine import Moments, SumOfSquares, solve_least_squares

_HIDDEN_BIAS_STD, _LINEAR_STD = 4.0, 5.0
# Of the prior's standard deviation. Small output weights start the network at the linear model.
_INITIAL_OUTPUT_STD = 1e-3
# In standard deviations. It keeps the error of an unstable simulation finite.
_MAX_OUTPUT = 1e3
_TOLERANCE = 3e-6


class Trainer(NamedTuple):
    """The static options of a training.

    Attributes:
        max_width: The number of hidden units that the weights have entries for.
        initial_stds: Of the input weights and the hidden biases, relative to the prior's.
        damping: The first damping of Levenberg-Marquardt.
        is_accelerated: Whether to use geodesic acceleration. It takes longer to compile, and
            needs about a third of the iterations on data with little noise.
    """

    max_width: int
    initial_stds: tuple[float, float]
    damping: float
    is_accelerated: bool


class Candidate(NamedTuple):
    """The settings of a network, and its state on one fold.

    Attributes:
        structure: An index into the table of structures.
        width: The number of hidden units, from 0 to the trainer's `max_width`.
        penalty: The strength of the regularisation.
        centre: The mean of the prior, as flat weights: the linear model with the same structure.
        weights: The flat weights.
        horizon: The horizon at which they were last trained.
        training_error: The mean squared error there, in standardised units.
        validation_error: The same on the held-out fold, at the validation horizon.
        effective_params: How many weights the data determine.
        steps: How many iterations led to the weights.
    """

    structure: Int[Tensor, ""]
    width: Int[Tensor, ""]
    penalty: Float[Tensor, ""]
    centre: Float[Tensor, "n"]
    weights: Float[Tensor, "n"]
    horizon: Int[Tensor, ""]
    training_error: Float[Tensor, ""]
    validation_error: Float[Tensor, ""]
    effective_params: Float[Tensor, ""]
    steps: Int[Tensor, ""]


class Schedule(NamedTuple):
    """The stages of one training.

    Attributes:
        horizons: The horizon of each stage.
        max_steps: The most iterations in each stage.
        fold: The fold to hold out, or -1 for none.
        validation_horizon: The length of the simulations on that fold.
    """

    horizons: Int[Tensor, "stages"]
    max_steps: Int[Tensor, "stages"]
    fold: Int[Tensor, ""]
    validation_horizon: Int[Tensor, ""]


def build_template(structure: Structure, max_width: int, stds: tuple = (1, 1, 1, 1)) -> MLP:
    """A network filled with `stds`: for input weights, hidden biases, output weights, the rest."""
    *_, feature_count, _, output_count = structure.y_map.shape
    weights = (
        np.full((max_width, feature_count), stds[0]),
        np.full((output_count, max_width), stds[2]),
    )
    biases = np.full(max_width, stds[1]), np.full(output_count, stds[3])
    return MLP(weights, biases, np.full((output_count, feature_count), stds[3]))


def build_prior_std(structure: Structure, width: Int[Array, ""], max_width: int) -> MLP:
    """The prior's standard deviations, which are 0 for the features and units that are not used."""
    full = build_template(structure, max_width, (1.0, _HIDDEN_BIAS_STD, 1.0, _LINEAR_STD))
    has_unit, has_feature = jnp.arange(max_width) < width, structure.flatten_maps().any(1)
    masks = MLP((has_unit[:, None] & has_feature, has_unit), (has_unit, True), has_feature)
    return jax.tree.map(lambda std, mask: (std * mask).astype(structure.y_map.dtype), full, masks)


def connect_network(network: MLP, model: NARX, structure: Structure) -> Network:
    """The step function whose taps are the lagged outputs and then the features of the inputs."""
    y_map = structure.y_map.reshape(len(structure.y_map), -1)

    def compute_outputs(taps: Array) -> Array:
        y_taps, x_features = jnp.split(taps, [y_map.shape[1]])
        return jnp.clip(network(y_map @ y_taps + x_features), -_MAX_OUTPUT, _MAX_OUTPUT)

    return build_step_function(replace(model, network=compute_outputs))


@mark_heavy
def train_candidate(
    problem: Problem,
    record: Record,
    candidate: Candidate,
    schedule: Schedule,
    key: PRNGKeyArray,
    *,
    trainer: Trainer,
) -> Candidate:
    """The candidate after each stage. Hidden units whose weights are all 0 start at random ones."""
    model, structure = problem.model, problem.get_structure(candidate.structure)
    y_lags, dtype = model.y_lags, record.y.dtype
    steps = build_steps(model, record, structure)
    # All candidates are validated on the same steps, from the same starts.
    common = build_steps(model, record, problem.join_eligible_structures())
    is_held_out = assign_folds(common) == schedule.fold
    validation_rows = common.build_rows(schedule.validation_horizon, is_held_out)
    validation_rows = validation_rows._replace(x_taps=steps.x_features.values)

    max_width = trainer.max_width
    prior_std, unravel = ravel_pytree(build_prior_std(structure, candidate.width, max_width))
    initial_stds = *trainer.initial_stds, _INITIAL_OUTPUT_STD, 0.0
    initial_std = ravel_pytree(build_template(structure, max_width, initial_stds))[0]
    noise = jax.random.normal(jax.random.fold_in(key, schedule.fold), prior_std.shape, jnp.float32)
    is_new = ~unravel(candidate.weights).weights[0].any()
    start = (candidate.weights - candidate.centre) * safe_reciprocal(prior_std)
    start += (is_new * initial_std * noise).astype(dtype)
    constants = model, structure, candidate.centre, prior_std
    floor = float(jnp.finfo(dtype).eps) ** 2

    def build_network(z: Array, constants: tuple) -> Network:
        model, structure, centre, prior_std = constants
        return connect_network(unravel(centre + prior_std * z), model, structure)

    def compute_value(z: Array, constants: tuple, rows: Rows, weight: Array) -> Array:
        squares = jnp.sum(compute_errors(build_network(z, constants), rows, y_lags) ** 2)
        return weight * jnp.log1p(squares / floor)

    def compute_moments(z: Array, constants: tuple, rows: Rows, weight: Array) -> Moments:
        moments = compute_error_moments(lambda z: build_network(z, constants), z, rows, y_lags)
        gain = weight / (moments.value + floor)
        value = weight * jnp.log1p(moments.value / floor)
        return Moments(value, gain * moments.slope, gain * moments.gram)

    def compute_second_order(
        z: Array, step: Array, constants: tuple, rows: Rows, weight: Array
    ) -> Array:
        squares, slope = compute_second_order_slope(
            lambda z: compute_errors(build_network(z, constants), rows, y_lags), z, step
        )
        return weight / (squares + floor) * slope

    second_order = compute_second_order if trainer.is_accelerated else None
    objective = SumOfSquares(compute_value, compute_moments, second_order)
    optimizer = levenberg_marquardt(weight_decay=1.0, damping=trainer.damping, tolerance=_TOLERANCE)
    is_eligible = problem.is_eligible[candidate.structure]

    def run_stage(
        state: tuple[Array, Array], stage: tuple[Array, Array]
    ) -> tuple[tuple, Candidate]:
        (z, step_count), (horizon, max_steps) = state, stage
        rows = steps.build_rows(horizon, ~is_held_out)
        count = jnp.sum(rows.used, dtype=dtype)
        weight = count / (candidate.penalty * jnp.sqrt(horizon.astype(dtype)))
        solution = solve_least_squares(
            *(objective, z, constants, rows, weight),
            count=count,
            num_params=jnp.count_nonzero(prior_std),
            optimizer=optimizer,
            max_steps=jnp.where(is_eligible, max_steps, 0),
        )
        z, step_count = solution.weights, step_count + solution.steps
        error = compute_mean_square(build_network(z, constants), validation_rows, y_lags)
        return (z, step_count), candidate._replace(
            weights=candidate.centre + prior_std * z,
            horizon=horizon,
            training_error=floor * jnp.expm1(solution.value / weight) / count,
            validation_error=jnp.where(is_eligible, error, jnp.inf),
            effective_params=solution.effective_params,
            steps=step_count,
        )

    return jax.lax.scan(run_stage, (start, candidate.steps), schedule[:2])[1]
