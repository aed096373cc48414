"""The components whose states are the coefficients of known columns."""

from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, as_float, check_choice, check_integer, get_namespace
from jts._core.constraints import positive
from jts._core.parameters import parameter
from jts.dlm._dates import find_date_index, format_date
from jts.dlm._model import DLM, Regressors, as_vector, prior_field
from jts.dlm._system import Span


class Regression(Regressors):
    """The effect of the next `count` columns of `x`. The coefficients are states, not parameters.

    Args:
        count: How many columns. Several regressions take theirs from `x` in order.
        varying: Let each coefficient follow a random walk.
        variance: The variances of those walks. Giving them implies `varying`.
        initial_variance: That of a normal prior on the first coefficients, as one number or one
            for each. `None` leaves them diffuse.
        initial_mean: The prior's mean, 0 by default.
    """

    variance: Float[Tensor, "*batch count"] = parameter(positive, rank=1)
    count: int = eqx.field(static=True)  # type: ignore[misc]
    name: str = eqx.field(static=True)
    initial_mean: Float[Tensor, "*batch count"] = prior_field(rank=1)
    initial_variance: Float[Tensor, "*batch count"] = prior_field(rank=1)

    def __init__(
        self,
        count: int = 1,
        *,
        varying: bool = False,
        variance: Any = None,
        name: str = "regression",
        initial_mean: Any = None,
        initial_variance: Any = None,
    ) -> None:
        self.count, self.name = check_integer(count, "count", 1), name
        variance = 1.0 if varying and variance is None else variance
        self.variance = as_vector(variance, "variance", count)
        self.initial_mean = as_vector(initial_mean, "initial_mean", count)
        self.initial_variance = as_vector(initial_variance, "initial_variance", count)

    @property
    def size(self) -> int:
        return self.count

    @property
    def column_count(self) -> int:
        return self.count

    def columns(self, x: Tensor, times: np.ndarray, span: Span) -> tuple[Tensor, Tensor]:
        return x[..., : self.count], x[..., self.count :]


class Intervention(Regressors):
    """An event of unknown size at a known time.

    Args:
        at: The first step that it affects, counted from each series' first observation. A negative
            index counts from the end of `y`, and a fitted model keeps that date as `y` grows.
            Or a date, such as `"1983-02"`, in the index of a pandas `y`.
        kind: `"step"` lasts, `"pulse"` affects that step alone, and `"slope"` grows: 1, 2, 3, ...
        initial_variance: That of a normal prior on the size. `None` leaves it diffuse.
        initial_mean: The prior's mean, 0 by default.

    Attributes:
        index: In a fitted model with a date or a negative `at`, the steps from each series' first
            observation to the event.
    """

    at: int | str = eqx.field(static=True)  # type: ignore[misc]
    kind: str = eqx.field(static=True)  # type: ignore[misc]
    name: str = eqx.field(static=True)
    variance: None = None
    index: Float[Tensor, "*batch"] = parameter(constant=True, default=None)
    initial_mean: Float[Tensor, "*batch"] = prior_field()
    initial_variance: Float[Tensor, "*batch"] = prior_field()
    counts_steps: ClassVar[bool] = True

    def __init__(
        self,
        at: Any,
        kind: str = "step",
        *,
        name: str = "intervention",
        initial_mean: Any = None,
        initial_variance: Any = None,
    ) -> None:
        is_index = isinstance(at, int | np.integer)
        self.at, self.name = (
            check_integer(at, "at", -(2**62)) if is_index else format_date(at),
            name,
        )
        self.kind = check_choice(kind, "kind", ("step", "pulse", "slope"))
        self.variance = self.index = None
        self.initial_mean, self.initial_variance = initial_mean, initial_variance

    @property
    def size(self) -> int:
        return 1

    def locate_date(self, y: Any) -> "Intervention":
        if not isinstance(self.at, str):
            return self
        index = find_date_index(y.index, self.at, self.name)
        return self.replace_index(np.array(index - np.isnan(as_float(y, "y")).argmin(), float))

    def replace_index(self, index: Tensor) -> "Intervention":
        return eqx.tree_at(lambda part: part.index, self, index, is_leaf=lambda x: x is None)

    def locate(self, span: Span) -> Tensor:
        """The index in `y` of the event, for each series."""
        if self.index is not None:
            return span.first + self.index
        if isinstance(self.at, str):
            raise ValueError(
                f"{self.name} is at {self.at}, so y must be a pandas Series with that date in its "
                "index. For an array, give at as an integer index."
            )
        if not -span.length <= self.at < span.length:
            raise ValueError(f"{self.name} is at index {self.at}, but y has {span.length} steps.")
        return np.array(span.length + self.at) if self.at < 0 else span.first + self.at

    def columns(self, x: Tensor, times: np.ndarray, span: Span) -> tuple[Tensor, Tensor]:
        return compute_intervention(self.kind, times - self.locate(span)[..., None])[..., None], x


def compute_intervention(kind: str, elapsed: Tensor) -> Tensor:
    """The regressor of an intervention, this many steps after it begins."""
    shapes = {"step": elapsed >= 0, "pulse": elapsed == 0, "slope": (elapsed + 1) * (elapsed >= 0)}
    return shapes[kind] * 1.0


def anchor_interventions(model: DLM, span: Span, like: Float[Tensor, "*batch"]) -> DLM:
    """Tie each intervention that counts from the end of `y` to the start of its series."""
    components = dict(model.components)
    for name, part in model.components.items():
        if isinstance(part, Intervention) and part.index is None and int(part.at) < 0:
            index = part.locate(span) - span.first
            index = get_namespace(index, like).full(like.shape, index, like.dtype)
            components[name] = part.replace_index(index)
    return model.replace_fields(components=components)
