"""The Kalman likelihood, filter, smoother and gradient, in float64, against three peers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from bench.harness import Row, installed, measure, measure_on_all_cores
from jts import kalman

SIZES = [(1, 1), (5, 2), (13, 1), (5, 20), (20, 5), (50, 1), (50, 20)]


def structural(states):
    """A level, a trend, or a trend with a quarterly or monthly season."""
    trend = np.triu(np.ones((min(states, 2),) * 2))
    season = np.eye(states - len(trend), k=-1)
    season[:1] = -1
    variances = np.array([0.1, 1e-3, 0.01] + [0.0] * 10)[:states]
    loadings = np.array([[1.0, 0, 1] + [0.0] * 10])[:, :states]
    return scipy.linalg.block_diag(trend, season)[:states, :states], variances, loadings, np.ones(1)


def random_stable(states, observed):
    rng = np.random.default_rng(states + observed)
    transition = 0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0]
    loadings = rng.normal(size=(observed, states)) / np.sqrt(states)
    return transition, rng.uniform(0.1, 0.5, states), loadings, rng.uniform(0.5, 1.5, observed)


def draw(parts, *shape):
    transition, shocks, loadings, noise = parts
    rng = np.random.default_rng(0)
    state = rng.normal(size=(*shape, len(shocks))) * np.sqrt(shocks)
    for t in range(1, shape[-1]):
        state[..., t, :] += state[..., t - 1, :] @ transition.T
    return state @ loadings.T + rng.normal(size=(*shape, len(noise))) * np.sqrt(noise)


def build_jts(parts):
    transition, shocks, loadings, noise = parts
    matrices = (transition, np.eye(len(shocks)) * shocks, loadings, np.eye(len(noise)) * noise)
    return kalman.StateSpace(*matrices, initial_cov=np.eye(len(shocks)))


def run_jts(task, parts, y):
    return getattr(kalman, task)(build_jts(parts), y)


def run_dynamax(task, parts, y):
    from dynamax.linear_gaussian_ssm import inference

    transition, shocks, loadings, noise = parts
    start = (jnp.zeros(len(shocks)), jnp.eye(len(shocks)))
    model = inference.make_lgssm_params(
        *start, transition, jnp.diag(shocks), loadings, jnp.diag(noise)
    )
    if task == "smooth":
        result = inference.lgssm_smoother(model, y)
        return result.smoothed_means, result.smoothed_covariances
    result = inference.lgssm_filter(model, y)
    return result.marginal_loglik if task == "loglik" else result


def run_cuthbert(task, parts, y):
    import cuthbert
    from cuthbert.gaussian import kalman as theirs

    transition, shocks, loadings, noise = parts
    zeros, identity = jnp.zeros(len(shocks)), jnp.eye(len(shocks))

    def dynamics(t):  # Its first state comes one move before the first observation.
        moved = jnp.where(t == 0, identity, transition)
        return moved, zeros, jnp.diag(jnp.where(t == 0, 0, jnp.sqrt(shocks)))

    def observe(t):
        return loadings, jnp.zeros(len(noise)), jnp.diag(jnp.sqrt(noise)), y[t]

    forward = theirs.build_filter(zeros, identity, dynamics, observe)
    states = cuthbert.filter(forward, jnp.arange(len(y)), forward.init_prepare())
    if task == "loglik":
        return states.log_normalizing_constant[-1]
    if task == "smooth":
        states = cuthbert.smoother(theirs.build_smoother(dynamics), states)
    return states.mean, states.chol_cov


def build_statsmodels(parts, y):
    from statsmodels.tsa.statespace import kalman_smoother

    transition, shocks, loadings, noise = parts
    model = kalman_smoother.KalmanSmoother(len(noise), len(shocks))
    model.bind(np.ascontiguousarray(y))
    model["transition"], model["state_cov"] = transition, np.diag(shocks)
    model["design"], model["obs_cov"] = loadings, np.diag(noise)
    model["selection"] = np.eye(len(shocks))
    model.initialize_known(np.zeros(len(shocks)), np.eye(len(shocks)))
    model.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
    return model


def run_statsmodels(task, model):
    if task != "gradient":
        return getattr(model, "loglike" if task == "loglik" else task)()
    base, slopes = model.loglike(), []  # It has no derivatives: these are forward differences.
    for name in ("state_cov", "obs_cov"):
        for i in range(len(model[name])):
            model[name, i, i] += 1e-7
            slopes.append((model.loglike() - base) / 1e-7)
            model[name, i, i] -= 1e-7
    return slopes


def statsmodels_series(task, parts, y):
    run_statsmodels(task, build_statsmodels(parts, y))


def compiled(run, task, parts, y, *, vmap):
    """A JAX library's call under `jit`. The gradient is in the noise variances."""

    def one(parts, y):
        return run("loglik" if task == "gradient" else task, parts, y)

    each = jax.vmap(one, (None, 0)) if vmap else one

    def total(variances, parts, y):
        return each((parts[0], variances[0], parts[2], variances[1]), y).sum()

    if task == "gradient":
        return functools.partial(jax.jit(jax.grad(total)), parts[1::2], parts, y)
    return functools.partial(jax.jit(each), parts, y)


