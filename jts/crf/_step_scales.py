"""A diagonal preconditioner for training, from the counts of features and labels."""

from typing import Any

import equinox as eqx
import jax
import numpy as np

from jts._core.arrays import Tensor
from jts.crf._objective import Corpus, Parameters


def compute_step_scales(corpus: Corpus, like: Parameters, l2: float) -> Parameters:
    """Units for the weights in which the loss curves about equally, whatever the features' units.

    At the optimum, a weight's curvature grows with how often its feature occurs with its label.
    But frequent features are correlated, so only half of that growth is undone.
    """

    def compute_scale(count: Tensor, mean_square: Tensor) -> Tensor:
        count = np.maximum(count, 1)
        curvature = 2 * l2 + count * mean_square * mean_weight / 10
        return (2 + count / 10) ** 0.25 / np.sqrt(np.where(curvature > 0, curvature, 1))

    label_count, mean_weight = len(like.layer.transitions), corpus.token_weights.mean(dtype=float)
    relative = corpus.token_weights / mean_weight
    shares = _build_label_shares(corpus.targets, label_count)
    weighted_shares = (shares * relative[:, None]).tocsr()

    occurrences = corpus.features.astype(bool)
    totals = relative @ occurrences
    mean_squares = relative @ corpus.features.astype(float).power(2) / (totals + (totals == 0))
    features = np.repeat(np.arange(len(totals)), np.diff(corpus.first_weight))
    pair_counts = (weighted_shares.T.tocsr() @ occurrences).T.tocsr()
    named = compute_scale(pair_counts[features, corpus.weight_labels], mean_squares[features])

    boundary = compute_scale(len(relative) / label_count, 1)
    layer = jax.tree.map(lambda leaf: np.full_like(leaf, boundary), like.layer)
    transitions = compute_scale((shares[:-1].T @ weighted_shares[1:]).toarray(), 1)
    layer = eqx.tree_at(lambda x: x.transitions, layer, transitions)

    dense = None
    if corpus.dense is not None:
        mean_squares = np.einsum("t,td,td->d", relative, corpus.dense, corpus.dense) / len(relative)
        dense = compute_scale(len(relative), mean_squares)[:, None] + np.zeros(label_count)
    return Parameters(named.astype(like.weights.dtype), layer, dense)


def _build_label_shares(targets: np.ndarray, label_count: int) -> Any:
    """A sparse matrix, tokens by labels, that divides each token among its possible labels."""
    from scipy import sparse  # Slow to import, so not at the top.

    if targets.ndim == 2:
        return (sparse.csr_array(targets) * (1 / targets.sum(1, keepdims=True))).tocsr()
    entries = np.ones(len(targets)), targets, np.arange(len(targets) + 1)
    return sparse.csr_array(entries, (len(targets), label_count))
