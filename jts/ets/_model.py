"""The ETS model, and the form in which each series of a panel has its own components."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor, check_model_type, get_namespace
from jts._core.constraints import interval, positive
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.parameters import parameter
from jts.ets import _predict
from jts.ets._form import FORMS, Form, format_label, split_form
from jts.ets._terms import Terms

_FRACTION = interval(0, 1)
# The fields that `Terms` and `ETS` share. The last two are not parameters.
_FIELDS = [field.name for field in dataclasses.fields(Terms)][1:-1]


def find_optional_terms(form: Form) -> dict[str, Tensor]:
    """Whether the form has each of the terms that some forms lack."""
    return {
        "beta": form.has_trend,
        "gamma": form.has_season,
        "phi": form.is_damped,
        "initial_slope": form.has_trend,
        "initial_season": form.has_season,
    }


class AbstractETS(Forecaster):
    """The methods that `ETS` and `ETSPanel` share."""

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        return _predict.forecast(to_terms(self), y, horizon, x, x_future)

    def decompose(self, y: Tensor, *, x: Tensor = None) -> dict[str, Tensor]:
        return _predict.decompose(to_terms(self), y, x)._asdict()

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return _predict.predict_in_sample(to_terms(self), y, x)

    def sample_paths(
        self, y: Tensor, horizon: int, *, key: PRNGKeyArray, paths: int, **regressors: Tensor
    ) -> Tensor:
        return _predict.sample_paths(to_terms(self), y, horizon, key, paths, **regressors)

    @property
    def season_length(self) -> int:
        return to_terms(self).period

    def get_parameters(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _FIELDS[:-2]}
        return {name: value for name, value in values.items() if value is not None}


class ETS(AbstractETS):
    """Exponential smoothing in state-space form, with the equations of R's `ets`.

    With `e = y - prediction`, an additive damped trend and an additive season:

        prediction = level + phi * slope + season + x @ coef
        level, slope, season = level + phi * slope + alpha e, phi * slope + beta e, season + gamma e

    Give the terms that `form` has, and leave the others as `None`.

    >>> print(jts.ets.ETS("AAN", alpha=0.5, beta=0.1, initial_level=10.0, initial_slope=1.0))
    ETS(A,A,N)

    Attributes:
        form: The error (A, M), trend (N, A, Ad, M, Md) and season (N, A, M), as in `"MAdM"`.
        alpha: With `beta` and `gamma`, the smoothing of the level, the slope and the season.
        phi: The damping of the slope.
        initial_level: With `initial_slope`, the state before the first observation.
        initial_season: The seasonal states of the first cycle, in time order.
        coef: Regression coefficients.
        sigma2: The variance of the error, which is relative if the error is multiplicative.
        variance_factor: Multiplies `sigma2` in predictions. A fit sets it to correct for the
            degrees of freedom that it used.
        checksums: Set by a fit, to recognise the start of its series. Predictions from a history
            that starts differently estimate the initial states again.
    """

    form: str = eqx.field(static=True)
    _: dataclasses.KW_ONLY
    alpha: Float[Tensor, "*batch"] = parameter(_FRACTION)
    beta: Float[Tensor, "*batch"] | None = parameter(_FRACTION, default=None)
    gamma: Float[Tensor, "*batch"] | None = parameter(_FRACTION, default=None)
    phi: Float[Tensor, "*batch"] | None = parameter(_FRACTION, default=None)
    initial_level: Float[Tensor, "*batch"] = parameter()
    initial_slope: Float[Tensor, "*batch"] | None = parameter(default=None)
    initial_season: Float[Tensor, "*batch period"] | None = parameter(rank=1, default=None)
    coef: Float[Tensor, "*batch k"] | None = parameter(rank=1, default=None)
    sigma2: Float[Tensor, "*batch"] = parameter(positive, default=1.0)
    variance_factor: Float[Tensor, "*batch"] | None = parameter(constant=True, default=None)
    checksums: Float[Tensor, "*batch spans"] | None = parameter(rank=1, constant=True, default=None)

    def __check_init__(self) -> None:
        split_form(self.form)
        required = dict.fromkeys(("alpha", "initial_level", "sigma2"), True)
        for name, is_present in (required | find_optional_terms(Form.from_name(self.form))).items():
            if is_present == (getattr(self, name) is None):
                verb = "needs" if is_present else "has no"
                raise ValueError(f"The form {self.form!r} {verb} {name}.")
        for name, min_size in {"initial_season": 2, "coef": 1}.items():
            value = getattr(self, name)
            if value is not None and (value.ndim == 0 or value.shape[-1] < min_size):
                raise ValueError(
                    f"{name} must have a last axis of length {min_size} or more, got shape "
                    f"{value.shape}."
                )
        check_smoothing(self)

    @property
    def label(self) -> str:
        return format_label(self.form)

    def __str__(self) -> str:
        return self.label


class ETSPanel(AbstractETS):
    """A model for each series of a panel, with its form as data: what `auto` chooses.

    It has the fields of `ETS`, where a term that a series' form lacks is 0, or 1 for `phi`. It
    predicts and scores as an `ETS` does, and `fit[i].model` is the `ETS` of one series.

    Attributes:
        form_index: Each series' form as a number. `form` has their names.
        allows_growth: Whether any series may have a multiplicative trend.
    """

    form_index: Int[Tensor, "*batch"] = eqx.field(metadata={"rank": 0}, kw_only=True)
    alpha: Float[Tensor, "*batch"] = parameter()
    beta: Float[Tensor, "*batch"] = parameter()
    gamma: Float[Tensor, "*batch"] = parameter()
    phi: Float[Tensor, "*batch"] = parameter()
    initial_level: Float[Tensor, "*batch"] = parameter()
    initial_slope: Float[Tensor, "*batch"] = parameter()
    initial_season: Float[Tensor, "*batch period"] = parameter(rank=1)
    coef: Float[Tensor, "*batch k"] | None = parameter(rank=1)
    sigma2: Float[Tensor, "*batch"] = parameter()
    variance_factor: Float[Tensor, "*batch"] = parameter(constant=True)
    checksums: Float[Tensor, "*batch spans"] | None = parameter(rank=1, constant=True)
    allows_growth: bool = eqx.field(static=True, kw_only=True)

    @property
    def form(self) -> np.ndarray:
        """Each series' form, such as `"MAdM"`, in an object array."""
        return np.array(FORMS, object)[np.asarray(self.form_index)]

    @property
    def label(self) -> np.ndarray:
        return np.array([*map(format_label, FORMS)], object)[np.asarray(self.form_index)]

    def get_parameters(self) -> dict[str, Any]:
        parameters, xp = super().get_parameters(), get_namespace(self)
        for name, is_present in find_optional_terms(Form.from_index(self.form_index)).items():
            parameters[name] = xp.where(is_present.T, parameters[name].T, np.nan).T
        if self.season_length == 1:
            del parameters["gamma"], parameters["initial_season"]
        return parameters


