"""Small tables. The tests share a few models, since each new one compiles."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

W = np.array([10.0, 12, 11, 15, 16, 18, 17, 22])
DRIFT = {"order": (0, 1, 0), "constant": True, "period": 1}
LIBRARIES = {
    "pandas": lambda df: df,
    "polars": pl.from_pandas,
    "pyarrow": lambda df: pa.Table.from_pandas(df, preserve_index=False),
}


def table(ds, y=None, id="a"):
    """One series. By default y rises by 1 a row."""
    return pd.DataFrame({"unique_id": id, "ds": ds, "y": np.arange(len(ds)) if y is None else y})


def make_random_walk(ds, id="a", seed=0):
    return table(ds, np.random.default_rng(seed).normal(1, 1, len(ds)).cumsum(), id)


def make_days(count=8, start="2024-01-01"):
    return pd.date_range(start, periods=count)


def make_panel(lengths, start="2020-01-01", freq="MS"):
    """Random walks named s0, s1, ..., which start together and so end apart."""
    dates = pd.date_range(start, periods=max(lengths), freq=freq)
    return pd.concat(
        [make_random_walk(dates[:n], f"s{i}", i) for i, n in enumerate(lengths)], ignore_index=True
    )


def shuffle_rows(df):
    return df.sample(frac=1, random_state=0)


def to_pandas(result):
    return result if isinstance(result, pd.DataFrame) else result.to_pandas()
