"""From users' tokens and labels to arrays."""

import collections
import itertools
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

from jts._core.arrays import as_float

Token: TypeAlias = Sequence[str] | Mapping[str, Any]
Label: TypeAlias = str | int
# A label, several that are possible, or None for any.
Choice: TypeAlias = Label | Iterable[Label] | None

_concatenate = itertools.chain.from_iterable
_GROUPS = (list, tuple, set, frozenset, np.ndarray)
_NUMBERS = (numbers.Real, np.bool_)


class Tokens(NamedTuple):
    """The concatenated tokens of all sequences. `values` is None if every value is 1."""

    lengths: Int[np.ndarray, "sequences"]
    names: list[Any]
    values: Float[np.ndarray, "entries"] | None

    def to_matrix(self, columns: Int[np.ndarray, "entries"], num_columns: int, dtype: Any) -> Any:
        """A sparse row for each token. Repeated features add up."""
        from scipy import sparse  # Slow to import, so not at the top.

        ends = np.zeros(len(self.names) + 1, np.int32 if len(columns) < 2**31 else np.int64)
        np.cumsum(_get_lengths(self.names), out=ends[1:])
        values = np.ones(len(columns), dtype) if self.values is None else self.values.astype(dtype)
        matrix = sparse.csr_array((values, columns, ends), (len(self.names), max(num_columns, 1)))
        if self.values is not None:
            matrix.eliminate_zeros()
        return matrix


def _get_lengths(items: list[Any]) -> Int[np.ndarray, "items"]:
    return np.fromiter(map(len, items), np.int64, len(items))


def read_features(features: Iterable[Sequence[Token]]) -> Tokens:
    sequences: list[Any] = list(features)
    try:
        lengths, tokens = _get_lengths(sequences), list(_concatenate(sequences))
    except TypeError:
        lengths, tokens = np.zeros(0, int), sequences
    kinds = set(map(type, tokens))
    if not all(issubclass(kind, (*_GROUPS, Mapping)) for kind in kinds):
        invalid = next(token for token in tokens if not isinstance(token, (*_GROUPS, Mapping)))
        raise TypeError(
            "features must be a list of sequences, each a list of tokens, each a list of strings "
            f"or a dict. Found the token {invalid!r}. Write one sequence as [sequence]."
        )
    if not any(issubclass(kind, Mapping) for kind in kinds):
        return Tokens(lengths, tokens, None)
    names: list[Any] = []
    values: list[float] = []
    for token in tokens:
        token_names: list[str] = []
        _flatten_token(token, "", token_names, values)
        names.append(token_names)
    array = np.array(values, np.float64)
    if np.isinf(array).any():
        name = next(itertools.islice(_concatenate(names), int(np.isinf(array).argmax()), None))
        raise ValueError(f"features holds an infinite value, for {name!r}.")
    return Tokens(lengths, names, np.nan_to_num(array))


def _flatten_token(token: Any, prefix: str, names: list[str], values: list[float]) -> None:
    """`{"word": "cat"}` is the feature `word=cat`. Nested lists and dicts get the same prefix."""
    items = token.items() if isinstance(token, Mapping) else zip(token, itertools.repeat(1))
    for name, value in items:
        if not isinstance(name, str):
            raise _build_name_error(name)
        if isinstance(value, str):
            names.append(f"{prefix}{name}={value}")
            values.append(1)
        elif isinstance(value, (float, int, *_NUMBERS)):
            names.append(prefix + name)
            values.append(value)  # type: ignore[arg-type]
        elif isinstance(value, (*_GROUPS, Mapping)):
            _flatten_token(value, f"{prefix}{name}=", names, values)
        elif value is not None:
            raise TypeError(f"The feature {name!r} must be a number or a string, got {value!r}.")


def _build_name_error(name: Any) -> TypeError:
    return TypeError(
        f"Feature names must be strings, got {name!r}. Put values in a dict, vectors in dense=."
    )


