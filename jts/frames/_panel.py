"""A table's series, concatenated so that none is padded to the length of another."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jts.frames._grid import Grid, Integers
from jts.frames._ids import factorize_codes

# Each width compiles anew, so lengths within this ratio share one, as do all short series.
_PADDING_RATIO, _SHORT_SERIES = 4, 128
# Fitting this many cells of padding takes less time than a compilation, whatever the ratio.
_MAX_CHEAP_PADDING = 1 << 16


class Panel(eqx.Module):
    """Every series from its first row to its last, with NaN in the gaps.

    Attributes:
        values: The target and then each regressor.
        lengths: How many cells each series has.
        last: The position on the grid of each series' last cell.
        phase: The phase of each series on the grid.
    """

    ids: np.ndarray
    values: Float[np.ndarray, "columns cells"]
    lengths: Int[np.ndarray, "series"]
    last: Int[np.ndarray, "series"]
    phase: Int[np.ndarray, "series"]
    grid: Grid

    def get_times(self, steps: Integers, indices: Any = slice(None)) -> Int[np.ndarray, "series n"]:
        """The times that lie these many steps after the end of each series, or of some."""
        ends, end = np.unique(self.last[indices], return_inverse=True)
        phases, phase = np.unique(self.phase[indices], return_inverse=True)
        # Most series end together, so the calendar is asked once for all of them.
        pairs, pair = np.unique(end * len(phases) + phase, return_inverse=True)
        end, phase = np.divmod(pairs, len(phases))
        return self.grid.get_times(ends[end, None] + steps, phases[phase, None])[pair]

    def list_series(self) -> Integers:
        """The series of each cell."""
        return np.arange(len(self.ids)).repeat(self.lengths)

    def find_cells(self, series: Integers, positions: Integers) -> Integers:
        """The index of the cell of each series at each position, or -1. A series may be -1."""
        lags = self.last[series] - positions
        is_inside = (series >= 0) & (lags >= 0) & (lags < self.lengths[series])
        return np.where(is_inside, self.lengths.cumsum()[series] - 1 - lags, -1)

    def find_any(self, is_marked: np.ndarray) -> np.ndarray:
        """Whether each series has a marked cell."""
        return np.logical_or.reduceat(is_marked, self.lengths.cumsum() - self.lengths)

    def list_positions(self) -> Integers:
        """The position on the grid of each cell."""
        shifts = (self.last + 1 - self.lengths.cumsum()).repeat(self.lengths)
        return np.arange(len(shifts)) + shifts

    def list_cells(self) -> tuple[Integers, Integers]:
        """The series and the time of each cell."""
        series = self.list_series()
        cells, rows = factorize_codes(positions := self.list_positions(), self.phase[series])
        return series, self.grid.get_times(positions[rows], self.phase[series[rows]])[cells]

    def move_ends(self, last: Integers) -> "Panel":
        """Each series cut, or extended with NaN, to end at `last`. It keeps a cell or more."""
        if np.array_equal(last, self.last):
            return self
        lengths = np.maximum(self.lengths + last - self.last, 1)
        moved = dataclasses.replace(self, lengths=lengths, last=last)
        cells = self.find_cells(moved.list_series(), moved.list_positions())
        return dataclasses.replace(moved, values=np.where(cells < 0, np.nan, self.values[:, cells]))

    def take_last(self, width: int) -> Float[np.ndarray, "columns series width"]:
        """The last steps of each series, padded on the left with NaN."""
        series = np.arange(len(self.ids))[:, None]
        cells = self.find_cells(series, self.last[:, None] + np.arange(1 - width, 1))
        return np.where(cells < 0, np.nan, self.values[:, cells])

    def select(self, is_selected: np.ndarray) -> "Panel":
        """The panel of some of the series."""
        ids, lengths, last, phase = (
            array[is_selected] for array in (self.ids, self.lengths, self.last, self.phase)
        )
        values = self.values[:, is_selected.repeat(self.lengths)]
        return Panel(ids, values, lengths, last, phase, self.grid)

    def crop(self, max_length: int, dropped_steps: int = 0) -> "Panel":
        """Each series without its last `dropped_steps`, and then at most `max_length` long."""
        steps_after = self.lengths.cumsum().repeat(self.lengths) - 1 - np.arange(self.lengths.sum())
        is_kept = (steps_after >= dropped_steps) & (steps_after < dropped_steps + max_length)
        lengths = np.clip(self.lengths - dropped_steps, 0, max_length)
        last = self.last - dropped_steps
        return Panel(self.ids, self.values[:, is_kept], lengths, last, self.phase, self.grid)

    def iterate_blocks(
        self, min_width: int = 2
    ) -> Iterator[tuple[Integers, np.ndarray, dict[str, Any]]]:
        """Series of similar lengths: their indices, `y` padded on the left, and any `x`."""
        is_remaining = np.ones(len(self.ids), bool)
        while is_remaining.any():
            width = max(int(self.lengths[is_remaining].max()), min_width)
            is_cheap = (width - self.lengths[is_remaining]).sum() <= _MAX_CHEAP_PADDING
            takes_all = is_cheap or width <= max(_SHORT_SERIES, min_width)
            is_selected = is_remaining & (takes_all | (self.lengths * _PADDING_RATIO > width))
            is_remaining = is_remaining & ~is_selected
            lengths, cells = self.lengths[is_selected], self.values
            if not is_selected.all():
                cells = cells[:, is_selected.repeat(self.lengths)]
            if lengths.min() == width:
                block = cells.reshape(len(cells), -1, width)
            else:
                block = np.full((len(cells), len(lengths), width), np.nan)
                filled = np.arange(width) >= width - lengths[:, None]
                for padded, column in zip(block, cells, strict=True):
                    padded[filled] = column
            regressors = {"x": np.moveaxis(block[1:], 0, -1)} if len(block) > 1 else {}
            yield np.flatnonzero(is_selected), block[0], regressors
