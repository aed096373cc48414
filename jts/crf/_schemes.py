"""Chunk tagging schemes: which labels may follow which, and scoring by chunks."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from jts.chain.engine import check_label_count

# BILOU and BMES are BIOES under other letters.
_ROLES = {"B": "B", "I": "I", "E": "E", "S": "S", "L": "E", "U": "S", "M": "I"}


class Allowed(NamedTuple):
    """Which transitions, `[from, to]`, and which first and last labels a path may have."""

    transitions: Bool[np.ndarray, "labels labels"]
    start: Bool[np.ndarray, "labels"] | None = None
    end: Bool[np.ndarray, "labels"] | None = None


class ChunkScores(NamedTuple):
    """Fractions from 0 to 1. Each is 0 where there is nothing to divide by."""

    precision: float
    recall: float
    f1: float


def _parse_label(label: Any) -> tuple[str, str]:
    """A label's role in its chunk, and the chunk's type."""
    if label == "O":
        return "O", ""
    if isinstance(label, str) and label[:1] in _ROLES and label[1:2] in ("", "-", "_"):
        return _ROLES[label[0]], label[2:]
    raise ValueError(
        f"labels must be 'O' or a prefix and a type, such as 'B-NP' or 'I-NP', got {label!r}."
    )


def _parse_labels(labels: Sequence[str]) -> np.ndarray:
    parsed = list(map(_parse_label, labels))
    check_label_count(len(parsed), "The number of labels")
    return np.array(parsed).T


def bio(labels: Sequence[str]) -> Allowed:
    """The rule that `I-X` comes only after `B-X` or `I-X`.

    >>> jts.crf.bio(["O", "B-NP", "I-NP"]).transitions.astype(int)
    array([[1, 1, 0],
           [1, 1, 1],
           [1, 1, 1]])
    """
    role, kind = _parse_labels(labels)
    if np.isin(role, ("E", "S")).any():
        raise ValueError("labels mark the ends of chunks, so their scheme is bioes, not bio.")
    inside = role == "I"
    return Allowed(~inside | ((role != "O")[:, None] & (kind[:, None] == kind)), ~inside)


def bioes(labels: Sequence[str]) -> Allowed:
    """The rule that a chunk is `S-X`, or `B-X`, any number of `I-X`, and `E-X`.

    The letters of BILOU and BMES are understood too.
    """
    role, kind = _parse_labels(labels)
    is_open, continues = np.isin(role, ("B", "I")), np.isin(role, ("I", "E"))
    transitions = np.where(is_open[:, None], continues & (kind[:, None] == kind), ~continues)
    return Allowed(transitions, ~continues, ~is_open)


def chunks(labels: Sequence[str]) -> list[tuple[str, int, int]]:
    """The `(type, start, stop)` of each chunk. As in CoNLL scoring, a stray `I-X` starts one.

    >>> jts.crf.chunks(["B-NP", "I-NP", "O", "I-VP"])
    [('NP', 0, 2), ('VP', 3, 4)]
    """
    result: list[tuple[str, int, int]] = []
    open_kind = None
    for position, (role, kind) in enumerate(map(_parse_label, labels)):
        if role in "IE" and kind == open_kind:
            result[-1] = (kind, result[-1][1], position + 1)
        elif role != "O":
            result.append((kind, position, position + 1))
        open_kind = kind if role in "BI" else None
    return result


def chunk_f1(
    truth: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]], *, mask: Any = None
) -> ChunkScores:
    """Precision, recall and F1 over chunks, which count if their type and both ends are right.

    Padding is skipped as in `accuracy`.
    """
    sequences = _pair_labels(truth, predicted, mask)
    expected, result = (
        {
            (i, *chunk)
            for i, pairs in enumerate(sequences)
            for chunk in chunks([p[side] for p in pairs])
        }
        for side in (0, 1)
    )
    correct = len(expected & result)
    return ChunkScores(
        correct / max(len(result), 1),
        correct / max(len(expected), 1),
        2 * correct / max(len(result) + len(expected), 1),
    )


def accuracy(
    truth: Sequence[Sequence[Any]], predicted: Sequence[Sequence[Any]], *, mask: Any = None
) -> float:
    """The fraction of tokens whose label is right.

    >>> jts.crf.accuracy([[0, 1, -100]], [[0, 0, -1]])
    0.5

    Args:
        truth: A negative number, NaN or `None` marks padding, which is skipped.
        predicted: The same marks padding here, unless it fills a sequence: `decode` gives that
            where there is no path, and it counts as wrong.
        mask: False at padding, in place of those rules. Pass it if a real label is negative.
    """
    correct = [a == b for pairs in _pair_labels(truth, predicted, mask) for a, b in pairs]
    return float(sum(correct) / max(len(correct), 1))


def _is_padding(label: Any) -> bool:
    return label is None or (isinstance(label, int | float | np.number) and not label >= 0)


def _to_lists(sequences: Any) -> list[Any]:
    """Arrays become lists of Python values, with `None` for masked entries."""
    sequences = sequences.tolist() if hasattr(sequences, "tolist") else sequences
    return [row.tolist() if hasattr(row, "tolist") else row for row in sequences]


def _pair_labels(truth: Any, predicted: Any, mask: Any) -> list[list[tuple[Any, Any]]]:
    """For each sequence, the true and the predicted label of each token that is not padding."""
    truth, predicted = _to_lists(truth), _to_lists(predicted)
    if any(isinstance(row, str) or not hasattr(row, "__len__") for row in truth + predicted):
        raise TypeError("truth and predicted must be lists of sequences. Write one as [labels].")
    if (lengths := list(map(len, truth))) != list(map(len, predicted)):
        raise ValueError("truth and predicted must hold sequences of the same lengths.")
    rows = [list(zip(*pair, strict=True)) for pair in zip(truth, predicted, strict=True)]
    mask = list(map(_find_valid_tokens, rows)) if mask is None else _to_lists(mask)
    if [np.size(row) for row in mask] != lengths:
        raise ValueError("mask must have one boolean for each token of truth.")
    return [list(itertools.compress(*pair)) for pair in zip(rows, mask, strict=True)]


def _find_valid_tokens(pairs: list[tuple[Any, Any]]) -> list[bool]:
    has_path = not all(_is_padding(label) for _, label in pairs)
    return [not (_is_padding(true) or (has_path and _is_padding(label))) for true, label in pairs]