def _check_names(names: Iterable[Any]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise _build_name_error(name)


def build_vocabulary(tokens: Tokens, known: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The vocabulary, which extends `known` in order of appearance, and each entry's index."""
    indices = collections.defaultdict(
        itertools.count(len(known)).__next__, zip(known, itertools.count())
    )
    try:
        columns = np.fromiter(map(indices.__getitem__, _concatenate(tokens.names)), np.int32)
    except TypeError:
        _check_names(_concatenate(tokens.names))
        raise
    if set(map(type, indices)) - {str}:
        _check_names(indices)
        return tuple(map(str, indices)), columns
    return tuple(indices), columns


class Index:
    """Finds many strings in a vocabulary at once, by their 64-bit hashes.

    Looking each one up in a large dict waits on memory several times, and would be most of the
    cost of tagging. An unseen string collides with a known one with probability `size / 2**64`.
    """

    def __init__(self, vocabulary: Sequence[str]) -> None:
        keys = self._hash([vocabulary])
        self.mask = (1 << (3 * len(keys)).bit_length()) - 1
        self.keys = np.full(self.mask + 1, -1)  # No hash is -1.
        self.indices = np.full(self.mask + 1, -1, np.int32)
        # The last write wins a slot, and early features are the frequent ones.
        pending, slots = np.arange(len(keys))[::-1], keys[::-1] & self.mask
        while len(pending):
            is_free = self.indices[slots] < 0
            self.indices[slots[is_free]] = pending[is_free]
            is_inserted = self.indices[slots] == pending
            self.keys[slots[is_inserted]] = keys[pending[is_inserted]]
            pending, slots = pending[~is_inserted], (slots[~is_inserted] + 1) & self.mask
        self.indices[self.indices < 0] = len(keys)

    @staticmethod
    def _hash(groups: list[Any]) -> Int[np.ndarray, "entries"]:
        try:
            keys = np.fromiter(map(hash, _concatenate(groups)), np.int64, sum(map(len, groups)))
        except TypeError:
            _check_names(_concatenate(groups))
            raise
        _check_names(_concatenate(groups[:: 1 + len(groups) // 64]))
        return keys

    def find(self, tokens: Tokens) -> Int[np.ndarray, "entries"]:
        """Each entry's index in the vocabulary, or the vocabulary's size if it is absent."""
        keys = self._hash(tokens.names)
        slots = keys & self.mask
        stored = self.keys.take(slots)
        pending = np.flatnonzero((stored != keys) & (stored != -1))
        while len(pending):
            slots[pending] = probes = (slots[pending] + 1) & self.mask
            stored = self.keys.take(probes)
            pending = pending[(stored != keys[pending]) & (stored != -1)]
        return self.indices.take(slots)


def check_lengths(sequences: Iterable[Any], name: str, lengths: np.ndarray) -> list[Any]:
    """Check that there is an item for each token."""
    sequences = list(sequences)
    if len(sequences) != len(lengths):
        raise ValueError(f"{name} has {len(sequences)} sequences, but features has {len(lengths)}.")
    for i, (items, length) in enumerate(zip(sequences, lengths.tolist(), strict=True)):
        if not hasattr(items, "__len__") or len(items) != length:
            raise ValueError(
                f"{name}[{i}] must have an item for each of the {length} tokens in features[{i}], "
                f"got {len(items) if hasattr(items, '__len__') else repr(items)}."
            )
    return sequences


def read_dense(dense: Any, lengths: np.ndarray, dtype: Any) -> Float[np.ndarray, "tokens size"]:
    arrays = [
        np.asarray(as_float(x, "dense"), dtype)
        for x in check_lengths(dense, "dense", lengths)
        if len(x)
    ]
    if len(shapes := {x.shape[1:] for x in arrays}) > 1 or any(x.ndim != 2 for x in arrays):
        raise ValueError(f"dense must hold (tokens, size) arrays of one size, got sizes {shapes}.")
    joined = np.concatenate(arrays) if arrays else np.zeros((0, 0), dtype)
    if np.isinf(joined).any():
        raise ValueError("dense holds an infinite value.")
    return np.nan_to_num(joined, copy=False)


class Choices:
    """Each token's label, set of possible labels, or None."""

    def __init__(
        self, sequences: Iterable[Sequence[Choice]], name: str, lengths: np.ndarray
    ) -> None:
        self.name = name
        items: Iterator[Any] = _concatenate(check_lengths(sequences, name, lengths))
        indices: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
        codes = (indices[frozenset(x) if isinstance(x, _GROUPS) else x] for x in items)
        self.codes = np.fromiter(codes, np.int32)
        self.distinct = [x if x is None or isinstance(x, frozenset) else {x} for x in indices]

    def get_labels(self) -> list[Label]:
        labels = set(_concatenate(filter(None, self.distinct)))
        for label in labels:
            if not isinstance(label, str | int | np.integer):
                raise TypeError(
                    f"{self.name} must be strings or integers, with None for an unknown label, "
                    f"got {label!r}."
                )
        converted = [str(x) if isinstance(x, str) else int(x) for x in labels]
        return sorted(converted, key=lambda label: (isinstance(label, str), label))

    def find_labelled(self) -> Bool[np.ndarray, "tokens"]:
        return np.array([x is not None for x in self.distinct], bool)[self.codes]

    def to_matrix(self, labels: Sequence[Label]) -> Bool[np.ndarray, "tokens labels"]:
        if unknown := set(self.get_labels()) - set(labels):
            raise ValueError(f"{self.name} holds {unknown.pop()!r}, a label that the model lacks.")
        if frozenset() in self.distinct:
            raise ValueError(f"{self.name} holds an empty set. Write None for an unknown label.")
        rows = [[x is None or label in x for label in labels] for x in self.distinct]
        return np.array(rows, bool).reshape(-1, len(labels))[self.codes]
