"""The model, and its data as chains."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from jts._core.arrays import Tensor, as_float, get_namespace, is_traced
from jts._core.constraints import simplex
from jts._core.dataframes import align_columns
from jts._core.execution import is_off_host
from jts._core.parameters import get_declared_ranks, parameter
from jts._core.results import LikelihoodBasis, get_model
from jts._core.series import as_table
from jts.chain.engine import Chain, build_chain
from jts.hmm._discrete import Categorical, Poisson
from jts.hmm._emissions import Emission, Independent, check_probabilities, flatten_lanes, safe_log


class HMM(eqx.Module):
    """A hidden Markov model. A zero probability forbids a start or transition, and fits keep it.

    >>> from jts import hmm
    >>> model = hmm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hmm.Gaussian([0, 5], 1.0))
    >>> hmm.decode(model, [0.1, -0.4, np.nan, 0.3, 5.2, 4.6]).labels.tolist()
    [0, 0, 0, 0, 1, 1]

    Attributes:
        initial: The probability of each state at the first step.
        transition: The probability of each transition, `[from, to]`.
        emission: `Categorical`, `Gaussian`, `FullGaussian`, `Poisson`, a `Mixture` or your own
            `Emission`.
    """

    initial: Float[Tensor, "states"] = parameter(simplex, rank=1)
    transition: Float[Tensor, "states states"] = parameter(simplex, rank=2)
    emission: Emission  # type: ignore[misc]

    def __check_init__(self) -> None:
        check_probabilities(self.initial, "initial", 1)
        if self.transition.shape[-2:] != (square := (self.num_states, self.num_states)):
            raise ValueError(f"transition must have shape {square}, got {self.transition.shape}.")
        check_probabilities(self.transition, "transition", 2)
        if not isinstance(self.emission, Emission):
            raise TypeError(f"emission must be a jts.hmm.Emission, got {self.emission!r}.")

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    def describe_likelihood(self) -> LikelihoodBasis:
        """Whether it is a probability or a density, for `jts.compare_fits`."""
        emission = getattr(self.emission, "components", self.emission)
        return LikelihoodBasis(is_discrete=isinstance(emission, Categorical | Poisson))


def as_hmm(model: Any) -> HMM:
    model = get_model(model)
    if not isinstance(model, HMM):
        raise TypeError(
            f"model must be a jts.hmm.HMM, and comes first. Got {type(model).__name__}."
        )
    return model


def get_ranks(model: Any) -> list[int | None]:
    """Each leaf's rank for one series. A leaf that declares none has no batch axes."""
    pairs = zip(get_declared_ranks(model), jax.tree.leaves(model), strict=True)
    return [np.ndim(leaf) if rank is None else rank for rank, leaf in pairs]


class Steps(NamedTuple):
    """Rows of observations. Where unobserved, `y` repeats an observed value, to stay finite."""

    y: Float[Tensor, "*rows time k"]
    is_observed: Bool[Tensor, "*rows time"]
    valid_mask: Bool[Tensor, "*rows time"]
    is_linked: Bool[Tensor, "*rows time"]

    @classmethod
    def build(cls, y: Tensor, valid_mask: Tensor, pooled_axes: int = 0) -> "Steps":
        xp = get_namespace(y, valid_mask)
        is_observed = valid_mask & ~xp.isnan(y).all(-1)
        shape = is_observed.shape
        y, valid_mask = xp.broadcast_to(y, shape + y.shape[-1:]), xp.broadcast_to(valid_mask, shape)
        pooled_shape = (*shape[: -1 - pooled_axes], np.prod(shape[-1 - pooled_axes :]))
        first = is_observed.reshape(pooled_shape).argmax(-1)[..., None, None]
        fill = xp.take_along_axis(y.reshape(*pooled_shape, y.shape[-1]), first, -2)
        fill = xp.where(is_observed.reshape(pooled_shape).any(-1)[..., None, None], fill, 0)
        fill = fill.reshape(*pooled_shape[:-1], *[1] * (pooled_axes + 1), y.shape[-1])
        is_linked = valid_mask & (np.arange(shape[-1]) > 0)
        return cls(xp.where(is_observed[..., None], y, fill), is_observed, valid_mask, is_linked)


