"""Packing ragged sequences end to end in rows, to minimise padding."""

import bisect
import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jts._core.arrays import Tensor, get_namespace
from jts._core.execution import count_cores
from jts._core.lengths import round_up_finely
from jts._core.series import round_up_size

_BUCKET_RATIO = 8
_MIN_LANES = 16
_MAX_PADDED_WIDTH = 128
_MAX_COARSE_BITS = 12


class PackedRows(NamedTuple):
    """Rows of one width. `indices` maps each position to the concatenated sequences."""

    indices: Int[np.ndarray, "rows width"]
    valid_mask: Bool[np.ndarray, "rows width"]
    is_linked: Bool[np.ndarray, "rows width"]


def pack_sequences(lengths: Int[np.ndarray, "sequences"], width: int) -> list[PackedRows]:
    """Fill rows of `width`, and wider ones for any longer sequences, longest first."""
    pending = collections.defaultdict(list)
    for length, start in zip(lengths.tolist(), (lengths.cumsum() - lengths).tolist(), strict=True):
        if length:
            pending[length].append(start)
    sizes = sorted(pending)
    buckets = []
    while sizes:
        row_width = width if sizes[-1] <= width else round_up_chain_length(sizes[-1])
        min_length = 0 if row_width == width else max(width, row_width // _BUCKET_RATIO)
        placements, row_count = [], 0
        while sizes and sizes[-1] > min_length:
            used = 0
            while fit_count := bisect.bisect_right(sizes, row_width - used):
                length = sizes[fit_count - 1]
                placements.append((row_count * row_width + used, pending[length].pop(), length))
                used += length
                if not pending[length]:
                    del sizes[fit_count - 1]
            row_count += 1
        targets, starts, counts = np.array(placements).T
        indices = np.full(row_count * row_width, -1)
        indices[concatenate_ranges(targets, counts)] = concatenate_ranges(starts, counts)
        is_linked = indices >= 0
        is_linked[targets] = False
        fields = indices.clip(0), indices >= 0, is_linked
        buckets.append(PackedRows(*(x.reshape(-1, row_width) for x in fields)))
    return buckets


def arrange_in_lanes(rows: Tensor, max_lanes: int) -> Tensor:
    """Turn `(rows, width, ...)` into `(blocks, width, lanes, ...)`, with zeros in spare lanes.

    The block count is a multiple of the core count. A few long rows get one lane each.
    """
    xp, (count, width) = get_namespace(rows), rows.shape[:2]
    lanes = -(-count // (count_cores() * -(-count // (count_cores() * max_lanes))))
    is_narrow = lanes < _MIN_LANES and width > _MAX_PADDED_WIDTH
    lanes = 1 if is_narrow else max(_MIN_LANES, lanes + -lanes % 8)
    rows = xp.pad(rows, [(0, -count % lanes)] + [(0, 0)] * (rows.ndim - 1))
    return rows.reshape(-1, lanes, *rows.shape[1:]).swapaxes(1, 2).copy()


def unpack_sequences(buckets: list[PackedRows], results: list[np.ndarray]) -> np.ndarray:
    """Reorder the per-position results of each bucket as the concatenated sequences."""
    size = sum(np.count_nonzero(rows.valid_mask) for rows in buckets)
    concatenated = np.empty((size, *results[0].shape[2:]), results[0].dtype)
    for rows, result in zip(buckets, results, strict=True):
        concatenated[rows.indices[rows.valid_mask]] = result[rows.valid_mask]
    return concatenated


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`arange(first, first + count)` for each pair, concatenated."""
    return np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)


def split_sequences(concatenated: Any, lengths: np.ndarray) -> list[Any]:
    """Split a list or an array into sequences of `lengths`."""
    ends = lengths.cumsum().tolist()
    return [concatenated[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def group_by_length(lengths: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Groups of similar length, one sequence a row: their indices, `indices` and `valid_mask`."""
    starts = lengths.cumsum() - lengths
    powers = np.ceil(np.log2(np.maximum(lengths, 32))).astype(int)
    for power in np.unique(powers):
        members, steps = np.flatnonzero(powers == power), np.arange(1 << power)
        if power > _MAX_COARSE_BITS:
            steps = steps[: round_up_chain_length(int(lengths[members].max()))]
        valid_mask = steps < lengths[members, None]
        yield members, np.where(valid_mask, starts[members, None] + steps, 0), valid_mask


def round_up_chain_length(length: int) -> int:
    """`round_up_size`, but finer for long chains, where running costs more than compiling."""
    is_short = length.bit_length() <= _MAX_COARSE_BITS
    return round_up_size(length) if is_short else round_up_finely(length)
