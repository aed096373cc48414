"""A transfer function for the gas furnace of Box & Jenkins: from the gas rate to the CO2 level.

Without the data set, it runs on a simulation of a similar system.
"""

import argparse
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

import jts

LAGS = 15


def load_data(directory):
    if directory is not None:
        return np.loadtxt(directory / "gas_furnace.csv", delimiter=",", skiprows=1, unpack=True)
    shocks = np.random.default_rng(0).normal(0, 0.2, (2, 296))
    x = lfilter([1], [1, -1.97, 1.37, -0.34], shocks[0])
    noise = lfilter([1], [1, -1.53, 0.63], shocks[1])
    return x, 53 + lfilter([0, 0, 0, -0.53, -0.37, -0.51], [1, -0.55], x) + noise


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory of gas_furnace.csv")
    parser.add_argument("--out", type=Path, default=Path("out"), help="directory for the figure")
    options = parser.parse_args()
    x, y = load_data(options.data)

    left, right = plt.subplots(1, 2, figsize=(7.5, 2.8), layout="constrained")[1]
    jts.plot.cross_correlation(x, y, LAGS, model=jts.sarima.fit(x, (3, 0, 0)), ax=left)
    fit = jts.transfer.fit(y, x, delay=3, numerator_order=2, denominator_order=1, order=(2, 0, 0))
    print(jts.summary(fit, y, x))

    draws = jts.transfer.estimate_uncertainty(fit, y, x).sample(jax.random.key(0), 1000)
    band = np.quantile(jts.transfer.step_response(draws, LAGS)[..., 0], [0.025, 0.975], 0)
    right.fill_between(range(LAGS + 1), *band, alpha=0.2, linewidth=0)
    right.plot(jts.transfer.step_response(fit, LAGS), marker=".")
    right.set(title="Step response", xlabel="lag", xticks=range(0, LAGS + 1, 5))
    options.out.mkdir(parents=True, exist_ok=True)
    plt.savefig(options.out / "transfer.png", dpi=100)


if __name__ == "__main__":
    main()
