"""Identify a dynamic system from its input and output, and simulate a record that it never saw.

By default the system is a generated Duffing oscillator: a resonance with a cubic spring. With
--data, it is the Cascaded Tanks benchmark (Schoukens et al.).
"""

import argparse
from pathlib import Path

import jax
import numpy as np

import jts

WARM_UP = 50  # Measured outputs that start a simulation, and are left out of its score.
SUBSTEPS = 4  # Of the integrator, in each sample.


def simulate_oscillator(rng, steps, noise=3e-4, force_std=1.0):
    """The position of a Duffing oscillator, with `noise` times its std added, and the force."""
    # A multisine up to a third of the sampling rate, at each half step of the integrator.
    phases = rng.uniform(0, 2 * np.pi, steps // 3)
    force = np.fft.irfft(np.r_[0, np.exp(1j * phases)], 2 * SUBSTEPS * steps)
    force = np.append(force, force[0]) * force_std / force.std()

    def accelerate(position, velocity, force):
        return 0.52 * (force - position - 0.035 * position**3) - 0.072 * velocity

    position, velocity, step, positions = 0.0, 0.0, 1 / SUBSTEPS, []
    for start, middle, end in np.column_stack([force[:-1:2], force[1::2], force[2::2]]).tolist():
        positions.append(position)
        # The fourth-order Runge-Kutta method, for an equation of second order.
        a = accelerate(position, velocity, start)
        halfway = position + step / 2 * velocity
        b = accelerate(halfway, velocity + step / 2 * a, middle)
        c = accelerate(halfway + step**2 / 4 * a, velocity + step / 2 * b, middle)
        d = accelerate(position + step * velocity + step**2 / 2 * b, velocity + step * c, end)
        position += step * velocity + step**2 / 6 * (a + b + c)
        velocity += step / 6 * (a + 2 * b + 2 * c + d)
    y = np.array(positions[::SUBSTEPS])
    return y + noise * y.std() * rng.normal(size=steps), force[: -1 : 2 * SUBSTEPS]


def read_tanks(directory):
    """The training record and the test record, each as `(y, x)`."""
    table = np.genfromtxt(directory / "cascaded_tanks.csv", delimiter=",", names=True)
    return [(table[f"y_{part}"], table[f"u_{part}"]) for part in ("train", "test")]


def compute_simulation_rmse(fit, y, x):
    errors = jts.narx.simulate(fit, y[:WARM_UP], x) - y
    return float(np.sqrt(np.mean(errors[WARM_UP:] ** 2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory of cascaded_tanks.csv")
    parser.add_argument("--steps", type=int, default=2000, help="of each generated record")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    if options.data:
        training, test = read_tanks(options.data)
    else:
        training, test = (simulate_oscillator(rng, options.steps) for _ in range(2))

    fit = jts.narx.auto(*training, key=jax.random.key(options.seed))
    print(jts.summary(fit))
    error = compute_simulation_rmse(fit, *test)
    print(f"\nTest record: simulation RMSE {error:.4f}, standard deviation {test[0].std():.4f}")


if __name__ == "__main__":
    main()
