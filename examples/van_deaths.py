"""What did the seat-belt law of February 1983 do to the deaths of van drivers in Great Britain?

The monthly counts, from Harvey and Durbin (1986), are too small for a Gaussian model. This is the
Poisson model of Durbin and Koopman (1997). The counts are read from `van_deaths.csv` in the
directory that JTS_DATA names. Without it, similar counts are simulated.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

import jts
from jts import dlm, plot


def load_counts():
    months = pd.period_range("1969-01", "1984-12", freq="M")
    if directory := os.environ.get("JTS_DATA"):
        return pd.read_csv(Path(directory) / "van_deaths.csv")["killed"].set_axis(months)
    print("JTS_DATA is not set, so the counts are simulated, with an effect of -0.3.\n")
    rng = np.random.default_rng(0)
    signal = 2.3 + 0.025 * rng.normal(size=len(months)).cumsum() - 0.3 * (months >= "1983-02")
    return pd.Series(rng.poisson(np.exp(signal)), months)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="directory for the figure")
    options = parser.parse_args()

    y = load_counts()
    law = dlm.Intervention("1983-02", name="law")
    fit = dlm.fit(dlm.Level() + dlm.Seasonal(12, 0) + law + dlm.Poisson(), y, fixed="seasonal")
    print(dlm.summary(fit))
    print(f"\nThe law changed the rate by {np.expm1(fit.coef[0]):.1%}.")

    signal = dlm.decompose(fit, y, groups={"rate": ["level", "law"]})["rate"]
    rate = jts.Forecast.normal(signal.mean, signal.variance, box_cox=0)
    (ax,) = plot.components({"level and law": rate}, y, overlay="level and law")
    future = pd.period_range("1985-01", periods=24, freq="M")
    plot.forecast(jts.forecast(fit, y, len(future)), time=future, level=0.95, ax=ax)
    ax.set(title="Van drivers killed", ylabel="")
    ax.figure.set_size_inches(7.5, 3.4)
    options.out.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(path := options.out / "van_deaths.png")
    print(f"wrote {path}")


if __name__ == "__main__":
    main()
