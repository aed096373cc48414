"""A CRF as a layer over any encoder's scores."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jts import chain
from jts._core.arrays import Tensor, check_key
from jts._core.execution import allow_promotion, is_off_host
from jts._core.parameters import parameter
from jts.chain.engine import as_array, check_label_count
from jts.crf._schemes import Allowed

Scores = Float[Tensor, "*batch time labels"]


class CRF(eqx.Module):
    """A linear-chain conditional random field: `p(y) ∝ exp(chain.path_score(scores, ..., y))`.

    Every method takes `scores` of shape `(..., time, labels)`, and two keywords. `mask`, of shape
    `(..., time)`, is False at positions to skip. `allowed`, shaped like `scores`, is True for the
    labels that each token may have.

    >>> names = ["O", "B-NP", "I-NP"]
    >>> layer = jts.crf.CRF(3, allowed=jts.crf.bio(names), key=jax.random.key(0))
    >>> layer.decode([[0, 1, 9], [0, 0, 5], [5, 0, 0]]).labels.tolist()
    [1, 2, 0]

    Args:
        num_labels: How many labels there are.
        allowed: The legal transitions: from `bio` or `bioes`, an `Allowed`, or a boolean
            matrix `[from, to]`. It is static, so no optimiser can change it.
        boundaries: Whether to learn scores for the first and last label.
        key: Draws small starting weights. `None` starts them at zero.
    """

    transitions: Float[Tensor, "labels labels"] = parameter(rank=2)
    start: Float[Tensor, "labels"] | None = parameter(rank=1)
    end: Float[Tensor, "labels"] | None = parameter(rank=1)
    allowed: tuple[Any, Any, Any] = eqx.field(static=True, repr=False)  # type: ignore[misc]

    def __init__(
        self,
        num_labels: int,
        *,
        allowed: Allowed | ArrayLike | None = None,
        boundaries: bool = True,
        key: PRNGKeyArray | None,
    ) -> None:
        shape = (check_label_count(num_labels, "num_labels") + 2, num_labels)
        weights: Tensor = np.zeros(shape, jnp.result_type(float))
        if key is not None:
            weights = jax.random.uniform(check_key(key), shape, minval=-0.1, maxval=0.1)
        self.transitions = weights[2:]
        self.start, self.end = (weights[0], weights[1]) if boundaries else (None, None)
        rules = allowed if isinstance(allowed, Allowed) else (allowed, None, None)
        shapes = ((num_labels, num_labels), (num_labels,), (num_labels,))
        self.allowed = tuple(map(_as_tuples, rules, shapes))  # type: ignore[assignment]

    def weights(self) -> dict[str, Tensor]:
        """`transitions`, `start` and `end` as `jts.chain` takes them, `-inf` where forbidden."""
        xp: Any = jnp if is_off_host(self) else np
        weights = {"transitions": self.transitions, "start": self.start, "end": self.end}
        for (name, value), rule in zip(weights.items(), self.allowed, strict=True):
            if rule is not None:
                value = np.zeros((), self.transitions.dtype) if value is None else value
                weights[name] = xp.where(np.array(rule), value, -np.inf)
        return weights

    def loglik(
        self,
        scores: Scores,
        labels: Int[Tensor, "*batch time"] | None = None,
        *,
        mask: ArrayLike | None = None,
        allowed: Bool[Tensor, "*batch time labels"] | None = None,
    ) -> Float[Array, "*batch"]:
        """The log-probability of `labels` or, for partial labels, of all paths within `allowed`.

        A path that breaks the layer's constraints has `-inf`.
        """
        if (labels is None) == (allowed is None):
            raise TypeError("loglik takes either labels or, for partial labels, allowed=.")
        target = labels if allowed is None else as_array(allowed, "allowed").astype(bool)
        return chain.log_prob(labels=target, **self._build_arguments(scores, mask, None))

    def decode(self, scores: Scores, *, mask: Any = None, allowed: Any = None) -> chain.Path:
        """The best labels, and their score."""
        return chain.viterbi(**self._build_arguments(scores, mask, allowed))

    def nbest(self, scores: Scores, n: int, *, mask: Any = None, allowed: Any = None) -> chain.Path:
        """The `n` best label sequences, and their scores."""
        return chain.nbest(n=n, **self._build_arguments(scores, mask, allowed))

    def marginals(self, scores: Scores, *, mask: Any = None, allowed: Any = None) -> Scores:
        """The probability of each label at each token."""
        return chain.marginals(**self._build_arguments(scores, mask, allowed))

    def log_partition(self, scores: Scores, *, mask: Any = None, allowed: Any = None) -> Array:
        """log Z: a path's score minus this is its log-probability."""
        return chain.log_partition(**self._build_arguments(scores, mask, allowed))

    def entropy(self, scores: Scores, *, mask: Any = None, allowed: Any = None) -> Array:
        """The entropy of the distribution over label sequences, in nats."""
        return chain.entropy(**self._build_arguments(scores, mask, allowed))

    def sample(
        self,
        scores: Scores,
        *,
        key: PRNGKeyArray,
        paths: int | None = None,
        mask: Any = None,
        allowed: Any = None,
    ) -> Array:
        """Draw one label sequence or, on a new first axis, `paths` of them."""
        return chain.sample(key=key, paths=paths, **self._build_arguments(scores, mask, allowed))

    @allow_promotion()
    def _build_arguments(self, scores: Scores, mask: Any, allowed: Any) -> dict[str, Any]:
        scores, num_labels = as_array(scores, "scores"), self.transitions.shape[-1]
        if scores.ndim < 2 or scores.shape[-1] != num_labels:
            raise ValueError(f"scores must be (..., time, {num_labels}), got {scores.shape}.")
        if allowed is not None:
            allowed = as_array(allowed, "allowed")
            if allowed.shape[-2:] != scores.shape[-2:]:
                raise ValueError(
                    f"allowed must have the shape of scores, {scores.shape}, got {allowed.shape}."
                )
            xp: Any = jnp if is_off_host(scores, allowed) else np
            scores = xp.where(allowed, scores, -np.inf)
        return {"scores": scores, "mask": mask, **self.weights()}


def _as_tuples(rule: Any, shape: tuple[int, ...]) -> tuple[Any, ...] | None:
    if rule is None:
        return None
    rule = np.asarray(rule)
    if rule.shape != shape or not np.isin(rule, (0, 1)).all():
        raise ValueError(
            f"allowed must come from bio or bioes, or hold booleans of shape {shape}, got "
            f"{rule.dtype} of shape {rule.shape}."
        )
    values = rule.astype(bool).tolist()
    return tuple(values if rule.ndim == 1 else map(tuple, values))
