"""Hierarchies with base forecasts and residuals, from NumPy and pandas alone."""

import numpy as np
import pandas as pd

HORIZON = 8


def build_summing_matrix(keys, levels):
    """`keys` has a row for each bottom series, and each level names some of its columns."""
    groups = [keys.groupby(level).ngroup() if level else np.zeros(len(keys)) for level in levels]
    totals = [np.unique(group)[:, None] == np.asarray(group) for group in groups]
    return np.vstack([*totals, np.eye(len(keys))])


def forecast_by_medians(y):
    """Forecasts and residuals from the median of the last three years, which is not additive."""
    length = y.shape[1]
    medians = np.median([y[:, lag : length - 8 + lag] for lag in (0, 4, 8)], 0)
    return np.tile(medians[:, -4:], HORIZON // 4), y[:, 12:] - medians[:, :-4]


def generate_hierarchy():
    """Three stores crossed with four items: the summing matrix, and 40 quarters of all series."""
    rng = np.random.default_rng(0)
    keys = pd.MultiIndex.from_product([range(3), range(4)], names=["store", "item"])
    matrix = build_summing_matrix(keys.to_frame(index=False), [[], ["store"], ["item"]])
    shocks = rng.normal(size=(12, 40)) + rng.normal(size=40)
    return matrix, matrix @ (rng.uniform(0.1, 5, (12, 1)) * np.exp(1.5 * shocks))


def read_trips(directory):
    """The same for Australian trips, by state, region and purpose: 425 series."""
    table = pd.read_csv(directory / "australian_trips.csv.gz")
    wide = table.pivot(index=["state", "region", "purpose"], columns="quarter", values="trips")
    levels = [[], ["state"], ["purpose"], ["state", "purpose"], ["state", "region"]]
    matrix = build_summing_matrix(wide.index.to_frame(index=False), levels)
    return matrix, matrix @ wide.to_numpy()
