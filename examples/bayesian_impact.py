"""The effect of a campaign on sales, against the counterfactual of a structural model.

The data are simulated. BlackJAX samples the model's variances from the days before the campaign.
Each draw then continues that history, beside a control market that the campaign did not reach.
Install the `bayesian` extra first.
"""

import argparse

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import jts
from jts import dlm

DAYS_BEFORE, DAYS_AFTER, DAILY_LIFT = 112, 16, 5.0


def simulate_markets():
    """Sales in the treated market, and in the control market."""
    rng, length = np.random.default_rng(0), DAYS_BEFORE + DAYS_AFTER
    control = 3 * rng.normal(size=length)
    level = 100 + 0.3 * rng.normal(size=length).cumsum()
    sales = level + np.resize([4, 1, 0, -1, -2, -4, 2], length) + 1.2 * control
    sales += rng.normal(size=length) + DAILY_LIFT * (np.arange(length) >= DAYS_BEFORE)
    return sales, control


def build_model(log_stds):
    """The states have proper priors, and the Kalman filter integrates them out."""
    variances = jnp.exp(2 * log_stds)
    return (
        dlm.Level(variances[..., 0], initial_mean=100, initial_variance=10**2)
        + dlm.Seasonal(7, variances[..., 1], initial_variance=5**2)
        + dlm.Regression(initial_mean=1, initial_variance=1, name="control")
        + dlm.Noise(variances[..., 2])
    )


def sample_posterior(key, sales, control, draw_count):
    def compute_log_density(log_stds):
        # A half-normal prior of scale 2 on each standard deviation, with the Jacobian of `exp`.
        log_prior = jnp.sum(log_stds - jnp.exp(2 * log_stds) / (2 * 2**2))
        return log_prior + dlm.loglik(build_model(log_stds), sales, control)

    warmup_key, sampling_key = jax.random.split(key)
    warmup = blackjax.window_adaptation(blackjax.nuts, compute_log_density)
    (state, parameters), _ = warmup.run(warmup_key, jnp.zeros(3), draw_count)
    kernel = blackjax.nuts(compute_log_density, **parameters)

    def take_step(state, key):
        state, _ = kernel.step(key, state)
        return state, state.position

    return jax.lax.scan(take_step, state, jax.random.split(sampling_key, draw_count))[1]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000, help="and as many warm-up steps")
    options = parser.parse_args(arguments)
    (history, actual), (x, x_future) = (np.split(a, [DAYS_BEFORE]) for a in simulate_markets())

    with jax.enable_x64(True):
        log_stds = sample_posterior(jax.random.key(0), history, x, options.draws)
        # The draws are a batch of models, and each continues the history once.
        arguments = {"key": jax.random.key(1), "paths": 1, "x": x, "x_future": x_future}
        counterfactuals = jts.sample_paths(build_model(log_stds), history, DAYS_AFTER, **arguments)

    stds = np.exp(np.median(np.asarray(log_stds), 0))
    print("Median standard deviations: level {:.2f}, season {:.2f}, noise {:.2f}".format(*stds))
    lifts = np.mean(actual - np.asarray(counterfactuals)[0], -1)
    low, median, high = np.quantile(lifts, [0.025, 0.5, 0.975])
    print(f"Lift a day: {median:.1f} (95% interval {low:.1f} to {high:.1f}), truth {DAILY_LIFT}")
    return stds, lifts


if __name__ == "__main__":
    main()
