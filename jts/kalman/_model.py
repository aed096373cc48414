"""The linear Gaussian state-space model."""

import operator
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from jts._core.arrays import Tensor, check_choice, is_traced
from jts._core.constraints import covariance
from jts._core.parameters import parameter

# The axes of each field for one series and one step.
FIELD_AXES = {
    "transition": ("states", "states"),
    "transition_cov": ("states", "states"),
    "observation": ("observed", "states"),
    "observation_cov": ("observed", "observed"),
    "transition_offset": ("states",),
    "observation_offset": ("observed",),
    "transition_input": ("states", "inputs"),
    "observation_input": ("observed", "inputs"),
    "initial_mean": ("states",),
    "initial_cov": ("states", "states"),
}
TIME_VARYING_FIELDS = tuple(FIELD_AXES)[:6]
_REQUIRED_FIELDS = tuple(FIELD_AXES)[:4]


def _parse_start(start: str | Sequence[str] | None) -> tuple[str, ...] | None:
    if start is None:
        return None
    kinds = start if isinstance(start, list | tuple) else [start]
    return tuple(check_choice(kind, "start", ("known", "stationary", "diffuse")) for kind in kinds)


class StateSpace(eqx.Module):
    """A linear Gaussian model of observations `y`, with hidden states and optional inputs `x`.

        y[t]       = observation state[t] + observation_offset + observation_input x[t] + noise
        state[t+1] = transition  state[t] + transition_offset  + transition_input  x[t] + noise

    The two noises are independent, with covariances `observation_cov` and `transition_cov`, which
    may be singular. Axes in front of those shown count a batch of models.

    A matrix or offset that varies with time is given under its name with `_t` added, such as
    `observation_t`, with time in front of its own axes. Entry `t` belongs to `y[t]`, and to the
    move from `t` to `t + 1`. Entries past the end of the data serve forecasts.

    >>> level = jts.kalman.StateSpace(
    ...     transition=[[1.0]], transition_cov=[[0.5]], observation=[[1.0]], observation_cov=[[2.0]]
    ... )
    >>> level.starts
    ('diffuse',)

    Attributes:
        initial_mean: The mean of the first state, before `y[0]` is seen. Zero by default.
        initial_cov: Its covariance. Both are read only for the states whose start is known.
        start: How the states begin, as one word for all or one for each. `"known"` takes
            `initial_mean` and `initial_cov`, and is the default when `initial_cov` is given.
            `"diffuse"`, the default otherwise, is the exact limit of an infinite variance.
            `"stationary"` is the long-run distribution of those states under their own block of
            the first step's matrices and offset.
    """

    transition: Float[Tensor, "*batch n n"] = parameter(rank=2, default=None)
    transition_cov: Float[Tensor, "*batch n n"] = parameter(covariance, rank=2, default=None)
    observation: Float[Tensor, "*batch p n"] = parameter(rank=2, default=None)
    observation_cov: Float[Tensor, "*batch p p"] = parameter(covariance, rank=2, default=None)
    initial_mean: Float[Tensor, "*batch n"] = parameter(rank=1, default=None)
    initial_cov: Float[Tensor, "*batch n n"] = parameter(covariance, rank=2, default=None)
    transition_offset: Float[Tensor, "*batch n"] = parameter(rank=1, default=None)
    observation_offset: Float[Tensor, "*batch p"] = parameter(rank=1, default=None)
    transition_input: Float[Tensor, "*batch n k"] = parameter(rank=2, default=None)
    observation_input: Float[Tensor, "*batch p k"] = parameter(rank=2, default=None)
    transition_t: Float[Tensor, "*batch t n n"] = parameter(rank=3, default=None)
    transition_cov_t: Float[Tensor, "*batch t n n"] = parameter(covariance, rank=3, default=None)
    observation_t: Float[Tensor, "*batch t p n"] = parameter(rank=3, default=None)
    observation_cov_t: Float[Tensor, "*batch t p p"] = parameter(covariance, rank=3, default=None)
    transition_offset_t: Float[Tensor, "*batch t n"] = parameter(rank=2, default=None)
    observation_offset_t: Float[Tensor, "*batch t p"] = parameter(rank=2, default=None)
    start: Any = eqx.field(static=True, converter=_parse_start, default=None)

    def __check_init__(self) -> None:
        for name in TIME_VARYING_FIELDS:
            count = sum(getattr(self, name + end) is not None for end in ("", "_t"))
            if count == 2 or (not count and name in _REQUIRED_FIELDS):
                raise ValueError(f"Give exactly one of {name} and, if it varies, {name}_t.")
        states = self._infer_sizes()["states"]
        if self.start is not None and len(self.start) not in (1, states):
            raise ValueError(f"start must have length 1 or {states}, got {len(self.start)}.")
        if ("known" in self.starts) != (self.initial_cov is not None):
            raise ValueError("Give initial_cov if, and only if, some state's start is 'known'.")
        if self.initial_mean is not None and self.initial_cov is None:
            raise ValueError("initial_mean needs initial_cov: zeros, if the start is certain.")
        for name, value in vars(self).items():
            if "_cov" in name and value is not None and not is_traced(value):
                _check_covariance(np.asarray(value), name)

    def _infer_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for base, axes in FIELD_AXES.items():
            for name, expected in ((base, axes), (base + "_t", ("time", *axes))):
                if (value := getattr(self, name, None)) is None:
                    continue
                shape = np.shape(value)
                pairs = zip(axes, shape[-len(axes) :], strict=False)
                if len(shape) < len(expected) or any(sizes.setdefault(a, n) != n for a, n in pairs):
                    raise ValueError(
                        f"{name} must have shape (..., {', '.join(expected)}), got {shape}."
                        + "".join(f" The model has {n} {axis}." for axis, n in sizes.items())
                    )
        return sizes

    @property
    def num_states(self) -> int:
        """The length of the state."""
        return (self.observation_t if self.observation is None else self.observation).shape[-1]

    @property
    def num_observed(self) -> int:
        """The length of one step's observation."""
        return (self.observation_t if self.observation is None else self.observation).shape[-2]

    @property
    def starts(self) -> tuple[str, ...]:
        """How each state begins."""
        kinds = self.start or ("diffuse" if self.initial_cov is None else "known",)
        return kinds * self.num_states if len(kinds) == 1 else kinds

    @property
    def is_time_invariant(self) -> bool:
        """Whether all four matrices are constant. Offsets and inputs may still vary."""
        return all(getattr(self, name) is not None for name in _REQUIRED_FIELDS)


