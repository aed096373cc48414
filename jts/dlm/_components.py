"""The components of a dynamic linear model.

Each variance is that of one step's noise. Values that are given here serve `loglik`, `forecast`
and `decompose` as they are. `fit` estimates them, unless its `fixed=` holds them.

`initial_variance` and `initial_mean` give the first states independent normal priors, in place of
the diffuse start. They are constants: no fit or sampler changes them.
"""

import math
from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, as_float, check_integer, get_namespace, is_traced
from jts._core.constraints import Constraint, interval, positive, stationary
from jts._core.parameters import parameter
from jts._core.polynomials import step_down
from jts.dlm._harmonics import build_polynomial, count_states, exclude_frequencies, list_frequencies
from jts.dlm._model import Block, Component, as_vector, check_range, prior_field

_ABOVE_TWO = Constraint(
    lambda free: (2 + get_namespace(free).exp(free), free),
    lambda value: get_namespace(value).log(value - 2),
)


def _build_unit_vector(size: int) -> np.ndarray:
    return np.eye(1, size)[0]


def _build_rotation(angle: Tensor) -> Tensor:
    xp = get_namespace(angle)
    return xp.cos(angle) * np.eye(2) + xp.sin(angle) * np.array([[0.0, 1], [-1, 0]])


class Noise(Component):
    """Independent noise on each observation."""

    variance: Float[Tensor, "*batch"] = parameter(positive, default=1.0)
    name: str = eqx.field(static=True, default="noise", kw_only=True)

    @property
    def size(self) -> int:
        return 0

    def annihilator(self) -> np.ndarray:
        return np.ones(1)


class Level(Component):
    """A random walk: `level[t+1] = level[t] + noise`.

    Attributes:
        initial_variance: That of a normal prior on the first level. `None` leaves it diffuse.
        initial_mean: The mean of that prior, 0 by default.
    """

    variance: Float[Tensor, "*batch"] = parameter(positive, default=1.0)
    name: str = eqx.field(static=True, default="level", kw_only=True)
    initial_mean: Float[Tensor, "*batch"] = prior_field()
    initial_variance: Float[Tensor, "*batch"] = prior_field()
    absorbs_shift: ClassVar[bool] = True

    @property
    def size(self) -> int:
        return 1

    def block(self) -> Block:
        return Block(np.eye(1), self.variance[None])

    def annihilator(self) -> np.ndarray:
        return np.array([1.0, -1])


class Trend(Component):
    """A level and its slope: `level[t+1] = level[t] + slope[t] + noise`, and a drifting slope.

    Args:
        level_variance: Hold it at 0 for a smooth trend, such as Hodrick and Prescott's.
        slope_variance: Hold it at 0 for a constant drift.
        degree: 1 for a locally linear trend. Each further degree gives the last state a slope.
        higher_variances: The variances of those further states.
        damping: A number between 0 and 1 that multiplies the last state at each step, so that
            forecasts level off. `None` leaves it undamped.
        initial_variance: That of a normal prior on the first states, as one number or one for
            each. `None` leaves them diffuse.
        initial_mean: The prior's mean for each state, such as `[level, slope]`. 0 by default.
    """

    level_variance: Float[Tensor, "*batch"] = parameter(positive)
    slope_variance: Float[Tensor, "*batch"] = parameter(positive)
    higher_variances: Float[Tensor, "*batch degree-1"] = parameter(positive, rank=1)
    damping: Float[Tensor, "*batch"] = parameter(interval(0, 1))
    name: str = eqx.field(static=True)
    initial_mean: Float[Tensor, "*batch states"] = prior_field(rank=1)
    initial_variance: Float[Tensor, "*batch states"] = prior_field(rank=1)
    absorbs_shift: ClassVar[bool] = True

    def __init__(
        self,
        level_variance: Any = 1.0,
        slope_variance: Any = 1.0,
        *,
        degree: int = 1,
        higher_variances: Any = 1.0,
        damping: Any = None,
        name: str = "trend",
        initial_mean: Any = None,
        initial_variance: Any = None,
    ) -> None:
        self.level_variance, self.slope_variance = level_variance, slope_variance
        self.higher_variances = as_vector(
            higher_variances, "higher_variances", check_integer(degree, "degree", 1) - 1
        )
        self.damping, self.name = _check_damping(damping), name
        if initial_mean is not None and not as_float(initial_mean, "initial_mean").ndim:
            raise ValueError("initial_mean needs a value for each state, such as [level, slope].")
        self.initial_mean = as_vector(initial_mean, "initial_mean", degree + 1)
        self.initial_variance = as_vector(initial_variance, "initial_variance", degree + 1)

    @property
    def size(self) -> int:
        return 2 if self.higher_variances is None else 2 + self.higher_variances.shape[-1]

    def block(self) -> Block:
        transition = np.eye(self.size) + np.eye(self.size, k=1)
        if self.damping is not None:
            transition = transition + (self.damping - 1) * np.diag(
                _build_unit_vector(self.size)[::-1]
            )
        higher = [] if self.higher_variances is None else [self.higher_variances]
        variances = get_namespace(self).hstack([self.level_variance, self.slope_variance, *higher])
        return Block(transition, variances)

    def annihilator(self) -> np.ndarray | None:
        return np.poly(np.ones(self.size)) if self.damping is None else None


