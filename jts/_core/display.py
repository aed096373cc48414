"""Results as tables of text or HTML."""

import abc
import html
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jts._core.arrays import is_traced

_MAX_ROWS = 24


class Table(NamedTuple):
    """Rows of numbers and text, with a title above and notes below.

    Attributes:
        row_count: The number of rows before `select_rows` left out the middle ones.
    """

    title: str
    header: tuple[str, ...]
    rows: Sequence[tuple[Any, ...]]
    notes: Sequence[str] = ()
    row_count: int = 0

    def _format_cells(self) -> list[list[str]]:
        rows = [[_format_cell(cell) for cell in row] for row in self.rows]
        if self.row_count > len(rows):
            rows.insert(len(rows) // 2, ["..."] * len(self.header))
        return [list(self.header), *rows] if rows else []

    def format_text(self) -> str:
        cells = self._format_cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
            for first, *rest in cells
        ]
        blocks = [self.title, "\n".join(lines), "\n".join(self.notes)]
        return "\n\n".join(filter(None, blocks))

    def format_html(self) -> str:
        def wrap(tag: str, texts: Sequence[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        cells = self._format_cells()
        rows = "".join(f"<tr>{wrap('td' if i else 'th', row)}</tr>" for i, row in enumerate(cells))
        # The classes keep a notebook from reading dollar signs in users' text as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{wrap("p", self.title.splitlines())}'
            f"<table>{rows}</table>{wrap('p', self.notes)}</div>"
        )


def _format_cell(cell: Any) -> str:
    if cell is None or isinstance(cell, str):
        return cell or ""
    return str(cell) if isinstance(cell, int | np.integer) else f"{float(cell):.6g}"


def select_rows(row_count: int) -> np.ndarray:
    """The indices of the rows to show: all of them, or the first and last few."""
    if row_count <= _MAX_ROWS:
        return np.arange(row_count)
    return np.r_[: _MAX_ROWS // 2, row_count - _MAX_ROWS // 2 : row_count]


class ResultTable(dict[str, np.ndarray]):
    """Columns by name. It prints as a table, and pandas and Polars take it as they do any dict."""

    def __init__(self, columns: Any = (), title: str = "", notes: Sequence[str] = ()) -> None:
        super().__init__(columns)
        self.title, self.notes = title, notes
        # Polars would keep an array of Python strings as opaque objects.
        self.update({name: a.astype(str) for name, a in self.items() if a.dtype == object})

    def _build_table(self) -> Table:
        row_count = len(next(iter(self.values()), ()))
        rows = [tuple(column[i] for column in self.values()) for i in select_rows(row_count)]
        return Table(self.title, tuple(self), rows, self.notes, row_count)

    def __repr__(self) -> str:
        return self._build_table().format_text()

    def _repr_html_(self) -> str:
        return self._build_table().format_html()


def build_series_column(batch_shape: tuple[int, ...], repeats: int) -> dict[str, np.ndarray]:
    """The flat index of each series, `repeats` times, or no column for a single series."""
    return {"series": np.arange(np.prod(batch_shape)).repeat(repeats)} if batch_shape else {}


def expand_parameters(
    parameters: dict[str, Any], batch_shape: tuple[int, ...], regressors: Sequence[Any] = ()
) -> dict[str, np.ndarray]:
    """One array of `batch_shape` for each entry of each parameter: `ar1`, `ar2`, `weight[0,1]`.

    The entries of `"beta"` or `"coef"` take the names in `regressors`, if there is one for each.
    """
    columns, rank = {}, len(batch_shape)
    for name, values in parameters.items():
        values = np.asarray(values)
        if values.shape[:rank] != batch_shape:  # Shared by all series.
            values = np.broadcast_to(values, batch_shape + values.shape)
        shape = values.shape[rank:]
        for index in np.ndindex(shape):
            label = name + (f"[{','.join(map(str, index))}]" if index else "")
            if len(shape) == 1:
                is_named = name in ("beta", "coef") and len(regressors) == shape[0]
                is_named = is_named and isinstance(regressors[index[0]], str)
                label = f"{name}_{regressors[index[0]]}" if is_named else f"{name}{index[0] + 1}"
            columns[label] = values[(..., *index)]
    return columns


class Displayable(eqx.Module):
    """A result that prints its numbers, and renders as a table in a notebook."""

    @abc.abstractmethod
    def build_table(self) -> Table | None:
        """The table to show, or None to show the structure, as Equinox does."""

    def _find_table(self) -> Table | None:
        # A tracer, or a placeholder that `jax.tree.map` put in, has no numbers to show.
        leaves = jax.tree.leaves(self)
        if is_traced(leaves) or not any(map(eqx.is_array, leaves)):
            return None
        try:
            return self.build_table()
        except (TypeError, ValueError, AttributeError, IndexError):  # Leaves of any type or shape.
            return None

    def __repr__(self) -> str:
        table = self._find_table()
        return eqx.tree_pformat(self) if table is None else table.format_text()

    def _repr_html_(self) -> str | None:
        table = self._find_table()
        return None if table is None else table.format_html()
