"""The names and types of a table's columns."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import narwhals as nw
import numpy as np
import pandas as pd

from jts.frames._backends import ColumnType, build_column, factorize, to_numpy
from jts.frames._ids import to_id_index

DEFAULT_ID = "unique_id"


class Columns(eqx.Module):
    """The names of a table's columns, and what is derived from them.

    Attributes:
        id: One name or several. Without any, the table is one series.
        levels: Each categorical regressor with its levels. None until a table has been read.
        calendar: The names of the calendar terms, and then those of any dated interventions.
        holidays: The country of the public holidays, with any subdivision.
        totals: For each kind of total, the id columns that it keeps.
        reconcile: The method of `jts.hierarchy.reconcile`.
    """

    id: str | tuple[str, ...] | None = eqx.field(static=True)
    time: str = eqx.field(static=True)
    target: str = eqx.field(static=True)
    regressors: tuple[str, ...] = eqx.field(static=True)
    date_format: str | None = eqx.field(static=True)
    levels: tuple[tuple[str, tuple[str, ...]], ...] | None = eqx.field(static=True, default=None)
    calendar: tuple[str, ...] = eqx.field(static=True, default=())
    holidays: str | None = eqx.field(static=True, default=None)
    totals: tuple[tuple[str, ...], ...] = eqx.field(static=True, default=())
    reconcile: str = eqx.field(static=True, default="mint_shrink")

    @property
    def ids(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) else list(self.id or ())

    @property
    def keys(self) -> list[str]:
        return [*self.ids, self.time]

    @property
    def numbers(self) -> list[str]:
        return [self.target, *self.regressors]

    def check_present(self, names: Sequence[str], present: Sequence[str], argument: str) -> None:
        """Refuse a table that lacks one of these columns."""
        options = dict.fromkeys(self.ids, "id_col")
        options |= {self.time: "time_col", self.target: "target_col"}
        for name in names:
            if name not in present:
                raise ValueError(
                    f"{argument} has no column {name!r}, which {options.get(name, 'x')} names. "
                    f"Its columns are {list(present)[:30]}."
                )

    def check_id_absent(self, present: Sequence[Any], argument: str) -> None:
        """Before a table is read without ids, refuse one that spells their column differently."""
        expected = {_normalize_name(id): id for id in self.ids}
        for name in present:
            if (id := expected.get(_normalize_name(name))) and name not in (
                self.time,
                *self.numbers,
            ):
                raise ValueError(
                    f"{argument} has no column {id!r}, which id_col names, but it has "
                    f"{name!r}. Rename that column, or drop it if it holds no ids."
                )


def _normalize_name(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


class Style(eqx.Module):
    """What kind of table came in, so that the same kind goes out.

    Attributes:
        index: For each column that came from a pandas index, its name and the level's own.
    """

    library: str = eqx.field(static=True)
    index: tuple[tuple[str, str | None], ...] = eqx.field(static=True)
    id_type: ColumnType | tuple[ColumnType, ...] | None
    time_type: ColumnType | None

    @property
    def id_types(self) -> tuple[Any, ...]:
        return self.id_type if isinstance(self.id_type, tuple) else (self.id_type,)

    def widen_ids(self, frame: nw.DataFrame, columns: Columns, values: list[np.ndarray]) -> "Style":
        """The style with id types that hold `values`, some of which are new in `frame`."""
        kinds = []
        for kind, name, ids in zip(self.id_types, columns.ids, values, strict=True):
            if kind is not None and kind.categories is not None:
                categories = to_id_index(kind.categories).union(to_id_index(ids), sort=False)
                kind = dataclasses.replace(kind, categories=to_numpy(categories))
            elif not _holds_values(self.library, kind, ids):
                is_same_library = frame.implementation.value == self.library
                kind = ColumnType.from_column(frame.get_column(name)) if is_same_library else None
                kind = kind if _holds_values(self.library, kind, ids) else None
            kinds.append(kind)
        return dataclasses.replace(self, id_type=tuple(kinds))

    def build_frame(self, columns: dict[str, nw.Series | np.ndarray]) -> Any:
        """A table of the user's library."""
        series = {
            name: values if isinstance(values, nw.Series) else build_column(self.library, values)
            for name, values in columns.items()
        }
        if self.library != "pandas":
            return nw.from_dict(series).to_native()
        table = pd.DataFrame(
            {k: v.to_native().reset_index(drop=True) for k, v in series.items()}, copy=False
        )
        levels = {name: level for name, level in self.index if name in columns}
        return table.set_index(list(levels)).rename_axis(list(levels.values())) if levels else table


def _holds_values(library: str, kind: ColumnType | None, values: np.ndarray) -> bool:
    """Whether distinct values survive a cast, which a narrow integer or an enum may not allow."""
    try:
        return (
            factorize(build_column(library, values, kind))[1].tolist()
            == to_id_index(values).tolist()
        )
    except Exception:  # Each library has its own errors for a failed cast.
        return False
