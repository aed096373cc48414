"""The conversions and checks that the data arguments of every family share."""

import inspect
from typing import Any, get_args

import numpy as np

from jts._core.arrays import as_float
from jts._core.backtest_context import reject_padded_windows
from jts._core.dataframes import align_columns, check_row_order, find_column_names, select_series
from jts._core.limits import check_horizon, check_size
from jts._core.regressor_names import get_regressor_names, replace_regressor_names
from jts._core.results import get_model

_MODEL_ARGUMENTS = {"model", "start", "fit", "self"}


class ArgumentReader:
    """Reads the dataframes among one function's arguments, and checks the size of its result.

    Args:
        signature: The function's. An annotation such as `Float[Tensor, "*batch time"]` marks an
            argument whose last axis is time.
        series_names: Other arguments whose last axis is time.
    """

    def __init__(self, signature: inspect.Signature, series_names: tuple[str, ...]) -> None:
        self.parameters = signature.parameters
        annotated = [name for name, p in self.parameters.items() if _is_time_last(p.annotation)]
        self.series_names = {*series_names, *annotated} - {"mask"}
        # The `horizon` of a fit is a training option, and sets the size of no result.
        self.is_forecast = "horizon" in self.parameters and "x_future" in self.parameters

    def read(self, arguments: dict[str, Any]) -> tuple[str, ...] | None:
        """Update `arguments` in place, and return the names of the regressors if they have any."""
        names = None
        for key in _MODEL_ARGUMENTS & arguments.keys():
            if model_names := get_regressor_names(arguments[key]):
                # Without its names, a model shares the compilations of any other.
                names = list(model_names)
                arguments[key] = replace_regressor_names(arguments[key], None)
        model, y = get_model(arguments.get("model")), arguments.get("y")
        if hasattr(type(y), "iloc") and hasattr(model, "locate_dates"):
            arguments["model"] = model.locate_dates(y)  # An array would lose the index.
        if (x := arguments.get("x")) is not None:
            check_row_order(arguments.get("y"), x)
            names = names or find_column_names(x)
        for key in ("x", "x_future") if names else ():
            if key in arguments:
                arguments[key] = align_columns(arguments[key], names, key)
        for name in self.series_names & arguments.keys():
            if type(arguments[name]) is not np.ndarray:
                arguments[name] = select_series(arguments[name], name)
        # A function that takes a mask counts every NaN outside it as an elapsed step.
        if "mask" in self.parameters and arguments.get("mask") is None:
            reject_padded_windows()
        if self.is_forecast or "steps" in arguments:
            self._check_result_size(arguments)
        return tuple(names) if names and all(isinstance(name, str) for name in names) else None

    def _check_result_size(self, arguments: dict[str, Any]) -> None:
        values_per_step, input_count = 1, 0
        if (y := as_float(arguments.get("y"), "y")) is not None and y.ndim:
            arguments["y"], input_count = y, y.size
            time_axis = -1 if "y" in self.series_names or y.ndim == 1 else -2
            values_per_step = y.size // max(y.shape[time_axis], 1)
        if "paths" in self.parameters:
            paths = arguments.get("paths", self.parameters["paths"].default)
            values_per_step *= int(paths) if isinstance(paths, int | np.integer) else 1
        if self.is_forecast:
            check_horizon(arguments["horizon"], values_per_step, input_count)
        elif isinstance(steps := arguments["steps"], int | np.integer):
            remedy = "Lower steps, or simulate fewer series or paths in a call."
            check_size(int(steps) * values_per_step, input_count, f"steps={steps}", remedy)


def _is_time_last(annotation: Any) -> bool:
    shapes = (getattr(option, "dim_str", "") for option in (annotation, *get_args(annotation)))
    return any(shape.endswith(("batch time", "batch horizon")) for shape in shapes)
