"""Random paths, from the model alone or given the data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jts._core.arrays import Tensor, check_integer, get_namespace, safe_reciprocal, safe_sqrt
from jts._core.execution import get_batch_shape, is_off_host, map_series
from jts._core.lengths import round_up_length
from jts._core.precision import apply_precision_policy
from jts._core.random import draw_standard_normals
from jts._core.series import pad_right
from jts.kalman._algebra import factorize_cov, matmul
from jts.kalman._backward import run_backward
from jts.kalman._gaps import backcast_gap, mark_gaps, may_have_gap
from jts.kalman._inputs import check_data, check_inputs, check_model
from jts.kalman._model import StateSpace, resize_model
from jts.kalman._panel import KalmanPanel
from jts.kalman._recursion import Belief
from jts.kalman._start import (
    build_initial_belief,
    compute_initial_moments,
    detect_vague_start,
    get_diffuse_precision,
)
from jts.kalman._system import Step, System, build_system
from jts.kalman._unknowns import find_undetermined, resolve_unknowns


class Simulation(NamedTuple):
    """Hidden states, and the observations of them."""

    states: Float[Tensor, "*batch time n"]
    y: Float[Tensor, "*batch time p"]


def _simulate_paths(
    model: StateSpace, system: System, normals: Float[Array, "time+1 n+p paths"]
) -> Simulation:
    """Paths along the last axis. The first row of `normals` draws the first state."""
    states = model.num_states

    def correlate(cov: Array, normals: Array) -> Array:
        lower, _, variances = factorize_cov(cov)
        return matmul(lower * safe_sqrt(variances), normals)

    def advance(state: Array, step: Step, shock: Array, error: Array) -> tuple[Array, Simulation]:
        y = matmul(step.observation, state) + step.observation_offset[:, None] + error
        next_state = step.apply_transition(state) + step.transition_offset[:, None] + shock
        return next_state, Simulation(state, y)

    mean, cov = compute_initial_moments(model, system.get_first_step())
    cov += jnp.diag(safe_reciprocal(get_diffuse_precision(model, cov.dtype)))
    start = mean[:, None] + correlate(cov, normals[0, :states])
    shocks = system.map(lambda step, z: correlate(step.transition_cov, z), normals[1:, :states])
    errors = system.map(lambda step, z: correlate(step.observation_cov, z), normals[1:, states:])
    return system.scan(advance, start, shocks, errors)[1]


def _run_with_noise(
    run: Any, key: PRNGKeyArray, steps: int, paths: int | None, dtype: Any, **arguments: Any
) -> Any:
    """Run a mapped kernel with independent noise for each series, and put the paths first.

    Concrete arguments are padded on the right, so that nearby lengths share a compilation.
    """
    model, count = arguments["model"][0], 1 if paths is None else check_integer(paths, "paths", 1)
    shape = (*get_batch_shape(**arguments), steps + 1, model.num_states + model.num_observed, count)
    normals = draw_standard_normals(key, shape, dtype)
    if not is_off_host(normals, *(value for value, _ in arguments.values())):
        length = round_up_length(steps)
        normals = pad_right(normals, length + 1, axis=-3, fill=0)
        for name, (value, rank) in arguments.items():
            if name == "model":
                arguments[name] = resize_model(value, length), rank
            elif value is not None:
                fill = np.nan if name == "y" else 0
                arguments[name] = pad_right(value, length, axis=-rank, fill=fill), rank

    def move_paths(draws: Tensor) -> Tensor:
        draws = draws[..., :steps, :, :]
        return draws[..., 0] if paths is None else get_namespace(draws).moveaxis(draws, -1, 0)

    return jax.tree.map(move_paths, run(key=(normals, 3), **arguments))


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
    """Draw states and observations from the model. A diffuse state starts at zero.

    >>> model = jts.kalman.StateSpace([[0.9]], [[1.0]], [[1.0]], [[0.1]], start="stationary")
    >>> jts.kalman.simulate(model, 50, key=jax.random.key(0), paths=3).y.shape
    (3, 50, 1)

    Args:
        model: The model, or a batch of them, which get independent noise.
        steps: The length of a path.
        x: The inputs, if the model has any.
        key: A JAX random key.
        paths: How many paths, along a new first axis. `None` gives one, without that axis.
        dtype: `float32` to compute in single precision.
    """
    check_model(model, check_integer(steps, "steps", 1))
    arguments = {"model": (model, "model"), "x": (check_inputs(model, x, steps), 2)}
    return _run_with_noise(map_series(_simulate_series), key, steps, paths, dtype, **arguments)


def _simulate_series(normals: Array, model: StateSpace, x: Tensor) -> Simulation:
    placeholder = jnp.zeros((len(normals) - 1, model.num_observed, 1), normals.dtype)
    return _simulate_paths(model, build_system(model, placeholder, x, None), normals)


@apply_precision_policy("model", "y", "x")
def sample_states(
    model: StateSpace,
    y: Float[Tensor, "*batch time p"],
    x: Float[Tensor, "*batch time k"] | None = None,
    *,
    key: PRNGKeyArray,
    paths: int | None = None,
    mask: Bool[Tensor, "*batch time"] | None = None,
    dtype: DTypeLike | None = None,
) -> Float[Tensor, "*paths_and_batch time n"]:
    """Draw whole paths of the state from their distribution given the data.

    This is the simulation smoother of Durbin and Koopman (2002). All paths share one pass over the
    covariances. A state that the data never determine is NaN. The arguments are those of `loglik`
    and `simulate`.

    >>> model = jts.kalman.StateSpace([[1.0]], [[1.0]], [[1.0]], [[0.5]])
    >>> jts.kalman.sample_states(model, [1.0, np.nan, 4.0], key=jax.random.key(0), paths=8).shape
    (8, 3, 1)
    """
    y, x, mask = check_data(model, y, x, mask)
    arguments = {"model": (model, "model"), "y": (y, 2), "x": (x, 2), "mask": (mask, 1)}
    run = map_series(
        _sample_series,
        vague=detect_vague_start(model) is not False,
        has_gap=may_have_gap(model, y, x, mask),
    )
    return _run_with_noise(run, key, y.shape[-2], paths, dtype, **arguments)


def _sample_series(
    normals: Array,
    model: StateSpace,
    y: Tensor,
    x: Tensor,
    mask: Tensor,
    *,
    vague: bool,
    has_gap: bool,
) -> Float[Array, "time n paths"]:
    system = build_system(model, y[..., None], x, mask)
    simulated = _simulate_paths(model, system, normals)
    # The real data come first, and so their missing indices apply to every column.
    columns = jnp.concatenate([system.y, simulated.y], -1)
    system = System(system.constant, system.varying | {"y": columns})
    if has_gap:
        system = mark_gaps(model, system)

    def record_mean(smoothed: Belief, step: Step) -> Array:
        means, _ = resolve_unknowns(smoothed.unknowns, smoothed.columns)
        is_diffuse = find_undetermined(smoothed.unknowns, smoothed.columns)
        return jnp.where(is_diffuse[:, None], jnp.nan, means)

    means = run_backward(build_initial_belief(model, system, vague), system, record_mean).records
    means = backcast_gap(system, means)[0]
    return means[..., :1] + (simulated.states - means[..., 1:])


def sample_state_errors(
    panel: KalmanPanel, normals: Float[Array, "time+1 n+p paths"]
) -> Float[Array, "time n paths"]:
    """Draws of the states less their smoothed mean, for one series with no leading gap."""
    system = build_system(panel.model, panel.y, panel.x, panel.mask)
    simulated = _simulate_paths(panel.model, system, normals)
    columns = jnp.where(jnp.isnan(system.y), jnp.nan, simulated.y)

    def record_mean(smoothed: Belief, step: Step) -> Array:
        return resolve_unknowns(smoothed.unknowns, smoothed.columns)[0]

    belief, system = panel._replace(y=columns).build_start()
    return simulated.states - run_backward(belief, system, record_mean).records
