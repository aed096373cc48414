"""Turning the trained networks of `auto` into one ordinary `NARX`."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor, is_traced
from jts._core.execution import mark_heavy
from jts._core.status import Status
from jts.narx._candidates import Candidate, build_prior_std, connect_network
from jts.narx._errors import compute_errors
from jts.narx._fields import MLP
from jts.narx._model import NARX
from jts.narx._record import ROWS_PER_INPUT_LAG, ROWS_PER_OUTPUT_LAG, Problem, Record, build_steps
from jts.narx._train import NARXFit
from jts.optimize.engine import compute_noise_std

# A network, or an average, whose squared error exceeds the best by this factor is left out.
_MAX_ERROR_RATIO = 2.0


class AutoFit(NARXFit):
    """The result of `jts.narx.auto`.

    `validation_error` is the mean squared simulation error of the chosen settings on the held-out
    folds, in standardised units. `objective` and `noise_std` are of the same simulations by the
    final model, on the data that it was trained on. `log_evidence` is NaN.

    Attributes:
        linear_validation_error: `validation_error` of the best linear model. It is never lower.
        horizon: The training horizon that was chosen.
        width: The hidden units in each of the averaged networks. 0 is a linear model.
    """

    linear_validation_error: Float[Tensor, "*batch"] = eqx.field(kw_only=True)
    horizon: Int[Tensor, "*batch"] = eqx.field(kw_only=True)
    width: Int[Tensor, "*batch"] = eqx.field(kw_only=True)

    def format_scores(self) -> list[str]:
        """The choices and the validation errors, and then the status."""
        if self.status != Status.OK:
            return super().format_scores()
        errors = np.sqrt(np.array([self.validation_error, self.linear_validation_error]))
        return [
            f"{self.width} hidden units a network, trained at horizon {self.horizon}",
            f"validation RMSE {errors[0]:.3g} standard deviations, linear model {errors[1]:.3g}",
            *super().format_scores(),
        ]


class Usage(NamedTuple):
    """Which lags a series' structure uses."""

    y_lags: Bool[Tensor, "y_lags"]
    x_lags: Bool[Tensor, "x_lags"]


def _average_networks(networks: Any, shares: Float[Array, "members"]) -> Any:
    """One network with the hidden units of all, which gives the weighted mean of their outputs."""
    (hidden, output), (hidden_bias, bias) = networks.weights, networks.biases
    weights = jnp.concatenate(hidden), jnp.concatenate(shares[:, None, None] * output, 1)
    return MLP(
        weights, (hidden_bias.ravel(), shares @ bias), jnp.tensordot(shares, networks.skip, 1)
    )


def _pad_hidden_layer(network: Any, unit_count: int) -> Any:
    (hidden, output), (hidden_bias, bias) = network.weights, network.biases
    padding = 0, unit_count - len(hidden)
    weights = jnp.pad(hidden, [padding, (0, 0)]), jnp.pad(output, [(0, 0), padding])
    return MLP(weights, (jnp.pad(hidden_bias, padding), bias), network.skip)


