"""Models that learn from a whole table, which is fitted in blocks and perhaps in partitions.

A fitting function with a `shared` parameter first fits a sample of the table. The `model.shared`
of that fit then goes to each block, so that the blocks and partitions do not change any result.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from jts._core.pooling import MAX_POOLED_SERIES
from jts.frames._method import Method
from jts.frames._panel import Panel

_MAX_CACHED = 32
# Each block and each Dask partition asks for the same shared parts.
_shared_parts: dict[tuple[str, bytes], Any] = {}


def choose_sample(ids: Iterable[Any], count: int) -> np.ndarray:
    """The indices of the ids with the lowest hashes, which survive any split of the rows."""
    hashes = [
        zlib.crc32(str(id).encode(errors="backslashreplace")) for id in pd.Series(ids, dtype=object)
    ]
    return np.argsort(hashes, kind="stable")[:count]


def sample_table(panel: Panel) -> Panel:
    """The series of a table that shared parts are learned from."""
    is_selected = np.zeros(len(panel.ids), bool)
    is_selected[choose_sample(panel.ids, MAX_POOLED_SERIES)] = True
    return panel.select(is_selected)


def learn_shared(
    method: Method, fit_block: Callable[[Panel], Any], sample: Panel
) -> dict[str, Any]:
    """`shared=` for `method`. `fit_block` fits a panel as one block."""
    digest = hashlib.sha256(sample.values.tobytes() + sample.lengths.tobytes()).digest()
    if (key := (method.token, digest)) not in _shared_parts:
        if len(_shared_parts) >= _MAX_CACHED:
            del _shared_parts[next(iter(_shared_parts))]
        _shared_parts[key] = fit_block(sample).model.shared
    return {"shared": _shared_parts[key]}
