"""Extended, unscented and particle filters in float64, against dynamax, cuthbert and particles.

`particles` needs NumPy 1. Set PARTICLES_PYTHON to an interpreter that has it.
"""

import functools
import os
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from bench.harness import Row, Timing, installed, measure, measure_command
from jts import nonlinear


def swing_pendulum(state):
    angle, velocity = state
    return jnp.array([angle + 0.0125 * velocity, velocity - 0.0125 * 9.8 * jnp.sin(angle)])


def measure_displacement(state):
    return jnp.sin(state[:1])


def turn_vehicle(state):
    east, north, speed, heading, turn_rate = state
    east, north = east + speed * jnp.cos(heading), north + speed * jnp.sin(heading)
    return jnp.array([east, north, speed, heading + turn_rate, 0.9 * turn_rate])


def measure_range_and_bearing(state):
    return jnp.array([jnp.hypot(state[0], state[1]), jnp.arctan2(state[1], state[0])])


def decay_volatility(state):
    return 0.95 * state


def compute_return_logpdf(y, state):
    return -(jnp.log(2 * jnp.pi) + state + y**2 * jnp.exp(-state)) / 2


def sample_return(key, state):
    return jnp.exp(state / 2) * jax.random.normal(key, state.shape)


def grow_population(state, x):
    return state / 2 + 25 * state / (1 + state**2) + x


def measure_square(state, x):
    return state**2 / 20


GAUSSIAN_MODELS = {
    "pendulum": nonlinear.StateSpace(
        swing_pendulum,
        np.diag([1e-6, 1e-2]),
        measure_displacement,
        [[0.09]],
        [1.5, 0.0],
        0.1 * np.eye(2),
    ),
    "radar": nonlinear.StateSpace(
        turn_vehicle,
        np.diag([1e-2, 1e-2, 1e-4, 1e-4, 1e-5]),
        measure_range_and_bearing,
        np.diag([1.0, 1e-5]),
        [1000.0, 0.0, 1.0, 1.0, 0.0],
        np.diag([10, 10, 0.1, 0.1, 1e-4]),
    ),
}
PARTICLE_MODELS = {
    "volatility": nonlinear.StateSpace(
        decay_volatility,
        [[0.09]],
        initial_mean=[0.0],
        initial_cov=[[0.09 / (1 - 0.95**2)]],
        observation_logpdf=compute_return_logpdf,
        observation_sampler=sample_return,
    ),
    "growth": nonlinear.StateSpace(
        grow_population, [[10.0]], measure_square, [[1.0]], [0.0], [[4.0]]
    ),
}


def run_dynamax(method, model, y):
    from dynamax import nonlinear_gaussian_ssm as ssm

    start = model.initial_mean, model.initial_cov
    params = ssm.ParamsNLGSSM(
        *start, model.transition, model.transition_cov, model.observation, model.observation_cov
    )
    fields = ["filtered_means", "filtered_covariances"]
    if method == "extended":
        result = ssm.extended_kalman_filter(params, y, output_fields=fields)
    else:
        options = ssm.UKFHyperParams(1.0, 2, 0)
        result = ssm.unscented_kalman_filter(params, y, options, output_fields=fields)
    return result.filtered_means, result.filtered_covariances, result.marginal_loglik


def run_cuthbert(method, model, y):
    import cuthbert
    from cuthbert.gaussian import moments
    from cuthbertlib.quadrature import linearize, unscented

    def build_moments(function, root, state):
        if method == "extended":
            return lambda point: (function(point), root)
        points = unscented.weights(model.num_states, 1.0, 2.0, 0.0)
        root = root / jnp.sqrt(points.wc.sum())  # It averages the noise with these weights.
        matrix, offset, error_root = linearize.conditional_moments(
            function, lambda _: root, state.mean, state.chol_cov, points, "sqrt"
        )
        return lambda point: (matrix @ point + offset, error_root)

    def get_dynamics(state, t):  # Its first state comes one move before the first observation.
        def move(point):
            return jnp.where(t == 0, point, model.transition(point))

        return build_moments(move, jnp.where(t == 0, 0, roots[0]), state), state.mean

    def get_observation(state, t):
        return build_moments(model.observation, roots[1], state), state.mean, y[t]

    covs = model.transition_cov, model.observation_cov, model.initial_cov
    roots = [jnp.linalg.cholesky(cov) for cov in covs]
    forward = moments.build_filter(model.initial_mean, roots[2], get_dynamics, get_observation)
    states = cuthbert.filter(forward, jnp.arange(len(y)), forward.init_prepare())
    return states.mean, states.chol_cov, states.log_normalizing_constant[-1]


