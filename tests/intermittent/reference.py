"""Running this file freezes statsforecast's forecasts of generated demands in reference.json."""

import json
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_suffix(".json")
_generator = np.random.RandomState(0)  # The legacy generator's stream never changes.
_occurs = _generator.uniform(size=(8, 60)) < np.linspace(0.1, 0.8, 8)[:, None]
DEMANDS = _occurs * (1.0 + _generator.poisson(2, (8, 60)))

if __name__ == "__main__":
    from statsforecast import models

    peers = {
        "croston": models.CrostonClassic(),
        "sba": models.CrostonSBA(),
        "tsb": models.TSB(0.1, 0.1),
        "adida": models.ADIDA(),
        "imapa": models.IMAPA(),
    }
    means = {name: [m.forecast(y, 1)["mean"][0] for y in DEMANDS] for name, m in peers.items()}
    PATH.write_text(json.dumps(means) + "\n")
