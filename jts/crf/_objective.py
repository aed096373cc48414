"""The negative log-likelihood of a training set, and its gradient."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jts._core.arrays import Tensor
from jts._core.execution import count_cores, map_series
from jts.chain import engine
from jts.crf._labelled_block import differentiate_labelled_block
from jts.crf._layer import CRF

ROW_WIDTH = 128
_LANES = 128
# Adding a whole row of weights costs about as much as adding a quarter of them singly.
_ROW_ADVANTAGE = 4


class Parameters(NamedTuple):
    """A tagger's arrays, apart from its vocabulary, which stays out of compiled code."""

    weights: Tensor
    layer: CRF
    dense: Tensor


class Corpus(NamedTuple):
    """The tokens of a training set, concatenated.

    Attributes:
        lengths: Each sequence's length.
        features: A sparse matrix, tokens by features.
        dense: The tokens' vectors, or None.
        targets: Each token's label, or its possible labels if any sequence is partly labelled.
        importance: The weight of each token's sequence.
        first_weight: The index of each feature's first weight, and then the weight count.
        weight_labels: The label of each weight.
    """

    lengths: Int[np.ndarray, "sequences"]
    features: Any
    dense: Float[np.ndarray, "tokens size"] | None
    targets: Int[np.ndarray, "tokens"] | Bool[np.ndarray, "tokens labels"]
    token_weights: Float[np.ndarray, "tokens"]
    first_weight: Int[np.ndarray, "features+1"]
    weight_labels: Int[np.ndarray, "weights"]

    def get_annotations(self, rows: engine.PackedRows) -> tuple[np.ndarray, ...]:
        """The arguments of `compute_block_loss` that follow the scores."""
        return self.targets[rows.indices], self.token_weights[rows.indices], *rows[1:]


def compute_block_loss(
    layer: CRF,
    scores: Float[Array, "width lanes labels"],
    targets: Array,
    token_weights: Array,
    valid_mask: Bool[Array, "width lanes"],
    is_linked: Array,
) -> Float[Array, ""]:
    """The weighted negative log-likelihood of the sequences in a block of lanes."""
    targets = targets.mT if targets.ndim == 3 else targets
    arrays = (scores.mT, targets, token_weights, valid_mask, is_linked)
    if valid_mask.shape[1] == 1:
        arrays = jax.tree.map(lambda x: x[..., 0], arrays)
    scores, targets, token_weights, valid_mask, is_linked = arrays
    options = {"weight": token_weights, "constrained": any(layer.allowed), **layer.weights()}
    chain = engine.build_chain(scores, valid_mask=valid_mask, is_linked=is_linked, **options)
    log_prob = engine.compute_partial_log_prob if targets.dtype == bool else engine.compute_log_prob
    return -log_prob(chain, targets)


_loss_and_gradient = jax.value_and_grad(compute_block_loss, (0, 1))


def _run_block(
    layer: CRF, scores: np.ndarray, annotations: tuple[np.ndarray, ...], device: Any
) -> Any:
    arguments = {f"block[{i}]": (x, None) for i, x in enumerate((layer, scores, *annotations))}
    targets, (width, lane_count, label_count) = annotations[0], scores.shape
    is_wide = label_count > engine.MAX_INLINE_LABELS and lane_count > 1 and width == ROW_WIDTH
    # These settings are thread-local.
    with jax.enable_x64(scores.dtype == np.float64), jax.default_device(device):
        if is_wide and targets.dtype != bool and not any(layer.allowed):
            loss, gradient = map_series(differentiate_labelled_block)(**arguments)
            if not np.isnan(loss):
                return loss, gradient
        return map_series(_loss_and_gradient)(**arguments)


class TableLayout(NamedTuple):
    """Which weights are multiplied as rows of a dense table.

    Most features are rare and have a weight or two, which are added singly. The others make a
    table that is small enough to stay in cache.

    Attributes:
        is_tabled: Whether each feature has a row.
        weights: The indices of those features' weights.
        cells: The flat index in the table of each of those weights.
    """

    is_tabled: Bool[np.ndarray, "features"]
    weights: Int[np.ndarray, "tabled"]
    cells: Int[np.ndarray, "tabled"]


def build_table_layout(corpus: Corpus, num_labels: int) -> TableLayout:
    counts = np.diff(corpus.first_weight)
    is_tabled = counts * _ROW_ADVANTAGE > num_labels
    weights = engine.concatenate_ranges(corpus.first_weight[:-1][is_tabled], counts[is_tabled])
    rows = np.repeat(np.arange(np.count_nonzero(is_tabled)), counts[is_tabled])
    return TableLayout(is_tabled, weights, rows * num_labels + corpus.weight_labels[weights])


