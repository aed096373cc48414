"""Train a neural network through the Kalman likelihood, without ever seeing the hidden state.

A sensor tracks a drifting position. Its bias and its noise depend on the temperature in ways that
nobody wrote down, and a fifth of its readings are lost. A network maps the temperature to that bias
and noise, the filter turns them into a likelihood, and Optax follows the gradient through both.
"""

import argparse
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jts import kalman, plot


def simulate_sensors(rng, series, steps):
    """Positions, temperatures and readings."""
    position = 0.1 * rng.normal(size=(series, steps, 1)).cumsum(1)
    heat = rng.uniform(-1, 1, size=position.shape)
    reading = position + np.sin(3 * heat) + np.exp(2 * heat - 1.5) * rng.normal(size=heat.shape)
    return position, heat, np.where(rng.random(heat.shape) < 0.2, np.nan, reading)


class Tracker(eqx.Module):
    network: eqx.nn.MLP
    log_drift: jax.Array

    def state_space(self, heat):
        # A diffuse position would absorb any constant bias, so the bias at 0 degrees is taken as 0.
        outputs = jax.vmap(jax.vmap(self.network))(heat)
        return kalman.StateSpace(
            transition=[[1.0]],
            transition_cov=[[jnp.exp(2 * self.log_drift)]],
            observation=[[1.0]],
            observation_offset_t=outputs[..., :1] - self.network(jnp.zeros(1))[0],
            observation_cov_t=jnp.exp(2 * outputs[..., 1:, None]),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=400, help="steps of the optimiser")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out"), help="directory for the figure")
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    (_, heat, readings), test = simulate_sensors(rng, 32, 100), simulate_sensors(rng, 32, 100)
    network = eqx.nn.MLP(1, 2, 16, 2, jnp.tanh, key=jax.random.key(options.seed))
    tracker, optimizer = Tracker(network, jnp.array(-1.0)), optax.adam(0.02)

    @eqx.filter_value_and_grad
    def loss(tracker):
        return (
            -kalman.loglik(tracker.state_space(heat), readings).sum() / np.isfinite(readings).sum()
        )

    @eqx.filter_jit
    def update(tracker, state):
        value, gradient = loss(tracker)
        changes, state = optimizer.update(gradient, state)
        return eqx.apply_updates(tracker, changes), state, value

    def report(label, tracker):
        position, heat, readings = test
        mean, cov = kalman.smooth(tracker.state_space(heat), readings)
        inside = np.abs(mean - position) < 1.96 * np.sqrt(cov[..., 0])
        error = np.sqrt(np.mean((mean - position) ** 2))
        print(f"{label}: error on new tracks {error:.3f}, {inside.mean():.1%} inside the 95% band")
        return kalman.Smoothed(mean[0], cov[0])

    report("untrained", tracker)
    state = optimizer.init(eqx.filter(tracker, eqx.is_array))
    for count in range(options.updates):
        tracker, state, value = update(tracker, state)
        if count % 100 == 0:
            print(f"  update {count:4}: {value:.4f} nats a reading")
    first_track = report("trained", tracker)
    print(f"drift a step: {np.exp(tracker.log_drift):.3f} (truly 0.100)")

    (axes,) = plot.states(first_track, names=["position"], actual=test[0][0])
    options.out.mkdir(parents=True, exist_ok=True)
    axes.figure.savefig(path := options.out / "neural_kalman.png")
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
