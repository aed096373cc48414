"""NUTS on a structural model of 13 states, with the likelihood of jts and that of dynamax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from bench.families.kalman import draw, structural
from bench.harness import Row, installed, measure
from jts import dlm

PRIOR_VARIANCE = 100.0


def compute_jts_loglik(variances, y, *, initial_variance=PRIOR_VARIANCE):
    level, slope, season, noise = variances
    prior = {"initial_variance": initial_variance}
    model = dlm.Trend(level, slope, **prior) + dlm.Seasonal(12, season, **prior) + dlm.Noise(noise)
    return dlm.loglik(model, y)


def compute_dynamax_loglik(variances, y):
    from dynamax.linear_gaussian_ssm import inference

    transition, _, loadings, _ = structural(13)
    start = jnp.zeros(13), PRIOR_VARIANCE * jnp.eye(13)
    noise_cov = jnp.diag(jnp.pad(variances[:3], (0, 10)))
    model = inference.make_lgssm_params(
        *start, transition, noise_cov, loadings, variances[3:, None]
    )
    return inference.lgssm_filter(model, jnp.asarray(y)[:, None]).marginal_loglik


def time_nuts(compute_loglik, y, draw_count):
    """The seconds for one effective sample of the slowest parameter, warm-up included."""
    import blackjax

    def compute_log_density(log_stds):  # Each standard deviation has a half-normal prior.
        variances = jnp.exp(2 * log_stds)
        return jnp.sum(log_stds - variances / 2) + compute_loglik(variances, y)

    @jax.jit
    def run_chain(warmup_key, sampling_key):
        warmup = blackjax.window_adaptation(blackjax.nuts, compute_log_density)
        (state, parameters), _ = warmup.run(warmup_key, jnp.full(4, -1.0), draw_count // 2)
        kernel = blackjax.nuts(compute_log_density, **parameters)

        def take_step(state, key):
            state, _ = kernel.step(key, state)
            return state, state.position

        return jax.lax.scan(take_step, state, jax.random.split(sampling_key, draw_count))[1]

    def summarize_draws(draws):
        sizes = blackjax.diagnostics.effective_sample_size(draws[None])
        return {"min ESS": float(sizes.min()), "noise std": float(np.exp(draws[:, 3]).mean())}

    keys = jax.random.split(jax.random.key(0))
    compiled = run_chain.lower(*keys).compile()
    timing = measure(lambda: compiled(*keys), quality=summarize_draws, budget=0)
    timing.seconds, timing.first_call = timing.seconds / timing.quality["min ESS"], None
    timing.quality["ESS/s"] = 1 / timing.seconds
    return timing


def nuts(quick):
    if not installed("blackjax"):
        return
    y, draw_count = draw(structural(13), 120)[:, 0], 60 if quick else 1000
    likelihoods = {
        "the same proper prior": compute_jts_loglik,
        "a diffuse start in jts": functools.partial(compute_jts_loglik, initial_variance=None),
    }
    with jax.enable_x64(True):
        peers = {}
        if installed("dynamax"):
            peers["dynamax"] = time_nuts(compute_dynamax_loglik, y, draw_count)
        timings = {name: time_nuts(f, y, draw_count) for name, f in likelihoods.items()}
    for name, timing in timings.items():
        yield Row(f"one effective sample of NUTS, 13 states, 120 steps, {name}", timing, peers)


CASES = [nuts]
