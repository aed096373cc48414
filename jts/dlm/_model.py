"""A dynamic linear model: a sum of components, each a small block of a state-space model."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jts._core.arrays import Tensor, as_float, check_integer, is_traced
from jts._core.execution import map_series
from jts._core.forecast import Forecast
from jts._core.forecaster import Forecaster
from jts._core.lengths import round_up_length
from jts._core.parameters import name_leaves, parameter
from jts._core.precision import apply_precision_policy
from jts._core.results import LikelihoodBasis
from jts._core.series import pad_right
from jts.dlm import _predict, _smooth
from jts.dlm._system import (
    Span,
    build_regressors,
    build_state_space,
    check_model,
    find_regressor_states,
    get_exposure,
)
from jts.kalman import StateSpace
from jts.kalman.engine import resize_model


class Block(NamedTuple):
    """One component's states, for one series.

    Attributes:
        transition: Their transition matrix.
        variances: The variance of each one's own noise.

    The transition is tridiagonal, except for its first row if `companion` is set.
    """

    transition: Float[Tensor, "n n"]
    variances: Float[Tensor, "n"]
    companion: bool = False


class Component(eqx.Module):
    """A term of a `DLM`. Components add with `+`."""

    name: eqx.AbstractVar[str]
    is_regressor: ClassVar[bool] = False
    is_family: ClassVar[bool] = False
    absorbs_shift: ClassVar[bool] = False

    def __check_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or "." in self.name:
            raise ValueError(f"name must be text without a full stop, got {self.name!r}.")
        for field, value in vars(self).items():
            if "variance" in field and value is not None:
                check_range(value, field, 0, np.inf, closed=True)
        if getattr(self, "initial_mean", None) is not None and not self.has_prior:
            raise ValueError("initial_mean needs initial_variance: 0, if the start is certain.")

    def __add__(self, other: "Component | DLM") -> "DLM":
        return self.to_dlm() + other

    def to_dlm(self) -> "DLM":
        """The model with this component alone."""
        return DLM({self.name: self}, (self.name,))

    def state_space(self, *args: Any, **kwargs: Any) -> StateSpace:
        """See `DLM.state_space`."""
        return self.to_dlm().state_space(*args, **kwargs)

    @property
    def size(self) -> int:
        """The number of states."""
        raise NotImplementedError

    @property
    def column_count(self) -> int:
        """The number of columns that it takes from `x`."""
        return 0

    @property
    def has_prior(self) -> bool:
        """Whether it was given an `initial_variance`."""
        return getattr(self, "initial_variance", None) is not None

    @property
    def start(self) -> str:
        """How the states begin: `"diffuse"`, `"stationary"` or, with a prior, `"known"`."""
        return "known" if self.has_prior else "diffuse"

    @property
    def loadings(self) -> np.ndarray:
        """The states' weights in the observation. A regression has zeros, and its regressors."""
        return np.eye(1, self.size)[0] * (not self.is_regressor)

    def block(self) -> Block:
        """The states' matrices."""
        raise NotImplementedError

    def annihilator(self) -> np.ndarray | None:
        """A lag polynomial, free of parameters, that turns this term into a moving average."""
        return None

    @property
    def frequencies(self) -> np.ndarray:
        """The cycles per step of the fixed waves that it is made of, in ascending order."""
        return np.zeros(0)

    def exclude(self, frequencies: np.ndarray) -> "Component":
        """The same component without its waves of these frequencies."""
        return self

    def locate_date(self, y: Any) -> "Component":
        """The same component, with any date that it holds found in the index of a pandas `y`."""
        return self


class Regressors(Component):
    """A component whose states are the coefficients of known columns."""

    variance: eqx.AbstractVar[Tensor]
    is_regressor: ClassVar[bool] = True

    def columns(self, x: Tensor, times: np.ndarray, span: Span) -> tuple[Tensor, Tensor]:
        """Its columns at the indices `times` of `y`, and the remaining columns of `x`."""
        raise NotImplementedError

    def block(self) -> Block:
        variances = np.zeros(self.size) if self.variance is None else self.variance
        return Block(np.eye(self.size), variances)


def check_range(value: Tensor, name: str, low: float, high: float, closed: bool = False) -> None:
    if is_traced(value):
        return
    value = np.asarray(value)
    if np.any((value < low if closed else value <= low) | (value >= high)):
        bounds = f"at least {low}" if closed else f"above {low}"
        raise ValueError(f"{name} must be {bounds} and below {high}, got {value}.")


