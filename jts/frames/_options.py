"""The keywords that every public function shares with `fit`."""

from typing import Any

from jts._core.arrays import check_integer
from jts._core.limits import check_horizon
from jts.frames._columns import DEFAULT_ID
from jts.frames._method import build_methods
from jts.frames._output import Level, check_levels
from jts.frames._reader import Reader
from jts.frames._recipe import rebuild_methods
from jts.frames._regressors import CALENDAR_TERMS

_READER_DEFAULTS = dict.fromkeys(
    ("x", "calendar", "holidays", "totals", "as_of", "freq", "date_format", "max_gap")
) | {"reconcile": "mint_shrink", "id_col": DEFAULT_ID, "time_col": "ds", "target_col": "y"}


def build_reader(options: dict[str, Any], horizon: int | None = None) -> Reader:
    """Check the keywords of `fit`. Those that do not describe the table go to the model."""
    table_options, model_options = _split_options(options)
    return Reader.from_options(
        build_methods(forecast_horizon=horizon, **model_options), **table_options
    )


def build_refit_reader(options: dict[str, Any], start: Any) -> Reader:
    """The same, but a keyword that is left at its default takes the value that `start` had."""
    table_options, model_options = _split_options(options)
    columns = start.data.columns
    inherited = {"id_col": columns.id, "time_col": columns.time, "target_col": columns.target}
    inherited |= {"x": columns.regressors, "max_gap": start.data.max_gap}
    inherited |= {name: getattr(columns, name) for name in ("holidays", "totals", "reconcile")}
    inherited["calendar"] = [term for term in columns.calendar if term in CALENDAR_TERMS]
    for name, value in inherited.items():
        if (
            isinstance(argument := table_options[name], str | None)
            and argument == _READER_DEFAULTS[name]
        ):
            table_options[name] = value
    has_model = any(value is not None for value in model_options.values())
    methods = build_methods(**model_options) if has_model else rebuild_methods(start.recipe)
    return Reader.from_options(methods, **table_options)


def build_table_reader(options: dict[str, Any]) -> Reader:
    """A reader of the ids, the times and the target alone. Other options are only checked."""
    table_options, model_options = _split_options(options)
    build_methods(**model_options)
    table_options.update(x=None, calendar=None, holidays=None)
    return Reader.from_options({}, **table_options)


def _split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    others = {name: value for name, value in options.items() if name not in _READER_DEFAULTS}
    table_options = {name: options.get(name, value) for name, value in _READER_DEFAULTS.items()}
    return table_options, {"model": None} | others


def check_scheme(
    horizon: int, origins: int, step: int | None, window: Any, refit: Any, level: Level
) -> dict[str, Any]:
    """The options of a backtest."""
    horizon = check_horizon(horizon)
    return {
        "horizon": horizon,
        "levels": check_levels(level),
        "origins": check_integer(origins, "origins", 1),
        "step": horizon if step is None else check_integer(step, "step", 1),
        "window": window,
        "refit": refit,
    }