def get_step_ranks(pooled_axes: int = 0) -> list[int | None]:
    return [rank + pooled_axes for rank in (2, 1, 1, 1)]


def has_forbidden_transition(model: Any) -> bool:
    """Whether the recursions should track reachable states. Traced probabilities may be zero."""
    return is_off_host(model.transition) or not np.all(np.asarray(model.transition) > 0)


def build_hmm_chain(model: HMM, steps: Steps, constrained: bool = True) -> Chain:
    """An HMM is a chain whose scores are log-probabilities. `steps` may have lanes after time."""
    y = jnp.moveaxis(steps.y, -1, 1)
    supports_lanes = isinstance(model.emission, Independent)
    observations = y if supports_lanes else flatten_lanes(y)
    scores = model.emission.log_prob(observations)
    if scores.shape != (len(observations), model.num_states, *observations.shape[2:]):
        raise ValueError(
            f"The model has {model.num_states} states, so its emission's log_prob must have shape "
            f"(time, {model.num_states}), got {scores.shape}."
        )
    if not supports_lanes:
        scores = jnp.moveaxis(scores.reshape(*steps.valid_mask.shape, -1), -1, 1)
    scores = jnp.where(jnp.isinf(y).any(1, keepdims=True), jnp.nan, scores)
    scores = jnp.where(steps.is_observed[:, None], scores, 0).astype(y.dtype)
    transitions, start = safe_log(model.transition), safe_log(model.initial)
    return build_chain(
        scores, transitions, steps.valid_mask, steps.is_linked, start=start, constrained=constrained
    )


def read_observations(y: Any, size: int | None, mask: Any) -> tuple[Tensor, np.ndarray | None]:
    """One array `(..., time, k)`. For a list of sequences, their concatenation and lengths."""
    if not is_sequences(y, size):
        return as_table(_as_numbers(y), "y", size), None
    if mask is not None:
        raise ValueError("mask marks the padding in an array. A list of sequences needs none.")
    parts = [_as_numbers(part) for part in align_columns(y, None, "each sequence in y")]
    lengths = np.array([len(part) for part in parts])
    parts = [as_table(part, "y", size) for part in parts if len(part)]
    if len(shapes := {part.shape[1:] for part in parts}) > 1 or any(len(s) > 1 for s in shapes):
        raise ValueError(
            f"Each sequence in y must be (time, k) with the same k, got k of {shapes}."
        )
    xp: Any = jnp if is_off_host(parts) else np
    return xp.concatenate(parts) if parts else np.full((1, size or 1), np.nan), lengths


def _as_numbers(y: Any) -> Tensor:
    if isinstance(y, list | tuple) and y and not np.isscalar(y[0]) and is_traced(y):
        return jnp.asarray(y, float)
    return as_float(y, "y")


def is_sequences(y: Any, size: int | None) -> bool:
    """A list is one series only if it holds numbers, or rows that have the emission's size."""
    if not isinstance(y, list | tuple) or not y or not all(map(_has_length, y)):
        return False
    if any(map(_is_table, y)):
        return True
    if len(lengths := set(map(len, y))) > 1:
        return True
    if size is not None:
        return lengths != {size}
    if isinstance(y[0], Sequence) and len(y[0]) > 1:
        raise ValueError(
            f"y could be {len(y)} sequences, or {len(y)} steps of {len(y[0])} components. Pass "
            "list(np.array(y)) for sequences, or np.array(y) for one series."
        )
    return not isinstance(y[0], Sequence)


def _has_length(item: Any) -> bool:
    # Polars and PyArrow columns have no ndim.
    is_array = hasattr(item, "__array__") and getattr(item, "ndim", 1) > 0
    return is_array or isinstance(item, list | tuple | range)


def _is_table(sequence: Any) -> bool:
    if hasattr(sequence, "shape"):
        return len(sequence.shape) > 1
    return len(sequence) > 0 and _has_length(sequence[0])