def time_jts(task, parts, y, **options):
    """The plain call under JAX's default settings. A float64 gradient needs x64."""
    if task != "gradient":
        return measure(functools.partial(getattr(kalman, task), build_jts(parts), y), **options)
    with jax.enable_x64(True):
        return measure(compiled(run_jts, task, parts, y, vmap=False), **options)


def compare(task, parts, y, *, cuthbert):
    states, observed, batched = len(parts[1]), len(parts[3]), y.ndim == 3
    quality = (lambda value: {"loglik": float(value)}) if task == "loglik" else None
    options = {"quality": quality, "budget": 0.2}
    ours, peers = time_jts(task, parts, y, **options), {}
    with jax.enable_x64(True):
        for name, run in {"dynamax": run_dynamax, "cuthbert": run_cuthbert}.items():
            if (cuthbert or name != "cuthbert") and not np.isnan(y).any() and installed(name):
                peers[name] = measure(compiled(run, task, parts, y, vmap=batched), **options)
    if installed("statsmodels") and batched:
        work = functools.partial(statsmodels_series, task, parts)
        peers["statsmodels"] = measure_on_all_cores(work, list(y))
    elif installed("statsmodels"):
        from threadpoolctl import threadpool_limits

        model = build_statsmodels(parts, y)
        with threadpool_limits(1):  # BLAS threads slow its small products several times over.
            theirs = measure(lambda: run_statsmodels(task, model), **options)
        # It compiles nothing, and on large outputs its first call is often its fastest.
        theirs.seconds = min(theirs.seconds, theirs.first_call)
        peers["statsmodels"] = theirs
    shape = " x ".join(map(str, y.shape[:-1]))
    work = f"{task}, {states} states, {observed} observed, {shape} steps"
    return Row(work, ours, peers, {"task": task, "states": states, "observed": observed})


def likelihood(quick):
    for states in (2,) if quick else (1, 2, 5, 13):
        parts = structural(states)
        yield compare("loglik", parts, draw(parts, 3000 if quick else 100_000), cuthbert=not quick)


def sweep(name, task, series, *, holes=False):
    def case(quick):
        for states, observed in SIZES[1:2] if quick else SIZES:
            parts = random_stable(states, observed)
            steps = 400 if quick else 20_000 if states < 50 else 6000
            count = 4 if quick else 1000 if states * observed <= 13 else 64
            y = draw(parts, count, 200) if series == "batch" else draw(parts, steps)
            if holes:
                y[np.random.default_rng(1).random(y.shape) < 0.1] = np.nan
            # cuthbert is slow to compile and to run, so it runs at one size.
            yield compare(task, parts, y, cuthbert=(states, observed) == (5, 2))

    case.__name__ = name
    return case


CASES = [
    likelihood,
    *(
        sweep(f"{task}_{series}", task, series)
        for task in ("filter", "smooth", "gradient")
        for series in ("long", "batch")
    ),
    sweep("smooth_holes", "smooth", "long", holes=True),
]
