"""A CRF on named features, and the inspection of its weights."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jts._core.arrays import Tensor, check_integer
from jts._core.results import Fit, get_model
from jts.crf._layer import CRF
from jts.crf._tokens import Index, Label, Tokens

# Weights are scattered into a dense table for tagging, up to this many times their memory.
_MAX_DENSE_RATIO = 32


class Tagger(eqx.Module):
    """The model that `jts.crf.fit` returns.

    A token's score for a label is the sum of its features' values times their weights for that
    label, plus its vector times `dense`.

    Attributes:
        weights: One for each of `pairs`.
        layer: The transitions and constraints.
        dense: The weights of the tokens' vectors, if there were any.
        labels: The labels' names.
        features: The features' names.
        pairs: Each weight's `feature * len(labels) + label`, in ascending order.
    """

    weights: Float[Tensor, "pairs"]
    layer: CRF
    dense: Float[Tensor, "size labels"] | None
    labels: tuple[Label, ...] = eqx.field(static=True)
    features: tuple[str, ...] = eqx.field(static=True, repr=False)
    pairs: tuple[int, ...] = eqx.field(static=True, repr=False)


class Weight(NamedTuple):
    """How much a feature, or the label before, adds to the score of a label."""

    source: Label
    label: Label
    value: float


def as_tagger(model: Any, name: str = "model") -> Tagger:
    tagger = get_model(model)
    if not isinstance(tagger, Tagger):
        raise TypeError(f"{name} must come from jts.crf.fit, got {type(model).__name__}.")
    return tagger


class _IdentityKey:
    """A cache key that compares by identity, so that a lookup never reads a large tuple."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: Any) -> bool:
        return self.value is other.value


@functools.lru_cache(maxsize=8)
def _build_index(features: _IdentityKey) -> Index:
    return Index(features.value)


@functools.lru_cache(maxsize=8)
def _build_pair_array(pairs: _IdentityKey) -> Int[np.ndarray, "pairs"]:
    return np.array(pairs.value, np.int64)


@functools.lru_cache(maxsize=8)
def _build_table(weights: _IdentityKey, pairs: _IdentityKey, shape: tuple[int, int]) -> Any:
    from scipy import sparse  # Slow to import, so not at the top.

    values = np.asarray(weights.value)
    table = sparse.csr_array((values, np.divmod(_build_pair_array(pairs), shape[1])), shape)
    return table.toarray() if shape[0] * shape[1] <= _MAX_DENSE_RATIO * len(values) else table


def get_pairs(model: Tagger) -> tuple[Int[np.ndarray, "pairs"], Int[np.ndarray, "pairs"]]:
    """Each weight's feature and label."""
    return np.divmod(_build_pair_array(_IdentityKey(model.pairs)), len(model.labels))


def compute_feature_scores(model: Tagger, tokens: Tokens) -> Float[np.ndarray, "tokens labels"]:
    shape = (len(model.features) + 1, len(model.labels))  # The last row is for unseen features.
    table = _build_table(_IdentityKey(model.weights), _IdentityKey(model.pairs), shape)
    columns = _build_index(_IdentityKey(model.features)).find(tokens)
    scores = tokens.to_matrix(columns, shape[0], table.dtype) @ table
    return scores if isinstance(scores, np.ndarray) else scores.toarray()


def strongest_weights(
    model: Tagger | Fit[Tagger], n: int | None = 20, *, label: Label | None = None
) -> list[Weight]:
    """The `n` weights of named features that are farthest from zero, for one label or for all.

    `n=None` lists every weight that is not zero.
    """
    model = as_tagger(model)
    return _find_strongest(model, model.features, *get_pairs(model), model.weights, n, label)


def strongest_transitions(
    model: Tagger | Fit[Tagger], n: int | None = 20, *, label: Label | None = None
) -> list[Weight]:
    """The same for the weights of transitions from the label `source` to `label`."""
    model = as_tagger(model)
    sources, targets = np.indices(model.layer.transitions.shape).reshape(2, -1)
    return _find_strongest(model, model.labels, sources, targets, model.layer.transitions, n, label)


def _find_strongest(
    model: Tagger,
    names: tuple[Any, ...],
    sources: np.ndarray,
    targets: np.ndarray,
    weights: Tensor,
    n: int | None,
    label: Label | None,
) -> list[Weight]:
    values = np.asarray(weights).ravel()
    if label is not None:
        if label not in model.labels:
            raise ValueError(f"label must be one of {model.labels}, got {label!r}.")
        values = np.where(targets == model.labels.index(label), values, 0)
    order = np.argsort(-np.abs(values), stable=True)[: np.count_nonzero(values)]
    order = order if n is None else order[: check_integer(n, "n")]
    return [Weight(names[sources[i]], model.labels[targets[i]], float(values[i])) for i in order]
