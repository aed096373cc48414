"""Heat maps for chains of labels: each position's marginals, and the moves between labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from jts import chain, crf, hmm
from jts._core.arrays import Tensor, as_float
from jts._core.results import Fit, get_model
from jts.plot._canvas import WIDTH, escape_text, get_axes

_MAX_TICK_LABELS = 60  # More than these would overlap along one side of a figure.
_MAX_ANNOTATED_LABELS = 10


def marginals(
    probabilities: Float[Tensor, "time labels"] | Sequence[Mapping[Any, float]],
    *,
    labels: Sequence[Any] | None = None,
    tokens: Sequence[Any] | None = None,
    path: Sequence[Any] | chain.Path | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The probability of each label at each position of one sequence.

    >>> probabilities = [[0.9, 0.1], [0.3, 0.7]]
    >>> ax = jts.plot.marginals(probabilities, labels=["DET", "NOUN"], tokens=["a", "cat"])

    Args:
        probabilities: From `hmm.marginals` or `chain.marginals`, or one sequence's list of dicts
            from `crf.marginals`.
        labels: The labels' names. For dicts, it picks and orders the labels to show.
        tokens: Text for each position. More than 60 are thinned.
        path: Labels to mark with dots, such as the decoded ones: names or indices.
        ax: Where to draw.
    """
    source: Any = probabilities
    first, known = source[0] if isinstance(source, list | tuple) and source else None, None
    if isinstance(first, Mapping):
        known, labels = list(first), list(first if labels is None else labels)
        if unknown := [label for label in labels if label not in known]:
            raise ValueError(f"labels must be among {known}, got {unknown[0]!r}.")
        source = [[row[label] for label in labels] for row in source]
    elif isinstance(first, list) and first and isinstance(first[0], Mapping):
        raise ValueError("probabilities must be those of one sequence: take crf.marginals(...)[i].")
    table = np.asarray(as_float(source, "probabilities"), float)
    if table.ndim != 2 or not table.size:
        raise ValueError(
            f"probabilities must have shape (time, labels), for one sequence, got {table.shape}."
        )
    if np.any((table < -1e-3) | (table > 1 + 1e-3)):
        raise ValueError("probabilities must lie between 0 and 1. Take exp of log-probabilities.")
    length, count = table.shape
    labels = _check_names(labels, count, "labels")
    tokens = None if tokens is None else _check_names(tokens, length, "tokens")
    rows = None if path is None else _find_path_rows(path, labels, known, length)

    ax = get_axes(
        ax, (WIDTH, 1.4 + 0.6 * (tokens is not None) + 0.22 * min(count, _MAX_TICK_LABELS))
    )
    image = ax.imshow(table.T, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability", pad=0.02)
    _set_tick_labels(ax.yaxis, labels)
    if tokens is None:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        _set_tick_labels(ax.xaxis, tokens, rotated=True)
    if rows is not None:
        size = 5 if length <= _MAX_TICK_LABELS else 1.5
        ax.plot(np.arange(length), rows, "o", color="C1", markersize=size, markeredgewidth=0)
    return ax


def transitions(
    model: hmm.HMM | hmm.SwitchingRegression | crf.CRF | crf.Tagger | Fit | Tensor,
    *,
    labels: Sequence[Any] | None = None,
    limit: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The probability or the weight of each move, from a row's label to a column's.

    Moves that a CRF forbids are grey.

    >>> ax = jts.plot.transitions([[0.9, 0.1], [0.2, 0.8]], labels=["calm", "storm"])

    Args:
        model: An HMM, a CRF layer, a tagger, the fit of one of them, or a square matrix.
        labels: The labels' names. A tagger brings its own.
        limit: Where the colour scale ends, so that several plots can share one.
        ax: Where to draw.
    """
    source: Any = get_model(model)
    if isinstance(source, crf.Tagger):
        source, labels = source.layer, source.labels if labels is None else labels
    is_weight = isinstance(source, crf.CRF)
    if is_weight:
        source = source.weights()["transitions"]
    elif isinstance(source, hmm.HMM | hmm.SwitchingRegression):
        source = source.transition
    table = np.asarray(as_float(source, "model, if not an HMM or a CRF,"), float)
    if table.ndim != 2 or table.shape[0] != table.shape[1] or not table.size:
        raise ValueError(f"The transitions must be one square matrix, got shape {table.shape}.")
    labels = _check_names(labels, len(table), "labels")
    is_weight = is_weight or bool(np.any(table < 0)) or not np.allclose(table.sum(1), 1, atol=1e-3)
    color_limit = (np.abs(table[np.isfinite(table)]).max(initial=0) or 1) if is_weight else 1
    if limit is not None and not (color_limit := limit) > 0:
        raise ValueError(f"limit must be above 0, got {limit}.")

    side = float(np.clip(2 + 0.3 * len(table), 3.2, 11))
    ax = get_axes(ax, (side + 1, side))
    colours = matplotlib.colormaps["RdBu" if is_weight else "Blues"].with_extremes(bad="0.6")
    image = ax.imshow(table, cmap=colours, vmin=-color_limit if is_weight else 0, vmax=color_limit)
    ax.figure.colorbar(image, ax=ax, label="weight" if is_weight else "probability", shrink=0.8)
    _set_tick_labels(ax.yaxis, labels)
    _set_tick_labels(ax.xaxis, labels, rotated=max(len(str(label)) for label in labels) > 2)
    ax.set(xlabel="to", ylabel="from")
    if len(table) <= _MAX_ANNOTATED_LABELS:
        for row, column in np.argwhere(np.isfinite(table)):
            value = table[row, column]
            colour = "white" if abs(value) > 0.6 * color_limit else "black"
            text = f"{value:z.2f}" if color_limit < 10 else f"{value:z.0f}"
            position = float(column), float(row)
            ax.text(*position, text, ha="center", va="center", color=colour, fontsize="x-small")
    return ax


def _check_names(names: Sequence[Any] | None, count: int, argument: str) -> list[Any]:
    names = list(range(count) if names is None else names)
    if len(names) != count:
        raise ValueError(f"{argument} must have {count} entries, got {len(names)}.")
    return names


def _find_path_rows(
    path: Any, labels: list[Any], known: list[Any] | None, length: int
) -> list[float]:
    """The row of each label of a path. One that is masked, or not shown, has none."""
    path = path.labels if isinstance(path, chain.Path) else path
    path = _check_names(path.tolist() if hasattr(path, "tolist") else path, length, "path")
    rows: dict[Any, float] = dict.fromkeys(known or [-1], np.nan)
    rows |= {label: row for row, label in enumerate(labels)}
    if known is None:  # An array's decoded path holds indices, even where the names are numbers.
        rows |= {row: row for row in range(len(labels))}
    if unknown := [label for label in path if label not in rows]:
        raise ValueError(f"path must hold the labels {labels}, got {unknown[0]!r}.")
    return [rows[label] for label in path]


def _set_tick_labels(axis: Axis, names: list[Any], rotated: bool = False) -> None:
    shown = range(0, len(names), -(-len(names) // _MAX_TICK_LABELS))
    style: dict[str, Any] = {"fontsize": "small" if len(shown) <= 30 else "x-small"}
    if rotated:
        style |= {"rotation": 45 if len(shown) <= 30 else 90, "rotation_mode": "anchor"}
        style |= {"ha": "right", "va": "center"}
    axis.set_ticks(shown, [escape_text(names[i]) for i in shown], **style)
