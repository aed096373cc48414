"""The series and the models of reference.R."""

import json
from pathlib import Path

import numpy as np

import jts
from jts.ets._form import split_form

REFERENCE = json.loads((Path(__file__).parent / "reference.json").read_text(encoding="utf-8"))
Y, PERIOD = np.array(REFERENCE["y"]), 4
PANEL = jts.stack(REFERENCE["panel"])


def build_model(form, **changes):
    error, trend, season = split_form(form)
    terms = {"alpha": 0.4, "initial_level": 50.0, "sigma2": 4.0 if error == "A" else 0.0025}
    if trend != "N":
        terms |= {"beta": 0.1, "initial_slope": 0.8 if trend[0] == "A" else 1.02}
    if trend.endswith("d"):
        terms["phi"] = 0.9
    if season != "N":
        states = [10.0, -5, -10, 5] if season == "A" else [1.2, 0.9, 0.8, 1.1]
        terms |= {"gamma": 0.2, "initial_season": states}
    return jts.ets.ETS(form, **terms | changes)


def compute_r_constant(count):
    """What R leaves out of -2 times the log-likelihood."""
    return count * (np.log(2 * np.pi / count) + 1)
