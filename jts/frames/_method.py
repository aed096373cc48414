"""From the `model=` argument and its options to fitting functions."""

import functools
import inspect
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jts import dlm, ensemble, sarima
from jts._core.execution import get_batch_shape
from jts._core.forecaster import Forecaster, has_unbound_parameter
from jts._core.pooling import map_batched
from jts._core.results import Fit, get_model, to_fit
from jts.frames._interventions import reject_interventions, replace_interventions

# Without `model=`, any other option asks for a SARIMA.
_ENSEMBLE_OPTIONS = {"period", "horizon", "members", "dtype"}


class Method(NamedTuple):
    """A fitting function with its options.

    Attributes:
        has_default_period: Whether the function takes its `period` from the table's frequency.
        is_pooled: Whether it takes `shared`, the part of a model that all series have in common.
        takes_start: Whether it takes `start`, an earlier fit of the same series.
        token: Identifies this call's function and options, in any process.
    """

    function: Callable[..., Any]
    options: dict[str, Any]
    has_default_period: bool
    is_pooled: bool
    takes_start: bool
    token: str

    def fit(self, y: np.ndarray, *, default_period: int, **arguments: Any) -> Fit:
        """Fit one block of series."""
        period = {"period": default_period} if self.has_default_period else {}
        result = replace_interventions(self.function)[0](y, **self.options, **period, **arguments)
        if not isinstance(model := get_model(result), Forecaster):
            raise TypeError(
                "model must return a jts.Forecaster, or a jts.Fit of one, but its model is a "
                f"{type(model).__name__}."
            )
        reject_interventions(model)
        result = to_fit(result, (len(y),))
        shapes: list[tuple[int, ...]] = []
        map_batched(lambda leaf: shapes.append(leaf.shape), result)
        if unbatched := [shape for shape in shapes if shape[:1] != (len(y),)]:
            raise ValueError(
                f"Every array in the result of model must have its {len(y)} series as its first "
                f"axis, but one has shape {unbatched[0]}."
            )
        return result.drop_history()


# The one method of a call, or several by name.
Methods = Method | dict[str, Method]


def map_models(function: Callable[..., Any], models: Any) -> Any:
    """Apply `function` to one method or fit, or to each in a dict of them."""
    if isinstance(models, Mapping):
        return {name: function(model) for name, model in models.items()}
    return function(models)


def list_models(models: Any) -> list[Any]:
    """One method, fit or result, or each in a dict of them."""
    return list(models.values()) if isinstance(models, Mapping) else [models]


def list_interventions(methods: Methods) -> tuple[str, ...]:
    """The names of the columns that dated interventions add to the regressors of every model."""
    terms = {replace_interventions(method.function)[1] for method in list_models(methods)}
    if len(terms) > 1:
        raise ValueError(
            "The models in a dict share their regressors, so they must have the same dated "
            f"interventions, got {sorted(terms)}. Fit them in separate calls."
        )
    return next(iter(terms), ())


def build_methods(model: Any, forecast_horizon: int | None = None, **options: Any) -> Methods:
    """Check `model=` and its options, of which `period`, `order` and `seasonal` may be None.

    A function with a `horizon` is given `forecast_horizon`, unless it has a value of its own.
    """
    if isinstance(model, Mapping) and not (model and all(isinstance(key, str) for key in model)):
        raise ValueError(f"A dict for model needs one or more names as text, got {list(model)}.")
    unset = [name for name in ("period", "order", "seasonal") if options.get(name) is None]
    options = {name: value for name, value in options.items() if name not in unset}
    return map_models(
        functools.partial(_build_method, options=options, horizon=forecast_horizon), model
    )


def _build_method(model: Any, options: dict[str, Any], horizon: int | None) -> Method:
    _check_shared(get_model(model), options)
    function = _get_function(get_model(model), options)
    parameters = dict(list(inspect.signature(function).parameters.items())[1:])
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not takes_any and (unknown := [name for name in options if name not in parameters]):
        raise TypeError(
            f"{unknown[0]}= is no option of jts.frames, or of the model's fitting function, whose "
            f"options are {list(parameters)}."
        )
    names = {"period", "horizon", "shared", "start"} - options.keys()
    unbound = {name for name in names if has_unbound_parameter(function, name)}
    if horizon is not None and "horizon" in unbound:
        options = options | {"horizon": horizon}
    return Method(
        function,
        options,
        has_default_period="period" in unbound,
        is_pooled="shared" in unbound,
        takes_start="start" in unbound,
        token=uuid.uuid4().hex,
    )


def _get_function(model: Any, options: dict[str, Any]) -> Callable[..., Any]:
    """The fitting function, for which SARIMA orders and a sum of DLM components are shorthands."""
    if model is None and options.keys() <= _ENSEMBLE_OPTIONS:
        return ensemble.auto
    if model is None:
        orders = [options.get("order"), options.get("seasonal", 0)]
        is_open = any(None in np.array(order, object) for order in orders)
        return sarima.auto if is_open else sarima.fit
    if hasattr(model, "to_dlm"):
        if options.keys() & {"period", "order", "seasonal"}:
            raise ValueError("A DLM has its own seasons: leave out order, seasonal and period.")
        return functools.partial(dlm.fit, model)
    if not callable(model):
        raise TypeError(
            "model must be a fitting function such as jts.sarima.auto, a sum of jts.dlm "
            f"components, or a dict of those, got {type(model).__name__}. To reuse a fit, "
            "call fitted.update(df).forecast(horizon)."
        )
    return model


def _check_shared(model: Any, options: dict[str, Any]) -> None:
    """Series are fitted in blocks, in no order that the caller could match."""
    options = getattr(model, "keywords", {}) | options
    models = {"model": None if callable(model) else model, "start": get_model(options.get("start"))}
    batched = [name for name, value in models.items() if get_batch_shape(model=(value, "model"))]
    if batched := batched + ["box_cox"] * bool(np.ndim(options.get("box_cox", 0))):
        raise ValueError(
            f"{batched[0]} must be the same for all of a table's series, but it has a value for "
            "each. Pass the result of jts.frames.fit as start=, or call its update(df)."
        )