class DLM(Forecaster):
    """A series as the sum of components. Make one with `+`, and read one back by its name.

    A name that is taken gains a number: `seasonal`, `seasonal_2`.

    >>> model = jts.dlm.Trend() + jts.dlm.Seasonal(12) + jts.dlm.Noise(0.5)
    >>> model.names, float(model["noise"].variance)
    (('trend', 'seasonal', 'noise'), 0.5)

    Attributes:
        box_cox: A Box-Cox power (0 is the log). The components then add up to the transformed
            series, and forecasts are in the units of the data.
    """

    components: dict[str, Component]
    names: tuple[str, ...] = eqx.field(static=True)
    box_cox: Float[Tensor, "*batch"] | None = parameter(constant=True, default=None)

    def __add__(self, other: "Component | DLM") -> "DLM":
        if not isinstance(other, Component | DLM):
            return NotImplemented
        components, other = {name: self[name] for name in self.names}, other.to_dlm()
        for name in other.names:
            candidates = (name if i == 1 else f"{name}_{i}" for i in range(1, len(components) + 2))
            components[next(name for name in candidates if name not in components)] = other[name]
        power = other.box_cox if self.box_cox is None else self.box_cox
        return DLM(components, tuple(components), power)

    def __getitem__(self, name: str) -> Any:
        if name not in self.components:
            raise KeyError(f"The components are {', '.join(self.names)}, not {name!r}.")
        return self.components[name]

    def to_dlm(self) -> "DLM":
        """This model, for code that also takes a lone component."""
        return self

    def replace_box_cox(self, power: Any) -> "DLM":
        """The same components, for the series after a Box-Cox transform, or after `None`."""
        if power is self.box_cox:
            return self
        return self.replace_fields(box_cox=as_float(power, "box_cox"))

    def locate_dates(self, y: Any) -> "DLM":
        """The same model, with each dated intervention found in the index of a pandas `y`."""
        parts = {name: part.locate_date(y) for name, part in self.components.items()}
        return self.replace_fields(components=parts)

    def replace_fields(self, **fields: Any) -> "DLM":
        """A copy with these fields, which unlike `dataclasses.replace` keeps `regressor_names`."""
        result = copy.copy(self)
        vars(result).update(fields)
        return result

    def decompose(self, y: Tensor, *, x: Tensor = None) -> dict[str, Tensor]:
        return {name: part.mean for name, part in _smooth.decompose(self, y, x).items()}

    def forecast(
        self, y: Tensor, horizon: int, *, x: Tensor = None, x_future: Tensor = None
    ) -> Forecast:
        return _predict.forecast(self, y, horizon, x=x, x_future=x_future)

    def predict_in_sample(self, y: Tensor, *, x: Tensor = None) -> Forecast:
        return _predict.predict_in_sample(self, y, x)

    def sample_paths(
        self,
        y: Tensor,
        horizon: int,
        *,
        key: Any,
        paths: int,
        x: Tensor = None,
        x_future: Tensor = None,
    ) -> Tensor:
        return _predict.sample_paths(self, y, horizon, key, paths, x, x_future)

    def find_impossible_values(self, y: Tensor, *, x: Tensor = None) -> Tensor:
        exposure = None if self.family is None else get_exposure(self, x)
        if exposure is None:
            return super().find_impossible_values(y, x=x)
        return self.family.find_impossible_counts(y, exposure)

    @property
    def label(self) -> str:
        return " + ".join(self.names)

    @property
    def family(self) -> Any:
        """The component that makes the observations counts, or `None` if they are Gaussian."""
        return next((part for part in self.components.values() if part.is_family), None)

    @property
    def season_length(self) -> float:
        seasons = [part for part in self.components.values() if part.frequencies.size]
        return max((vars(part)["period"] for part in seasons), default=1)

    def describe_likelihood(self) -> LikelihoodBasis:
        power = 1 if self.box_cox is None else self.box_cox
        return LikelihoodBasis(box_cox=power, is_discrete=self.family is not None)

    def get_parameters(self) -> dict[str, Any]:
        return name_leaves(self.components) | name_leaves({"box_cox": self.box_cox})

    @property
    def terms(self) -> list[tuple[str, Component]]:
        """The names and components in the order of addition, with each harmonic in only one."""
        parts = {name: self.components[name] for name in self.names}
        seasons = [name for name, part in parts.items() if part.frequencies.size]
        used = np.zeros(0)
        for name in sorted(seasons, key=lambda name: -parts[name].frequencies[0]):
            parts[name] = parts[name].exclude(used) if used.size else parts[name]
            used = np.append(used, parts[name].frequencies)
        return list(parts.items())

    @property
    def slices(self) -> Mapping[str, slice]:
        """Where each component's states lie in the state of `state_space`."""
        ends = np.cumsum([component.size for _, component in self.terms]).tolist()
        return {n: slice(end - c.size, end) for (n, c), end in zip(self.terms, ends, strict=True)}

    @apply_precision_policy("self", "x")
    def state_space(
        self,
        x: Float[Tensor, "*batch time k"] | None = None,
        *,
        steps: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> StateSpace:
        """The same model for `jts.kalman`, whose `y` is this one's `y[..., None]`.

        With `box_cox`, it describes the transformed series.

        Args:
            x: The regressors, if the model has any. They go into `observation_t`.
            steps: The length of the series, if the model has interventions and no `x`.
            dtype: `float32` for single precision.
        """
        model = check_model(self)
        if model.family is not None:
            raise ValueError(f"{model.label} is not Gaussian, so it has no kalman.StateSpace.")
        if steps is None and x is None and find_regressor_states(model).any():
            raise ValueError("This model varies with time: give x, or steps if it needs no x.")
        length = 1 if x is None else np.shape(x)[0 if np.ndim(x) == 1 else -2]
        length = length if steps is None else check_integer(steps, "steps", 1)
        columns = build_regressors(model, x, np.arange(length), Span(np.array(0), length), dtype)
        if columns is not None and not is_traced(model, columns):
            columns = pad_right(columns, round_up_length(length), axis=-2, fill=0)
        state_space = map_series(build_state_space)(model=(model, "model"), x=(columns, 2))
        return resize_model(state_space, length)


def prior_field(rank: int = 0) -> Any:
    """Declare `initial_mean` or `initial_variance`."""
    return parameter(rank=rank, constant=True, default=None, kw_only=True)


def as_vector(value: Any, name: str, length: int) -> Tensor:
    """One number for each of `length` entries, or `None` if there are none."""
    if (value := as_float(value, name)) is None:
        return None
    if value.shape[-1:] not in ((), (length,)):
        raise ValueError(f"{name} must be one number or {length}, got shape {value.shape}.")
    return None if not length else value if value.ndim else value.reshape(1).repeat(length)