def run_cuthbert_particles(count, model, y, x, key):
    import cuthbert
    from cuthbert.smc import particle_filter
    from cuthbertlib.resampling import adaptive, systematic

    def sample_initial(key):
        return model.initial_mean + jnp.sqrt(model.initial_cov[0]) * jax.random.normal(key, (1,))

    def propagate(key, state, t):
        moved = model.transition(state) if x is None else model.transition(state, x[t - 1])
        noise = jnp.sqrt(model.transition_cov[0]) * jax.random.normal(key, (1,))
        return jnp.where(t == 0, state, moved + noise)

    def compute_potential(previous, state, t):
        if model.observation is None:
            return model.observation_logpdf(y[t], state)[0]
        std = jnp.sqrt(model.observation_cov[0])
        return jax.scipy.stats.norm.logpdf(y[t], model.observation(state, x[t]), std)[0]

    resample = adaptive.ess_decorator(systematic.resampling, 0.5)
    forward = particle_filter.build_filter(
        sample_initial, propagate, compute_potential, count, resample
    )
    initial_key, key = jax.random.split(key)
    start = forward.init_prepare(key=initial_key)
    states = cuthbert.filter(forward, jnp.arange(len(y)), start, key=key)
    means = jnp.sum(jax.nn.softmax(states.log_weights) * states.particles[..., 0], 1)
    return means, states.log_normalizing_constant[-1]


def time_cuthbert_particles(count, *arguments):
    """It resamples in a callback on another thread, which only the global x64 setting reaches."""
    previous = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        return time_call(jax.jit(functools.partial(run_cuthbert_particles, count)), *arguments)
    finally:
        jax.config.update("jax_enable_x64", previous)


def time_particles_package(name, count, y):
    if not (python := os.environ.get("PARTICLES_PYTHON")):
        print("  skipped particles: PARTICLES_PYTHON is unset", file=sys.stderr)
        return {}
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory) / "y.npy", y[:, 0])
        command = [python, "-m", "bench.peers.particle_filter", name, str(count), str(path)]
        scores = measure_command(command).quality
    return {"particles": Timing(scores.pop("seconds"), quality=scores)}


def time_call(function, *arguments):
    def score(result):
        return {"loglik": float(np.mean(getattr(result, "loglik", result[-1])))}

    return measure(functools.partial(function, *arguments), quality=score, budget=0.15)


def build_rows(work, function, arguments, peers):
    """The plain call under JAX's default settings, and the call under `jit` with x64."""
    yield Row(f"{work}, plain", time_call(function, *arguments), peers)
    with jax.enable_x64(True):
        timing = time_call(jax.jit(function), *arguments)
    yield Row(f"{work}, jit", timing, peers)


def compare_gaussian(method, quick):
    for name, model in GAUSSIAN_MODELS.items():
        panel = nonlinear.simulate(model, 40 if quick else 400, key=jax.random.key(0), paths=256).y
        for y in (panel[0],) if quick else (panel[0], panel):
            peers = {}
            for peer, run in {"dynamax": run_dynamax, "cuthbert": run_cuthbert}.items():
                if installed(peer):
                    run = functools.partial(run, method)
                    with jax.enable_x64(True):
                        run = jax.jit(jax.vmap(run, (None, 0)) if y.ndim == 3 else run)
                        peers[peer] = time_call(run, model, y)
            work = f"{method}, {name}, {' x '.join(map(str, y.shape[:-1]))} steps"
            function = functools.partial(nonlinear.filter, method=method)
            yield from build_rows(work, function, (model, y), peers)


def extended(quick):
    return compare_gaussian("extended", quick)


def unscented(quick):
    return compare_gaussian("unscented", quick)


def particle(quick):
    steps, key = 40 if quick else 200, jax.random.key(1)
    for name, model in PARTICLE_MODELS.items():
        x = 8 * np.cos(1.2 * np.arange(1, steps + 1))[:, None] if name == "growth" else None
        y = nonlinear.simulate(model, steps, x, key=jax.random.key(0)).y
        for count in (1000,) if quick else (1000, 30_000):
            peers = time_particles_package(name, count, y)
            if installed("cuthbert"):
                peers["cuthbert"] = time_cuthbert_particles(count, model, y, x, key)

            def run_jts(model, y, x, key, count=count):
                return nonlinear.filter(model, y, x, method=nonlinear.Particle(count), key=key)

            work = f"particle, {name}, {steps} steps, {count} particles"
            yield from build_rows(work, run_jts, (model, y, x, key), peers)


CASES = [extended, unscented, particle]