def check_smoothing(model: Any) -> None:
    """Raise ValueError if a concrete `alpha`, `beta`, `gamma` or `phi` is outside [0, 1]."""
    for name in _FIELDS[:4]:
        value = getattr(model, name)
        # The margin is for the rounding of an estimate that lies on a bound.
        if isinstance(value, np.ndarray) and (np.abs(value - 0.5) > 0.5 + 1e-6).any():
            raise ValueError(f"{name} must lie in [0, 1], got {value}.")


def build_model(terms: Terms | ETSPanel, form: str) -> ETS:
    """The `ETS` of `terms`, whose series all have this form."""
    is_present = find_optional_terms(Form.from_name(form))
    return ETS(
        form, **{name: getattr(terms, name) for name in _FIELDS if is_present.get(name, True)}
    )


def to_terms(model: Any, name: str = "model") -> Terms:
    """An `ETS` or an `ETSPanel` as the kernels take it, or a TypeError that names the argument."""
    check_model_type(model, ETS | ETSPanel, "a jts.ets.ETS", name)
    fields = {field: getattr(model, field) for field in _FIELDS}
    if isinstance(model, ETSPanel):
        return Terms(model.form_index, **fields, allows_growth=model.allows_growth)
    zero, one = np.zeros((), model.alpha.dtype), np.ones((), model.alpha.dtype)
    defaults: dict[str, Tensor] = {"phi": one, "initial_season": zero[None], "variance_factor": one}
    defaults |= {"coef": None, "checksums": None}
    fields = {k: defaults.get(k, zero) if value is None else value for k, value in fields.items()}
    index = np.array(FORMS.index(model.form), np.int32)
    return Terms(index, **fields, allows_growth=Form.from_name(model.form).has_growth)