@mark_heavy
def assemble_fit(
    problem: Problem,
    record: Record,
    members: Candidate,
    validation_errors: tuple[Float[Array, ""], Float[Array, ""]],
    horizon: Int[Array, ""],
    *,
    max_width: int,
    unit_count: int,
) -> tuple[AutoFit, Usage]:
    """Average the members, which have the same settings, and express the result on the taps.

    `validation_errors` are those of these settings and of the best linear model. The hidden layer
    is padded to `unit_count` units.
    """
    chosen, model = jax.tree.map(lambda leaf: leaf[0], members), problem.model
    structure, dtype = problem.get_structure(chosen.structure), record.y.dtype
    prior_std, unravel = ravel_pytree(build_prior_std(structure, chosen.width, max_width))
    networks = jax.vmap(unravel)(jnp.nan_to_num(members.weights))
    steps = build_steps(model, record, structure)

    def measure_errors(case: tuple[Array, Array]) -> tuple[Array, Array]:
        """Each output's sum of squared errors and their count, for some shares and a horizon."""
        network = connect_network(_average_networks(networks, case[0]), model, structure)
        rows = steps.build_rows(case[1])
        squares = compute_errors(network, rows, model.y_lags) ** 2
        return squares.sum(0), rows.used.sum(0, dtype=dtype)

    errors = jnp.nan_to_num(members.training_error, nan=jnp.inf, posinf=jnp.inf)
    is_best = jnp.arange(len(errors)) == jnp.argmin(errors)
    is_good = (errors <= _MAX_ERROR_RATIO * errors.min()) & (chosen.width > 0)
    options = jnp.stack([is_good | is_best, is_best]).astype(dtype)
    options /= options.sum(1, keepdims=True)
    cases = jnp.tile(options, (2, 1)), jnp.repeat(jnp.array([horizon, 1], jnp.int32), 2)
    squares, counts = jax.lax.map(measure_errors, cases)
    # The average of stable systems need not be stable.
    option = jnp.where(squares[0].sum() <= _MAX_ERROR_RATIO * squares[1].sum(), 0, 1)
    shares, squares, counts = options[option], squares[option + np.r_[0, 2]], counts[::2]

    is_ok = problem.status == Status.OK
    is_valid = is_ok | (problem.status == Status.CONSTANT)
    effective = jnp.where(is_ok, jnp.sum(shares * members.effective_params, where=shares > 0), 0)
    per_output = effective / len(model.y_scale)
    noise_stds = model.y_scale * compute_noise_std(squares, counts, per_output)
    objective = squares[0].sum() / counts[0].sum()
    network = _pad_hidden_layer(_average_networks(networks, shares), unit_count)
    tap_map = structure.flatten_maps()
    weights = network.weights[0] @ tap_map, network.weights[1]
    network = replace(network, weights=weights, skip=network.skip @ tap_map)

    def mask_failure(value: Array) -> Array:
        return jnp.where(is_valid, value, jnp.nan)

    decay = chosen.penalty * jnp.sqrt(chosen.horizon.astype(dtype)) * errors.min()
    fit = AutoFit(
        replace(
            model,
            network=jax.tree.map(mask_failure, network),
            noise_std=mask_failure(noise_stds[1]),
            nobs=counts[1],
            dof=counts[1] - per_output - 1,
        ),
        mask_failure(objective),
        problem.status,
        members.steps.sum(dtype=jnp.int32),
        nobs=counts[0].sum().astype(jnp.int32),
        num_params=(jnp.count_nonzero(prior_std) * jnp.count_nonzero(shares)).astype(jnp.int32),
        effective_params=mask_failure(effective),
        noise_std=mask_failure(noise_stds[0]),
        weight_decay=jnp.where(is_ok, decay, jnp.nan),
        log_evidence=jnp.full((), jnp.nan, dtype),
        validation_error=jnp.where(is_ok, validation_errors[0], jnp.nan),
        linear_validation_error=jnp.where(is_ok, validation_errors[1], jnp.nan),
        horizon=chosen.horizon,
        width=chosen.width,
    )
    return fit, Usage(structure.y_map.any((0, 2)), structure.x_map.any((0, 2)))


def prune_model(model: NARX, usage: Usage, length: int) -> NARX:
    """Remove the lags, hidden units and bounds that no series uses.

    A traced model loses only the lags that are too long for a series of this `length`.
    """
    (hidden, output), (hidden_bias, bias) = model.network.weights, model.network.biases
    y_lags, x_lags = np.array(model.y_lags), np.array(model.x_lags, int)
    if is_traced(model):
        has_y_lag = y_lags <= max(length // ROWS_PER_OUTPUT_LAG, 1)
        has_x_lag = x_lags <= max(length // ROWS_PER_INPUT_LAG, 1)
        has_unit, bounds = np.ones(hidden.shape[-2], bool), model.bounds
    else:
        masks: Any = map(np.asarray, (*usage, abs(output) > 0))
        has_y_lag, has_x_lag, has_unit = (mask.any(tuple(range(mask.ndim - 1))) for mask in masks)
        bounds = model.bounds if np.isfinite(np.asarray(model.bounds)).any() else None
        # A model whose series all failed still needs a lag of each kind.
        has_y_lag |= y_lags == 1
        has_x_lag |= (x_lags == 0) & ~has_x_lag.any()
    input_count = 0 if model.x_mean is None else model.x_mean.shape[-1]
    has_tap = np.r_[has_y_lag.repeat(model.y_mean.shape[-1]), has_x_lag.repeat(input_count)]
    skip = model.network.skip[..., has_tap]
    network = MLP((skip,), (bias,))
    if has_unit.any():
        weights = hidden[..., has_unit, :][..., has_tap], output[..., has_unit]
        network = MLP(weights, (hidden_bias[..., has_unit], bias), skip)
    lags = {"y_lags": y_lags[has_y_lag].tolist(), "x_lags": x_lags[has_x_lag].tolist()}
    return replace(model, network=network, bounds=bounds, **lags)
