"""Dated DLM interventions, which a table fits as regressions on columns made from its times.

`Columns.calendar` names each such column by its kind and its date, as in "step at 1983-02".
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jts import dlm
from jts._core.results import get_model
from jts._core.series import reject_step_indices
from jts.dlm.engine import compute_intervention
from jts.frames._dataset import Dataset
from jts.frames._grid import Integers

_SEPARATOR = " at "


def replace_interventions(function: Any) -> tuple[Callable[..., Any], tuple[str, ...]]:
    """A fitting function with a regression for each dated intervention, and their columns."""
    is_dlm = getattr(function, "func", None) is dlm.fit and function.args
    if not is_dlm or not hasattr(model := get_model(function.args[0]), "to_dlm"):
        return function, ()
    model = model.to_dlm()
    events = [name for name in model.names if isinstance(getattr(model[name], "at", None), str)]
    components = {name: model[name] for name in model.names if name not in events}
    for name in events:  # They come last, as their columns do in `x`.
        prior = {key: getattr(model[name], key) for key in ("initial_mean", "initial_variance")}
        components[name] = dlm.Regression(name=name, **prior)
    terms = tuple(f"{model[name].kind}{_SEPARATOR}{model[name].at}" for name in events)
    model = model.replace_fields(components=components, names=tuple(components))
    reject_interventions(model)
    return functools.partial(dlm.fit, model, *function.args[1:], **function.keywords), terms


def reject_interventions(model: Any) -> None:
    """Refuse an intervention that `replace_interventions` could not replace."""
    reject_step_indices(model, "a table takes only one whose at= is a date")


def encode_interventions(data: Dataset, get_times: Callable[[], Integers]) -> dict[str, np.ndarray]:
    """Each intervention's column. It begins at the first step that is not before its date."""
    grid, terms = data.panel.grid, [term for term in data.columns.calendar if _SEPARATOR in term]
    if not terms:
        return {}
    result, times = {}, get_times()
    codes, distinct_times = pd.factorize(times.ravel())
    positions, phases = grid.locate(distinct_times)
    for term in terms:
        kind, date = term.split(_SEPARATOR, 1)
        value = date if grid.unit == "integer" else pd.Timestamp(date)
        time = data.read_times(pd.Index([value]), "The date of a dlm.Intervention")
        elapsed = positions - grid.find_last_position(time - 1, phases) - 1
        result[term] = compute_intervention(kind, elapsed)[codes].reshape(times.shape)
    return result
