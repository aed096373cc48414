"""The public functions, which check their arguments and choose a kernel by method."""

from typing import Any

import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts._core.arrays import Tensor, check_flag, check_integer, is_traced
from jts._core.execution import get_batch_shape, map_series
from jts._core.forecast import Forecast
from jts._core.lengths import round_up_length
from jts._core.precision import apply_precision_policy
from jts._core.results import get_model
from jts._core.series import append_future, check_future, pad_left, pad_right
from jts._core.status import Status, warn_on_invalid_data, warn_statuses
from jts.kalman import Simulation, Smoothed
from jts.kalman.engine import check_table
from jts.nonlinear import _gaussian, _inputs, _particle
from jts.nonlinear._gaussian import Filtered
from jts.nonlinear._methods import GaussianMethod, Method, Particle, parse_method
from jts.nonlinear._model import StateSpace, build_model_argument
from jts.nonlinear._particle import ParticleFiltered
from jts.nonlinear._sampling import simulate_series


@apply_precision_policy("model", "y", "x", "reference")
@warn_on_invalid_data("jts.nonlinear.loglik", y_rank=2)
def loglik(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    method: str | Method = "extended",
    key: PRNGKeyArray | None = None,
    reference: StateSpace | None = None,
    per_step: bool = False,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*batch"]:
    """The approximate log-likelihood. The Gaussian methods are exact on a linear model.

    >>> model = jts.nonlinear.StateSpace(jnp.tanh, [[0.1]], jnp.exp, [[1.0]], [0.0], [[1.0]])
    >>> print(jts.nonlinear.loglik(model, [1.0]).round(4))
    -1.2655

    Args:
        model: The model, or a batch of them.
        y: The observations. Any element may be NaN. Only a 1-D array may leave out the last axis.
        x: Inputs, of which each function gets one step's as its last argument. An observation
            that depends on a NaN among them counts as missing.
        mask: False at padding: steps that never happened, through which the state does not move.
        method: `"extended"`, `"unscented"`, `"iterated"` (extended, with 10 iterations) or
            `"particle"`; or an `Extended`, `Unscented` or `Particle` with your own options.
        key: A JAX random key, for the particle filter. Each series gets its own noise from it.
        reference: For the particle filter, a model whose weights decide the resampling. The
            result is then smooth in `model`, as an optimiser needs, and accurate near `reference`.
        per_step: Return each step's log-density given the steps before it, as `(..., time)`.
        dtype: `float32` to compute in single precision.
    """
    method, per_step = parse_method(method), check_flag(per_step, "per_step")
    arguments = _inputs.check_arguments(model, y, x, mask, method)
    if isinstance(method, Particle):
        pair: Any = None, None
        if reference is not None:
            pair = build_model_argument(get_model(reference), "reference")
        arguments = _inputs.add_particle_arguments(arguments, key, method, 0, reference=pair)
    else:
        _inputs.check_unused(key=key, reference=reference)
    return map_series(_compute_loglik, method=method, per_step=per_step)(**arguments)


def _compute_loglik(*arguments: Any, method: Any, per_step: bool) -> Array:
    kernels = _particle if isinstance(method, Particle) else _gaussian
    terms = kernels.compute_terms(*arguments, method=method)
    return terms if per_step else terms.sum()


@apply_precision_policy("model", "y", "x")
def filter(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    method: str | Method = "extended",
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Filtered | ParticleFiltered:
    """The distribution of each state given the data up to it. The arguments are as in `loglik`."""
    method = parse_method(method)
    arguments = _inputs.check_arguments(model, y, x, mask, method)
    if isinstance(method, Particle):
        arguments = _inputs.add_particle_arguments(arguments, key, method, model.num_states)
        result = map_series(_particle.filter_series, method=method)(**arguments)
    else:
        _inputs.check_unused(key=key)
        result = map_series(_gaussian.filter_series, method=method)(**arguments)
    _warn_if_not_finite(result.mean, -1, "filter")
    return result


@apply_precision_policy("model", "y", "x")
def smooth(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    mask: Bool[Tensor, "*batch time"] | None = None,
    method: str | GaussianMethod = "extended",
    dtype: DTypeLike | None = None,
) -> Smoothed:
    """The distribution of each state given all the data, by a Gaussian method.

    The arguments are as in `loglik`, and the result is that of `kalman.smooth`.
    """
    if isinstance(parsed := parse_method(method), Particle):
        raise ValueError("method must be Gaussian, such as 'unscented': smooth has no 'particle'.")
    arguments = _inputs.check_arguments(model, y, x, mask, parsed)
    result = map_series(_gaussian.smooth_series, method=parsed)(**arguments)
    _warn_if_not_finite(result.mean, 0, "smooth")
    return result


@apply_precision_policy("model", "y", "x", "x_future")
def forecast(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    horizon: int,
    *,
    x: Float[Tensor, "*batch time k"] | None = None,
    x_future: Float[Tensor, "*batch horizon k"] | None = None,
    mask: Bool[Tensor, "*batch time"] | None = None,
    method: str | Method = "extended",
    key: PRNGKeyArray | None = None,
    dtype: DTypeLike | None = None,
) -> Forecast:
    """The distribution of each of the next observations, with shape `(..., horizon, p)`.

    A Gaussian method gives normal forecasts. The particle filter gives a sample path for each
    particle, which follows any skewness or second mode. The other arguments are as in `loglik`.
    """
    method, horizon = parse_method(method), check_integer(horizon, "horizon", 1)
    arguments = _inputs.check_arguments(model, y, x, mask, method)
    model, y, x, mask = (value for value, _ in arguments.values())
    x_future = check_future(x, x_future, horizon)
    if isinstance(method, Particle):
        _inputs.check_sampler(model)
        arguments = _inputs.add_particle_arguments(
            arguments, key, method, horizon * y.shape[-1], x_future=(x_future, 2)
        )
        run = map_series(_particle.forecast_series, method=method, horizon=horizon)
        result = Forecast.from_paths(run(**arguments))
    else:
        _inputs.check_unused(key=key)
        arguments |= _extend_data(y, append_future(x, x_future), mask, horizon)
        filtered = map_series(_gaussian.filter_series, method=method)(**arguments)
        moments = filtered.prediction, filtered.prediction_variance
        result = Forecast.normal(*(values[..., -horizon:, :] for values in moments))
    _warn_if_not_finite(result.mean, -1, "forecast")
    return result


def _extend_data(y: Tensor, x: Tensor, mask: Tensor, horizon: int) -> _inputs.Arguments:
    """Append missing steps. Concrete data are padded, so that nearby lengths compile once."""
    steps = y.shape[-2] + horizon
    length = steps if is_traced(y, x, mask) else round_up_length(steps)
    mask = pad_right(np.ones(0, bool) if mask is None else mask, steps, fill=True)
    return {
        "y": (pad_left(pad_right(y, steps, axis=-2), length, axis=-2), 2),
        "x": (None if x is None else pad_left(x, length, axis=-2), 2),
        "mask": (pad_left(mask, length, fill=False), 1),
    }


@apply_precision_policy("model", "x")
def simulate(
    model: StateSpace,
    steps: int,
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    key: PRNGKeyArray,
    paths: int | None = None,
    dtype: DTypeLike | None = None,
) -> Simulation:
    """Draw states and observations from the model, with the arguments of `kalman.simulate`."""
    steps, pair = check_integer(steps, "steps", 1), build_model_argument(model)
    _inputs.check_sampler(model)
    x = None if x is None else check_table(x, "x", None, steps)
    arguments: _inputs.Arguments = {"model": pair, "x": (x, 2)}
    shape = get_batch_shape(**arguments)
    shape = shape if paths is None else (check_integer(paths, "paths", 1), *shape)
    random = _inputs.build_random_arguments(key, shape)
    return map_series(simulate_series, steps=steps)(**arguments, **random)


def _warn_if_not_finite(means: Float[Tensor, "*batch time n"], step: int, name: str) -> None:
    """A failure spreads along the recursion, so the `step` at which that ends shows any."""
    if not is_traced(means):
        is_finite = np.isfinite(np.asarray(means)[..., step, :]).all(-1)
        warn_statuses(~is_finite * Status.INVALID, f"jts.nonlinear.{name}")
