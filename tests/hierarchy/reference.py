"""Freeze outputs of hierarchicalforecast: JTS_DATA=... python -m tests.hierarchy.reference"""

import json
import os
from pathlib import Path

import hierarchicalforecast
import numpy as np
from hierarchicalforecast.methods import BottomUp, MinTrace, TopDown

from tests.hierarchy.hierarchies import forecast_by_medians, generate_hierarchy, read_trips

METHODS = {
    "bottom_up": BottomUp(),
    "top_down": TopDown("proportion_averages"),
    "ols": MinTrace("ols"),
    "wls_structural": MinTrace("wls_struct"),
    "wls_variance": MinTrace("wls_var"),
    "mint_shrink": MinTrace("mint_shrink"),
    "mint_shrink nonnegative": MinTrace("mint_shrink", nonnegative=True),
}


def reconcile_all(matrix, y, stride):
    """The first step of every `stride`-th series, by each method."""
    mean, residuals = forecast_by_medians(y)
    history = {"y_insample": y[:, 12:], "y_hat_insample": y[:, 12:] - residuals}
    tags = {"total": np.array([0]), "bottom": np.arange(len(y))[-matrix.shape[1] :]}
    return {
        name: method.fit_predict(S=matrix, y_hat=mean, tags=tags, **history)["mean"][
            ::stride, 0
        ].tolist()
        for name, method in METHODS.items()
    }


if __name__ == "__main__":
    results = {
        "version": hierarchicalforecast.__version__,
        "generated": reconcile_all(*generate_hierarchy(), 1),
        "trips": reconcile_all(*read_trips(Path(os.environ["JTS_DATA"])), 10),
    }
    Path(__file__).with_suffix(".json").write_text(json.dumps(results) + "\n")