class Seasonal(Component):
    """A pattern that repeats every `period` steps, sums to about zero, and may change slowly.

    In the dummy form, `period` successive values sum to noise. The trigonometric form is a sum of
    waves, each of whose two states has the same variance. Its period may be fractional, and a few
    harmonics make a long season smooth and cheap. A harmonic that two seasons share belongs to
    the shorter one.

    Args:
        period: The steps in a season.
        variance: Hold it at 0 for a fixed pattern.
        trigonometric: Use that form, with all its harmonics.
        harmonics: Use that form, with this many.
        initial_variance: That of a normal prior, with mean 0, on each first state. `None` leaves
            them diffuse.
    """

    period: float = eqx.field(static=True)
    harmonics: int | None = eqx.field(static=True)
    variance: Float[Tensor, "*batch"] = parameter(positive)
    name: str = eqx.field(static=True)
    initial_variance: Float[Tensor, "*batch"] = prior_field()

    def __init__(
        self,
        period: float,
        variance: Any = 1.0,
        *,
        trigonometric: bool = False,
        harmonics: int | None = None,
        name: str = "seasonal",
        initial_variance: Any = None,
    ) -> None:
        if not isinstance(period, int | float | np.number) or not 2 <= period < math.inf:
            raise ValueError(f"period must be a Python number, at least 2, got {period!r}.")
        max_harmonics = int(period // 2)
        if harmonics is not None and check_integer(harmonics, "harmonics", 1) > max_harmonics:
            raise ValueError(f"harmonics must be at most {max_harmonics} at period {period}.")
        if period % 1 and harmonics is None and not trigonometric:
            raise ValueError(f"period {period} is fractional: give harmonics=, such as 3.")
        self.harmonics = int(harmonics) if harmonics else max_harmonics if trigonometric else None
        self.variance, self.period, self.name = variance, float(period), name
        self.initial_variance = initial_variance

    @property
    def frequencies(self) -> np.ndarray:
        """The cycles per step of each harmonic."""
        return list_frequencies(self.period, self.harmonics)

    def exclude(self, frequencies: np.ndarray) -> "Seasonal":
        kept = exclude_frequencies(self.frequencies, frequencies)
        if not kept.size:
            raise ValueError(f"model has two seasons of period {self.period:g}. Remove one.")
        return self if len(kept) == len(self.frequencies) else _PartialSeasonal(self, kept)

    @property
    def size(self) -> int:
        return count_states(self.frequencies)

    @property
    def loadings(self) -> np.ndarray:
        return super().loadings if self.harmonics is None else np.resize([1.0, 0], self.size)

    def block(self) -> Block:
        size = self.size
        if self.harmonics is None:
            transition = (
                np.eye(size, k=-1) - _build_unit_vector(size)[:, None] * self.annihilator()[1:]
            )
            return Block(transition, self.variance * _build_unit_vector(size), companion=True)
        rotations = np.array([*map(_build_rotation, 2 * np.pi * self.frequencies)])
        waves = np.eye(len(rotations))[:, None, :, None] * rotations[:, :, None]
        transition = waves.reshape(2 * len(rotations), -1)[:size, :size]
        return Block(transition, self.variance * np.ones(size))

    def annihilator(self) -> np.ndarray:
        if self.size == self.period - 1:
            return np.ones(self.size + 1)
        return build_polynomial(self.frequencies)


class _PartialSeasonal(Seasonal):
    """A season as `DLM.terms` gives it, without the harmonics of the shorter seasons."""

    kept: tuple[float, ...] = eqx.field(static=True, kw_only=True)

    def __init__(self, season: Seasonal, kept: np.ndarray) -> None:
        self.period, self.harmonics, self.name = season.period, season.harmonics, season.name
        self.variance, self.kept = season.variance, tuple(kept.tolist())
        self.initial_variance = season.initial_variance

    @property
    def frequencies(self) -> np.ndarray:
        return np.array(self.kept)


class Cycle(Component):
    """A wave whose size and phase wander, such as a business cycle. `fit` estimates its period.

    Args:
        period: The steps in one cycle, above 2.
        variance: That of each of its two states.
        damping: Between 0 and 1, for a stationary cycle. `None` leaves it undamped and diffuse.
        initial_variance: That of a normal prior, with mean 0, on each first state.
    """

    period: Float[Tensor, "*batch"] = parameter(_ABOVE_TWO)
    variance: Float[Tensor, "*batch"] = parameter(positive)
    damping: Float[Tensor, "*batch"] = parameter(interval(0, 1))
    name: str = eqx.field(static=True)
    initial_variance: Float[Tensor, "*batch"] = prior_field()

    def __init__(
        self,
        period: Any = 20.0,
        variance: Any = 1.0,
        *,
        damping: Any = 0.9,
        name: str = "cycle",
        initial_variance: Any = None,
    ) -> None:
        check_range(as_float(period, "period"), "period", 2, np.inf)
        self.period, self.variance, self.name = period, variance, name
        self.damping, self.initial_variance = _check_damping(damping), initial_variance

    @property
    def size(self) -> int:
        return 2

    @property
    def start(self) -> str:
        return super().start if self.damping is None or self.has_prior else "stationary"

    def block(self) -> Block:
        transition = _build_rotation(2 * np.pi / self.period) * (
            1 if self.damping is None else self.damping
        )
        return Block(transition, self.variance * np.ones(2))


class AR(Component):
    """A stationary autoregression with mean zero.

    Args:
        order: The number of lags.
        variance: That of its innovations.
        coefficients: One for each lag. By default the first is 0.5 and the others are 0.
    """

    coefficients: Float[Tensor, "*batch order"] = parameter(stationary, rank=1)
    variance: Float[Tensor, "*batch"] = parameter(positive)
    name: str = eqx.field(static=True)

    def __init__(
        self, order: int = 1, variance: Any = 1.0, *, coefficients: Any = None, name: str = "ar"
    ) -> None:
        default = _build_unit_vector(check_integer(order, "order", 1)) / 2
        lags = as_vector(default if coefficients is None else coefficients, "coefficients", order)
        with np.errstate(all="ignore"):
            if not is_traced(lags) and np.any(np.abs(step_down(np.asarray(lags))) >= 1):
                raise ValueError(f"coefficients must be those of a stationary AR, got {lags}.")
        self.coefficients, self.variance, self.name = lags, variance, name

    @property
    def size(self) -> int:
        return self.coefficients.shape[-1]

    @property
    def start(self) -> str:
        return "stationary"

    def block(self) -> Block:
        first = _build_unit_vector(self.size)
        transition = self.coefficients * first[:, None] + np.eye(self.size, k=-1)
        return Block(transition, self.variance * first, companion=True)


def _check_damping(value: Any) -> Tensor:
    if isinstance(value, bool):
        raise TypeError("damping must be a number such as 0.9, or None for no damping.")
    if value is not None:
        check_range(as_float(value, "damping"), "damping (None for no damping)", 0, 1)
    return value
