"""The loss over a whole corpus as one JAX function, of data that are copied to the device once."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jts._core.arrays import Tensor
from jts._core.lengths import round_up_finely
from jts.chain.engine import PackedRows, pack_sequences
from jts.crf._objective import (
    ROW_WIDTH,
    Corpus,
    Parameters,
    build_sparse_maps,
    build_table_layout,
    compute_block_loss,
)


class _Entries(NamedTuple):
    """A sparse matrix in coordinate format."""

    rows: Int[Tensor, "entries"]
    columns: Int[Tensor, "entries"]
    values: Float[Tensor, "entries"]


class _Block(NamedTuple):
    """All the rows of one width, as lanes, and the linear maps to their scores."""

    from_table: _Entries
    from_weights: _Entries
    dense: Float[Tensor, "tokens size"] | None
    annotations: tuple[Tensor, ...]


class DeviceCorpus(NamedTuple):
    """`table_weights` is the index of the weight in each cell, and out of range if it has none."""

    table_weights: Int[Tensor, "features labels"]
    blocks: list[_Block]


def _extract_entries(matrix: Any) -> _Entries:
    """Padded with entries that are out of range, so that nearby sizes share a compilation."""
    entries = matrix.tocoo()
    padding = (0, round_up_finely(entries.nnz) - entries.nnz)
    return _Entries(
        np.pad(entries.row, padding, constant_values=matrix.shape[0]),
        np.pad(entries.col, padding, constant_values=matrix.shape[1]),
        np.pad(entries.data, padding),
    )


def copy_corpus(corpus: Corpus, num_labels: int, device: Any) -> DeviceCorpus:
    layout = build_table_layout(corpus, num_labels)
    shape = (np.count_nonzero(layout.is_tabled), num_labels)
    table_weights = np.full(shape, len(corpus.weight_labels), np.int32)
    table_weights.reshape(-1)[layout.cells] = layout.weights

    def build_block(rows: PackedRows) -> _Block:
        rows = PackedRows(*(x.T for x in rows))
        tokens = rows.indices.ravel()
        maps = build_sparse_maps(corpus, tokens, layout.is_tabled, num_labels)
        from_table, from_weights = map(_extract_entries, maps)
        dense = None if corpus.dense is None else corpus.dense[tokens]
        return _Block(from_table, from_weights, dense, corpus.get_annotations(rows))

    blocks = list(map(build_block, pack_sequences(corpus.lengths, ROW_WIDTH)))
    return jax.device_put(DeviceCorpus(table_weights, blocks), device)


def _take_rows(array: Array, indices: Array) -> Array:
    """Zero for an index that is out of range."""
    if not len(array):
        return jnp.zeros(indices.shape + array.shape[1:], array.dtype)
    return jnp.take(array, indices, 0, mode="fill", fill_value=0)


def _multiply_sparse(matrix: _Entries, operand: Array, row_count: int) -> Array:
    values = matrix.values.reshape(matrix.values.shape + (1,) * (operand.ndim - 1))
    return jax.ops.segment_sum(values * _take_rows(operand, matrix.columns), matrix.rows, row_count)


def compute_corpus_loss(params: Parameters, corpus: DeviceCorpus) -> Float[Array, ""]:
    """The summed negative log-likelihood."""
    table = _take_rows(params.weights, corpus.table_weights)

    def evaluate_block(block: _Block) -> Array:
        valid_mask = block.annotations[-1]
        scores = _multiply_sparse(block.from_table, table, valid_mask.size)
        singles = _multiply_sparse(block.from_weights, params.weights, scores.size)
        scores += singles.reshape(scores.shape)
        if block.dense is not None:
            scores += jnp.matmul(block.dense, params.dense, precision="highest")
        scores = scores.reshape(*valid_mask.shape, -1)
        return compute_block_loss(params.layer, scores, *block.annotations)

    return sum(map(evaluate_block, corpus.blocks))  # type: ignore[return-value]