class GaplessStateSpace(StateSpace):
    """A model whose caller guarantees that no gap in the data needs `mark_gaps`.

    Attributes:
        diffuse_precision: A constant that, where positive, gives a diffuse state a normal prior
            with mean 0. Unlike `start`, it can depend on traced data.
    """

    diffuse_precision: Float[Tensor, "*batch n"] = parameter(rank=1, default=None)


def _get_time_axes(model: StateSpace) -> dict[str, int]:
    """The time axis of each field that varies with time."""
    axes = {name + "_t": -1 - len(FIELD_AXES[name]) for name in TIME_VARYING_FIELDS}
    return {name: axis for name, axis in axes.items() if getattr(model, name) is not None}


def get_varying_lengths(model: StateSpace) -> dict[str, int]:
    """The number of steps in each field that varies with time."""
    return {name: getattr(model, name).shape[axis] for name, axis in _get_time_axes(model).items()}


def resize_model(model: StateSpace, steps: int) -> StateSpace:
    """Truncate each field that varies with time to `steps`, or repeat its last entry."""
    for name, axis in _get_time_axes(model).items():
        value = getattr(model, name)
        indices = np.minimum(np.arange(steps), value.shape[axis] - 1)
        model = eqx.tree_at(operator.attrgetter(name), model, value.take(indices, axis))
    return model


def _check_covariance(matrix: np.ndarray, name: str) -> None:
    # A model that holds NaN, such as a failed fit in a batch, gives NaN and is not refused.
    matrix = np.where(np.isfinite(matrix).all((-2, -1), keepdims=True), matrix, 0)
    std = np.sqrt(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)))
    std = np.maximum(std, 1e-4 * std.max(-1, keepdims=True, initial=0))
    std = np.where(std > 0, std, 1)
    scaled = matrix / std[..., None] / std[..., None, :]
    tolerance = 1e-5 * matrix.shape[-1]  # Room for a matrix that was computed in float32.
    if np.any(np.abs(scaled - scaled.mT) > tolerance) or np.any(
        np.linalg.eigvalsh(scaled) < -tolerance
    ):
        raise ValueError(f"{name} must be symmetric and positive semi-definite.")
