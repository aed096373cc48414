"""Training on mini-batches. The corpus is on the device, and a batch is a list of its rows."""

from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jts._core.arrays import Tensor
from jts._core.series import round_up_size
from jts.chain.engine import PackedRows, pack_sequences
from jts.crf._objective import ROW_WIDTH, Corpus, Parameters, compute_block_loss
from jts.optimize.engine import Training, train


class _Bucket(NamedTuple):
    """Rows of one width, and their entries in CSR format. An entry is one feature of one token.

    Attributes:
        first_entry: The index of each row's first entry, and then the entry count.
        positions: The position in its row of each entry's token.
        capacity: An upper bound on the entries of a batch.
    """

    first_entry: Int[Tensor, "rows+1"]
    positions: Int[Tensor, "entries"]
    features: Int[Tensor, "entries"]
    values: Float[Tensor, "entries"]
    dense: Float[Tensor, "rows width size"] | None
    annotations: tuple[Tensor, ...]
    capacity: int


def _build_bucket(corpus: Corpus, rows: PackedRows, rows_per_batch: int) -> _Bucket:
    """An empty last row, and an unused last entry, pad the batches."""
    rows = PackedRows(*(np.pad(x, ((0, 1), (0, 0))) for x in rows))
    entries = corpus.features[rows.indices[rows.valid_mask]].tocoo()
    row_indices, positions = (x[entries.row] for x in np.nonzero(rows.valid_mask))
    counts = np.bincount(row_indices, minlength=len(rows.indices))
    return _Bucket(
        np.append(0, counts.cumsum()),
        positions=np.pad(positions.astype(np.int32), (0, 1)),
        features=np.pad(entries.col, (0, 1)),
        values=np.pad(entries.data, (0, 1)),
        dense=None if corpus.dense is None else corpus.dense[rows.indices],
        annotations=corpus.get_annotations(rows),
        capacity=max(int(np.sort(counts)[-rows_per_batch:].sum()), 1),
    )


class _BatchObjective(eqx.Module):
    """An estimate, from one batch, of the objective divided by the number of sequences."""

    buckets: list[_Bucket]
    first_weight: Int[Tensor, "features+1"]
    weight_labels: Int[Tensor, "weights"]
    max_feature_weights: int
    factors: Float[Tensor, "2"]

    def __call__(self, params: Parameters, batch: dict[int, Array]) -> Float[Array, ""]:
        ((index, rows),) = batch.items()
        bucket = self.buckets[index]
        annotations = [x[rows].swapaxes(0, 1) for x in bucket.annotations]
        shape = (*annotations[-1].shape, len(params.layer.transitions))
        scores = jnp.zeros(shape, params.weights.dtype)
        if len(params.weights):
            scores = self._add_feature_scores(scores, params.weights, bucket, rows)
        if bucket.dense is not None:
            vectors = bucket.dense[rows].swapaxes(0, 1)
            scores += jnp.matmul(vectors, params.dense, precision="highest")
        loss = compute_block_loss(params.layer, scores, *annotations)
        return self.factors[0] * loss + self.factors[1] * optax.tree.norm(params, squared=True)

    def _add_feature_scores(
        self, scores: Array, weights: Array, bucket: _Bucket, rows: Array
    ) -> Array:
        ends = bucket.first_entry[rows + 1]
        counts, slots = ends - bucket.first_entry[rows], jnp.arange(bucket.capacity)
        lanes = jnp.repeat(jnp.arange(len(rows)), counts, total_repeat_length=bucket.capacity)
        entries = jnp.where(slots < counts.sum(), slots + (ends - counts.cumsum())[lanes], -1)
        features = bucket.features[entries][:, None]
        indices = self.first_weight[features] + jnp.arange(self.max_feature_weights)
        has_weight = indices < self.first_weight[features + 1]
        indices = jnp.where(has_weight, indices, 0)
        terms = jnp.where(has_weight, weights[indices] * bucket.values[entries][:, None], 0)
        cells = bucket.positions[entries][:, None], lanes[:, None], self.weight_labels[indices]
        return scores.at[cells].add(terms)


def train_on_batches(
    corpus: Corpus,
    start: Parameters,
    fixed_mask: Parameters,
    *,
    l2: float,
    optimizer: optax.GradientTransformation,
    batch_size: int,
    epochs: int,
    key: PRNGKeyArray | None,
) -> Training:
    """Each batch's loss estimates the objective divided by the number of sequences."""
    token_count = batch_size * corpus.lengths.mean()
    packed = pack_sequences(corpus.lengths, min(ROW_WIDTH, round_up_size(int(token_count))))
    shapes = [rows.indices.shape for rows in packed]
    sizes = [int(np.clip(round(token_count / width), 1, count)) for count, width in shapes]
    batch_count = sum(-(-count // size) for (count, _), size in zip(shapes, sizes, strict=True))
    objective = _BatchObjective(
        [_build_bucket(corpus, *pair) for pair in zip(packed, sizes, strict=True)],
        *(corpus.first_weight, corpus.weight_labels),
        max_feature_weights=int(np.diff(corpus.first_weight).max(initial=0)),
        factors=np.array([batch_count, l2], start.weights.dtype) / len(corpus.lengths),
    )
    objective = jax.tree.map(lambda x: jax.device_put(x) if eqx.is_array(x) else x, objective)
    seed = 0 if key is None else np.asarray(jax.random.bits(key, (4,))).tolist()
    random = np.random.default_rng(seed)

    def generate_batches() -> Iterator[dict[int, np.ndarray]]:
        for _ in range(epochs):
            batches = []
            for index, ((count, _), size) in enumerate(zip(shapes, sizes, strict=True)):
                order = np.pad(random.permutation(count), (0, -count % size), constant_values=count)
                batches += [{index: rows} for rows in order.reshape(-1, size)]
            yield from map(batches.__getitem__, random.permutation(len(batches)))

    options = {"optimizer": optimizer, "steps": epochs * batch_count, "fixed": fixed_mask}
    return train(objective, start, generate_batches(), **options)
