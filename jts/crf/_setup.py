"""Deciding which weights a tagger has, and where they start."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Int

from jts.chain.engine import check_label_count
from jts.crf._layer import CRF
from jts.crf._objective import Corpus, Parameters
from jts.crf._predict import find_infeasible, reject_infeasible
from jts.crf._schemes import Allowed, bio, bioes
from jts.crf._tagger import Tagger, get_pairs
from jts.crf._tokens import Choices, Label, build_vocabulary, read_dense, read_features


def build_problem(
    features: Any,
    labels: Any,
    dense: Any,
    weights: np.ndarray | None,
    *,
    earlier: Tagger | None,
    scheme: str | None,
    all_pairs: bool,
    boundaries: bool,
    min_count: int,
    dtype: np.dtype,
) -> tuple[Corpus, Parameters, Bool[np.ndarray, "labels labels"], tuple[tuple, ...]]:
    """The corpus, initial weights, unobserved transitions, and a `Tagger`'s static fields."""
    from scipy import sparse  # Slow to import, so not at the top.

    tokens = read_features(features)
    lengths, choices = tokens.lengths, Choices(labels, "labels", tokens.lengths)
    names = () if earlier is None else earlier.labels
    names += tuple(label for label in choices.get_labels() if label not in names)
    weights = np.ones(len(lengths)) if weights is None else weights
    if len(weights) != len(lengths):
        raise ValueError(f"weights has {len(weights)} items, for {len(lengths)} sequences.")
    token_weights, is_labelled = np.repeat(weights, lengths).astype(dtype), choices.find_labelled()
    if not (is_labelled & (token_weights > 0)).any():
        raise ValueError("labels must give at least one token a label, with a weight above 0.")
    check_label_count(len(names), "The number of distinct labels")
    label_mask = choices.to_matrix(names)
    layer = _initialize_layer(names, scheme, boundaries, earlier, dtype)
    if any(layer.allowed):
        remedy = " Correct its labels, or fit without scheme=."
        reject_infeasible(find_infeasible(layer, label_mask, lengths), lengths, remedy)

    vocabulary, columns = build_vocabulary(tokens, () if earlier is None else earlier.features)
    matrix = tokens.to_matrix(columns, len(vocabulary), dtype)
    vectors = None if dense is None else read_dense(dense, lengths, dtype)
    if not (has_weight := token_weights > 0).all():
        matrix, label_mask = matrix[has_weight], label_mask[has_weight]
        is_labelled, token_weights = is_labelled[has_weight], token_weights[has_weight]
        lengths, vectors = lengths[weights > 0], None if vectors is None else vectors[has_weight]

    labelled = sparse.csr_array(label_mask & is_labelled[:, None])
    observed = (labelled.T.tocsr() @ matrix.astype(bool)).T.tocsr().sorted_indices().tocoo()
    rows = observed.row.astype(np.int64)
    pairs = rows * len(names) + observed.col
    if all_pairs:
        pairs = np.add.outer(np.unique(rows) * len(names), range(len(names))).ravel()
    if min_count > 1:
        is_frequent = np.bincount(matrix.indices, minlength=matrix.shape[1]) >= min_count
        pairs = pairs[is_frequent[pairs // len(names)]]
    pairs, start = _initialize_weights(pairs, len(names), earlier, dtype)

    used, sizes = np.unique(pairs // len(names), return_counts=True)
    if len(used) < matrix.shape[1]:
        matrix, vocabulary = matrix[:, used], tuple(map(vocabulary.__getitem__, used.tolist()))
        pairs = np.repeat(np.arange(len(used)), sizes) * len(names) + pairs % len(names)
    is_complete = label_mask.sum() == len(label_mask)
    targets = label_mask.argmax(1).astype(np.int32) if is_complete else label_mask
    layout = (np.append(0, sizes.cumsum()), (pairs % len(names)).astype(np.int32))
    corpus = Corpus(lengths[lengths > 0], matrix, vectors, targets, token_weights, *layout)
    params = Parameters(start, layer, _initialize_dense(vectors, len(names), earlier))
    is_unobserved = ~_find_transitions(label_mask, corpus.lengths) & (layer.transitions == 0)
    return corpus, params, is_unobserved, (names, vocabulary, tuple(pairs.tolist()))


def _find_transitions(label_mask: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    leaving = label_mask.astype(np.float32)
    leaving[lengths.cumsum() - 1] = 0
    return leaving[:-1].T @ label_mask[1:].astype(np.float32) > 0


def _initialize_layer(
    names: tuple[Label, ...],
    scheme: str | None,
    boundaries: bool,
    earlier: Tagger | None,
    dtype: Any,
) -> CRF:
    allowed = None if scheme is None else {"bio": bio, "bioes": bioes}[scheme](names)  # type: ignore[arg-type]
    if earlier is None:
        return CRF(len(names), allowed=allowed, boundaries=boundaries, key=None)
    old = earlier.layer
    if allowed is None and any(old.allowed):
        if len(names) > len(earlier.labels):
            raise ValueError("start has constraints and labels adds to its own: pass scheme=.")
        allowed = Allowed(*old.allowed)
    layer = CRF(
        len(names), allowed=allowed, boundaries=boundaries or old.start is not None, key=None
    )
    leaves = [np.pad(x, (0, len(names) - len(x))).astype(dtype) for x in jax.tree.leaves(old)]
    return eqx.tree_at(lambda new: jax.tree.leaves(new)[: len(leaves)], layer, leaves)


def _initialize_weights(
    pairs: Int[np.ndarray, "pairs"], num_labels: int, earlier: Tagger | None, dtype: Any
) -> tuple[np.ndarray, np.ndarray]:
    if earlier is None:
        return pairs, np.zeros(len(pairs), dtype)
    features, labels = get_pairs(earlier)
    previous_pairs = features * num_labels + labels
    pairs = np.union1d(pairs, previous_pairs)
    weights = np.zeros(len(pairs), dtype)
    weights[np.searchsorted(pairs, previous_pairs)] = earlier.weights
    return pairs, weights


def _initialize_dense(vectors: np.ndarray | None, num_labels: int, earlier: Tagger | None) -> Any:
    old = None if earlier is None else earlier.dense
    if old is not None and (vectors is None or vectors.shape[1] != len(old)):
        raise ValueError(f"start was fitted with dense= of size {len(old)}, so it needs that.")
    if vectors is None:
        return None
    start = np.zeros((vectors.shape[1], num_labels), vectors.dtype)
    if old is not None:
        start[:, : old.shape[1]] = old
    return start