def build_sparse_maps(
    corpus: Corpus, tokens: np.ndarray, is_tabled: np.ndarray, num_labels: int
) -> tuple[Any, Any]:
    """The matrices from the table to the scores of `tokens`, and from weights to flat scores."""
    from scipy import sparse  # Slow to import, so not at the top.

    features, others = corpus.features[tokens], np.flatnonzero(~is_tabled)
    entries = features[:, others].tocoo()
    counts = np.diff(corpus.first_weight)[others[entries.col]]
    weights = engine.concatenate_ranges(corpus.first_weight[others[entries.col]], counts)
    cells = np.repeat(entries.row, counts).astype(int) * num_labels
    cells += corpus.weight_labels[weights]
    shape = (len(tokens) * num_labels, len(corpus.weight_labels))
    indices = tuple(x.astype(np.int32 if max(shape) < 2**31 else int) for x in (cells, weights))
    singles = sparse.coo_array((np.repeat(entries.data, counts), indices), shape)
    return features[:, np.flatnonzero(is_tabled)], singles


class Objective:
    """The loss over a whole corpus on a CPU, with the chains in XLA and the products in SciPy.

    SciPy's sparse products need no padding and no compilation, and for the gradient they are
    three times as fast as XLA's scatter.
    """

    def __init__(self, corpus: Corpus, like: Parameters, pool: Executor, device: Any) -> None:
        num_labels, dtype = len(like.layer.transitions), like.weights.dtype
        buckets = [
            [engine.arrange_in_lanes(x, _LANES) for x in rows]
            for rows in engine.pack_sequences(corpus.lengths, ROW_WIDTH)
        ]
        blocks = [
            engine.PackedRows(*block) for bucket in buckets for block in zip(*bucket, strict=True)
        ]
        zeros = np.zeros((*blocks[-1].valid_mask.shape, num_labels), dtype)
        annotations, self.device = corpus.get_annotations(blocks[-1]), device
        compiling = pool.submit(_run_block, like.layer, zeros, annotations, device)

        tabled, self.tabled, self.cells = build_table_layout(corpus, num_labels)
        self.table = np.zeros((np.count_nonzero(tabled), num_labels), dtype)

        count = min(count_cores(), len(blocks))
        self.shards = [_Shard(corpus, tabled, num_labels, blocks[i::count]) for i in range(count)]
        self.map: Callable[..., Any] = pool.map if count > 1 else map
        compiling.result()

    def __call__(self, params: Parameters) -> tuple[float, Parameters]:
        self.table.reshape(-1)[self.cells] = params.weights[self.tabled]
        parts = self.map(lambda shard: shard.evaluate(params, self.table, self.device), self.shards)
        loss, table_gradient, gradient = _sum_trees(*parts)
        gradient.weights[self.tabled] = table_gradient.reshape(-1)[self.cells]
        return loss, gradient


def _sum_trees(*trees: Any) -> Any:
    return jax.tree.map(lambda *leaves: functools.reduce(np.add, leaves), *trees)


class _Shard:
    """One thread's blocks, and the linear map from the weights to their scores."""

    def __init__(
        self, corpus: Corpus, tabled: np.ndarray, num_labels: int, blocks: list[engine.PackedRows]
    ) -> None:
        self.annotations = list(map(corpus.get_annotations, blocks))
        tokens = np.concatenate([block.indices.ravel() for block in blocks])
        self.dense = None if corpus.dense is None else corpus.dense[tokens]
        self.rows, self.singles = build_sparse_maps(corpus, tokens, tabled, num_labels)
        self.transposed = self.rows.T, self.singles.T

    def evaluate(
        self, params: Parameters, table: np.ndarray, device: Any
    ) -> tuple[Any, np.ndarray, Parameters]:
        """The loss, and its gradient in the table and in everything else."""
        scores = self.rows @ table
        scores += np.reshape(self.singles @ params.weights, scores.shape)
        if self.dense is not None:
            scores += self.dense @ params.dense
        # Block by block, the gradient overwrites the scores.
        score_gradient, first, parts = scores, 0, []
        for annotations in self.annotations:
            valid_mask = annotations[-1]
            block = score_gradient[first : first + valid_mask.size].reshape(*valid_mask.shape, -1)
            loss, (layer_gradient, block[...]) = _run_block(
                params.layer, block, annotations, device
            )
            parts.append((np.float64(loss), layer_gradient))
            first += valid_mask.size
        (loss, layer_gradient), (rows, singles) = _sum_trees(*parts), self.transposed
        weight_gradient = np.reshape(singles @ score_gradient.reshape(-1), -1)
        dense_gradient = None if self.dense is None else self.dense.T @ score_gradient
        gradient = Parameters(weight_gradient, layer_gradient, dense_gradient)
        return loss, rows @ score_gradient, gradient
