"""The ids of a table's series: reading, sorting and matching them, and checking their spelling."""

import bisect
import contextlib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Int

from jts.frames._backends import factorize, to_numpy
from jts.frames._lock import hold_pandas_lock

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))


def sort_ids(ids: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The rank of each distinct id, and the ids in order."""
    if ids.inferred_type != "string":
        rank, ids = ids.factorize(sort=True)
        return rank, to_numpy(ids)
    order = ids.argsort()  # pandas' factorize would compare Python strings only up to a NUL.
    return np.argsort(order), to_numpy(ids[order])


def check_spelling(ids: Iterable[Any], column: str | None) -> None:
    """Refuse two ids that differ only in white space or in Unicode normalisation."""
    texts = [id for id in ids if isinstance(id, str)]
    # Most ids are one printable ASCII word, and are their own canonical form.
    joined = "".join(texts)
    if joined.isascii() and joined.isprintable() and " " not in joined:
        return
    spellings: dict[str, str] = {}
    for text in texts:
        canonical = " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())
        if (other := spellings.setdefault(canonical, text)) != text:
            raise ValueError(
                f"{column} has the ids {other!a} and {text!a}, which differ only in white space "
                "or encoding. Spell them alike if they are one series, or else rename one."
            )


@hold_pandas_lock
def find_id(ids: np.ndarray, id: Any) -> int:
    """The index of `id` among sorted ids, or a KeyError."""
    with contextlib.suppress(TypeError, ValueError):  # Ids of mixed types have no order.
        index = bisect.bisect_left(ids, id)
        if index < len(ids) and ids[index] == id:
            return index
    return to_id_index(ids).get_loc(id)


def to_id_index(ids: np.ndarray) -> pd.Index:
    """Text stays as Python strings, because Arrow's cannot hold surrogate escapes."""
    is_text = ids.dtype.kind in "OU" and any(isinstance(id, str | tuple | None) for id in ids)
    return pd.Index(ids, dtype=object if is_text else None)


def factorize_ids(
    frame: nw.DataFrame, names: Sequence[str], keep_nulls: bool = False
) -> tuple[Int[np.ndarray, "rows"], pd.Index]:
    """Each row's index among the distinct ids. Ids in several columns are tuples, and are sorted.

    A row with a null gets -1, unless `keep_nulls` makes that null a `None` in its id.
    """
    if len(names) == 1 and not keep_nulls:
        return factorize(frame.get_column(names[0]))
    columns = []
    for name in names:
        codes, values = drop_blanks(*factorize(frame.get_column(name)))
        rank, values = sort_ids(values)
        check_spelling(values.tolist(), name)
        columns.append((np.append(rank, -1)[codes], values))
    if keep_nulls:
        return join_ids(columns)
    is_complete = np.all([codes >= 0 for codes, _ in columns], 0)
    series = np.full(len(frame), -1)
    series[is_complete], ids = join_ids([(codes[is_complete], values) for codes, values in columns])
    return series, ids


def join_ids(columns: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, pd.Index]:
    """From the codes and values of each id column, each row's index among the sorted ids."""
    series, rows = factorize_codes(*(codes for codes, _ in columns))
    parts = [
        np.fromiter([*to_id_index(values).tolist(), None], object)[codes[rows]]
        for codes, values in columns
    ]
    ids = parts[0] if len(parts) == 1 else np.fromiter(zip(*parts, strict=True), object)
    return series, pd.Index(ids, dtype=object)


def split_ids(ids: np.ndarray, column_count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The reverse of `join_ids`: for each column, codes that are -1 for `None`, and its values."""
    parts = [ids] if column_count == 1 else [[id[j] for id in ids] for j in range(column_count)]
    return [factorize_values(part) for part in parts]


def factorize_values(values: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Codes that are -1 for a null, and the sorted distinct values."""
    codes, distinct = factorize(nw.from_native(pd.Series(values, dtype=object), series_only=True))
    rank, sorted_values = sort_ids(distinct)
    return np.append(rank, -1)[codes], sorted_values


def factorize_codes(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's rank among the distinct combinations of integers, and a row that has each."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        lowest = int(column.min(initial=0))
        if size * (span := int(column.max(initial=0)) - lowest + 1) >= 2**62:
            key, column = (pd.factorize(part, sort=True)[0] for part in (key, column))
            size, lowest, span = len(key), 0, len(key)
        key, size = key * span + (column - lowest), size * span
    if np.all(key[1:] >= key[:-1]):
        is_first = np.diff(key, prepend=-1) > 0
        return is_first.cumsum() - 1, np.flatnonzero(is_first)
    codes, distinct = pd.factorize(key, sort=True)
    rows = np.zeros(len(distinct), int)
    rows[codes] = np.arange(len(codes))
    return codes, rows


def match_ids(ids: np.ndarray, others: np.ndarray) -> Int[np.ndarray, "others"]:
    """The index in `ids` of each of `others`, or -1."""
    return to_id_index(ids).get_indexer(to_id_index(others))


def drop_blanks(codes: np.ndarray, values: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """Treat text that is empty or all white space as null."""
    if values.inferred_type not in ("string", "mixed", "mixed-integer"):
        return codes, values
    is_kept = np.array([not isinstance(v, str) or bool(v.strip()) for v in values.tolist()], bool)
    if is_kept.all():
        return codes, values
    return np.append(np.where(is_kept, is_kept.cumsum() - 1, -1), -1)[codes], values[is_kept]
