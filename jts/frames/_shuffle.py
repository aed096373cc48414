"""Moving the rows of Dask dataframes so that each series is whole, and always in one partition."""

from typing import Any, NamedTuple

import pandas as pd

from jts.frames._columns import Columns


class Partitioning(NamedTuple):
    """Which partition each id belongs to.

    Attributes:
        id_types: The type of each id column's values. Equal ids hash alike only in one type.
        categories: The type to restore for each id column that was categorical.
    """

    size: int
    id_types: dict[str, Any]
    categories: dict[str, Any]

    @classmethod
    def from_table(cls, df: Any, columns: Columns) -> "Partitioning":
        """Dask's shuffles lose categories that differ between partitions, so ids become values."""
        id_types, categories = {name: df[name].dtype for name in columns.ids}, {}
        for name, kind in id_types.items():
            if isinstance(kind, pd.CategoricalDtype):
                is_known = df[name].cat.known
                id_types[name] = kind.categories.dtype if is_known else object
                categories[name] = kind if is_known else "category"
        # A total needs all of its series.
        return cls(1 if columns.totals else df.npartitions, id_types, categories)

    def describe(self) -> dict[str, Any]:
        """Plain data for a file."""
        names = {name: str(pd.api.types.pandas_dtype(kind)) for name, kind in self.id_types.items()}
        return {"count": self.size, "id_types": names, "categories": list(self.categories)}

    @classmethod
    def from_description(cls, fields: dict[str, Any]) -> "Partitioning":
        categories = dict.fromkeys(fields["categories"], "category")
        return cls(fields["count"], fields["id_types"], categories)

    def select(self, table: Any, columns: Columns, names: list[str] | None, argument: str) -> Any:
        """These columns of a table, or all of them, with its ids in their types."""
        table = open_dask_table(table, columns, argument)
        columns.check_present(names or columns.keys, list(table.columns), argument)
        table = table if names is None else table[names]
        # The ids of totals have nulls, and one partition needs no hashes.
        return table if names is None and self.size == 1 else table.astype(self.id_types)

    def shuffle(self, table: Any, columns: Columns, names: list[str] | None, argument: str) -> Any:
        """`select`, with each row moved to the partition of its id."""
        table = self.select(table, columns, names, argument)
        if self.size == 1:
            return table.repartition(npartitions=1)
        # Known divisions do not save the shuffle: those of Parquet files can share an id.
        return table.shuffle(columns.ids, ignore_index=True, npartitions=self.size)

    def restore_categories(self, table: Any) -> Any:
        return table.astype(self.categories) if self.categories else table


def open_dask_table(table: Any, columns: Columns, argument: str) -> Any:
    """A Dask dataframe, with any key that its index holds moved to a column."""
    import dask.dataframe as dd

    if isinstance(table, pd.DataFrame):
        table = dd.from_pandas(table, npartitions=1, sort=False)
    if not isinstance(table, dd.DataFrame):
        raise TypeError(f"With Dask, {argument} must be a Dask or pandas dataframe.")
    name = table.index.name
    return table.reset_index() if name in columns.keys and name not in table.columns else table
