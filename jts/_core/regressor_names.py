"""The names of the columns that a model was fitted to, by which later dataframes are matched."""

import copy
from typing import Any

import equinox as eqx

from jts._core.results import Fit, get_model


class NamedRegressors(eqx.Module):
    """A model that keeps the names of its regressors. `ArgumentReader` sets and applies them."""

    regressor_names: tuple[str, ...] | None = eqx.field(
        static=True, default=None, init=False, repr=False
    )

    def __check_init__(self) -> None:
        # To Equinox, an unset field makes another pytree structure than one that is None.
        vars(self).setdefault("regressor_names", None)


def get_regressor_names(value: Any) -> tuple[str, ...] | None:
    """The names that a model, or the model of a fit, keeps."""
    return getattr(get_model(value), "regressor_names", None)


def replace_regressor_names(value: Any, names: tuple[str, ...] | None) -> Any:
    """A model or a fit with these names. Any other value is returned as it is."""
    if not isinstance(get_model(value), NamedRegressors):
        return value
    result = copy.copy(value)
    if isinstance(value, Fit):
        vars(result)["model"] = replace_regressor_names(value.model, names)
    else:
        vars(result)["regressor_names"] = names
    return result
