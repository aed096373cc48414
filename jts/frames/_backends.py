"""Where dataframe libraries differ: numbering a column's values, and rebuilding its type."""

import datetime
from typing import Any

import equinox as eqx
import narwhals as nw
import numpy as np
import pandas as pd
from jaxtyping import Int

_ARROW_PREFIX = "arrow:"


def factorize(column: nw.Series) -> tuple[Int[np.ndarray, "rows"], pd.Index]:
    """A column's different values, and the index of each row's among them. Nulls get -1."""
    native = column.to_native()
    if column.implementation.is_pandas():
        return _factorize_pandas(native)
    if not column.implementation.is_polars():
        return _factorize_arrow(native)
    is_wide = column.dtype in (nw.Int128, nw.UInt128)
    if is_wide or not (column.dtype.is_integer() or column.dtype in (nw.Date, nw.Datetime)):
        return _factorize_polars(native)
    codes, distinct_values = pd.factorize(column.to_numpy())
    values = pd.Index(distinct_values)
    if zone := getattr(column.dtype, "time_zone", None):
        values = values.tz_localize("UTC").tz_convert(zone)
    return codes, values


def _factorize_pandas(column: pd.Series) -> tuple[Int[np.ndarray, "rows"], pd.Index]:
    if isinstance(column.dtype, pd.ArrowDtype):
        return _factorize_arrow(column.array.__arrow_array__())
    if column.dtype == object or getattr(column.dtype, "storage", None) == "python":
        objects = np.asarray(column.array)
        if _has_colliding_text(objects):  # One null makes pandas hash the Python objects.
            objects = np.append(objects, np.nan)
        codes, values = pd.factorize(objects)
        return codes[: len(column)], pd.Index(values, dtype=object)
    codes, values = pd.factorize(column)
    if isinstance(values, pd.CategoricalIndex):
        values = values.categories[values.codes]
    return codes, values


def _has_colliding_text(objects: np.ndarray) -> bool:
    """Whether strings hold a NUL or a surrogate escape, which pandas' C string hash confuses."""
    try:
        chunks = np.array_split(objects, len(objects) // 4096 + 1)
        return any(b"\0" in "".join(chunk.tolist()).encode() for chunk in chunks)
    except UnicodeEncodeError:
        return True
    except TypeError:  # That hash is used only if every value is a string.
        return False


def _factorize_polars(column: Any) -> tuple[Int[np.ndarray, "rows"], pd.Index]:
    """Polars numbers the rows, so that only distinct values become Python objects."""
    import polars as pl

    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        numbers = (
            column.cast(pl.Categorical) if column.dtype == pl.String else column
        ).to_physical()
    else:
        numbers = (column.fill_nan(None) if column.dtype.is_float() else column).rank("dense")
    codes, distinct_values = pd.factorize(numbers.to_numpy())
    examples = np.zeros(len(distinct_values) + 1, int)
    examples[codes] = np.arange(len(codes))
    return codes, pd.Index(column.gather(examples[:-1]).to_list())


def _factorize_arrow(column: Any) -> tuple[Int[np.ndarray, "rows"], pd.Index]:
    import pyarrow as pa

    if pa.types.is_null(column.type):
        return np.full(len(column), -1), pd.Index([])
    if pa.types.is_dictionary(column.type):  # Decoding needs a kernel that views lack.
        column = column.cast(pa.dictionary(column.type.index_type, _get_plain_type(column.type)))
    encoded = column.cast(_get_plain_type(column.type)).combine_chunks().dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy().astype(int)
    values = pd.Index(encoded.dictionary.to_pandas(date_as_object=False))
    if values.hasnans:  # To Arrow, NaN is a value.
        renumbered, values = values.factorize()
        codes = np.append(renumbered, -1)[codes]
    return codes, values


def _get_plain_type(dtype: Any) -> Any:
    """The Arrow type that holds the same values, and that every kernel supports."""
    import pyarrow as pa

    dtype = dtype.value_type if pa.types.is_dictionary(dtype) else dtype
    dtype = getattr(dtype, "storage_type", dtype)  # An extension type, such as a UUID.
    plain_types = {"string": pa.large_string(), "binary": pa.large_binary()}
    return plain_types.get(str(dtype).removesuffix("_view"), dtype)


def get_zone_name(zone: Any) -> str | None:
    """A time zone as text that pandas reads back."""
    if zone is None:
        return None
    if hasattr(zone, "_filename"):
        return f"dateutil/{zone._filename}"
    offset = zone.utcoffset(None)
    return str(zone if offset is None else datetime.timezone(offset))


class ColumnType(eqx.Module):
    """A column's type in its own library, as plain data, so that a saved fit still knows it.

    Attributes:
        name: The dtype's name in pandas. For Polars and PyArrow, an Arrow schema in hexadecimal,
            and for an Arrow type in pandas the same after "arrow:".
        categories: Those of a pandas categorical.
    """

    name: str = eqx.field(static=True)
    categories: np.ndarray | None = None
    ordered: bool = eqx.field(static=True, default=False)

    @classmethod
    def from_column(cls, column: nw.Series) -> "ColumnType":
        if not column.implementation.is_pandas():
            empty = column.head(0).to_frame().to_native()
            if column.implementation.is_polars():
                return cls(empty.write_ipc(None).getvalue().hex())
            return cls(empty.schema.remove_metadata().serialize().to_pybytes().hex())
        dtype = column.to_native().dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return cls(str(dtype.categories.dtype), to_numpy(dtype.categories), bool(dtype.ordered))
        if isinstance(dtype, pd.DatetimeTZDtype):
            return cls(f"datetime64[{dtype.unit}, {get_zone_name(dtype.tz)}]")
        if isinstance(dtype, pd.ArrowDtype):
            import pyarrow as pa

            schema = pa.schema([("", dtype.pyarrow_dtype)])
            return cls(_ARROW_PREFIX + schema.serialize().to_pybytes().hex())
        return cls(f"string[{dtype.storage}]" if str(dtype) == "string" else str(dtype))


def to_numpy(values: pd.Index) -> np.ndarray:
    """Values as a NumPy array. Text is held as objects, so that one long id pads no other."""
    if values.inferred_type in ("integer", "floating", "boolean"):
        values = values.infer_objects()
    return np.asarray(values)


def build_column(
    library: str, values: Any, kind: ColumnType | None = None, indices: np.ndarray | None = None
) -> nw.Series:
    """`values[indices]` as a column of some library, with a null for NaN or an index of -1."""
    if library != "pandas" and values.dtype == object and pd.Timestamp in map(type, values[:1]):
        values = pd.DatetimeIndex(values)
    build = {"pandas": _build_pandas, "polars": _build_polars, "pyarrow": _build_arrow}[library]
    return nw.from_native(build(values, kind, indices), series_only=True)


def _build_polars(values: Any, kind: ColumnType | None, indices: np.ndarray | None) -> Any:
    import polars as pl

    zone = getattr(values, "tz", None)
    values = np.asarray(values.tz_convert(None) if zone else values)
    dtype = None if kind is None else pl.read_ipc(bytes.fromhex(kind.name)).dtypes[0]
    if values.dtype == object:
        column = pl.Series(values.tolist(), dtype=dtype)
    else:
        column = pl.Series(values.astype("M8[ms]") if values.dtype == "M8[s]" else values)
    column = column.fill_nan(None) if values.dtype.kind == "f" else column
    if dtype is not None:
        column = column.cast(dtype)
    elif zone:
        name, offset = str(get_zone_name(zone)), zone.utcoffset(None)
        if offset is not None:  # Polars has fixed offsets only for whole hours.
            hours, rest = divmod(int(offset.total_seconds()), 3600)
            name = "UTC" if rest or not hours else f"Etc/GMT{-hours:+d}"
        column = column.dt.replace_time_zone("UTC").dt.convert_time_zone(name)
    if indices is None:
        return column
    return column.gather(pl.Series(indices).replace(-1, None) if (indices < 0).any() else indices)


def _build_arrow(values: Any, kind: ColumnType | None, indices: np.ndarray | None) -> Any:
    import pyarrow as pa

    dtype = None
    if kind is not None:
        schema = bytes.fromhex(kind.name.removeprefix(_ARROW_PREFIX))
        dtype = pa.ipc.read_schema(pa.py_buffer(schema)).types[0]
    column = pa.array(values, from_pandas=True)
    if dtype is not None:
        column = column.cast(_get_plain_type(dtype))
        column = column.dictionary_encode() if pa.types.is_dictionary(dtype) else column
    column = column if indices is None else column.take(pa.array(indices, mask=indices < 0))
    return pa.chunked_array([column if dtype is None else column.cast(dtype)])


def _build_pandas(values: Any, kind: ColumnType | None, indices: np.ndarray | None) -> pd.Series:
    if kind is not None and kind.name.startswith(_ARROW_PREFIX):
        return pd.Series(pd.arrays.ArrowExtensionArray(_build_arrow(values, kind, indices)))
    column = pd.Series(values, dtype=object if values.dtype == object else None, copy=False)
    if kind is not None:
        column = _cast_pandas(column, kind)
    if indices is None or not (indices < 0).any():
        return column if indices is None else column.take(indices)
    column = column.convert_dtypes() if column.dtype.kind in "iub" else column
    return pd.Series(column.array.take(indices, allow_fill=True), dtype=column.dtype)


def _cast_pandas(column: pd.Series, kind: ColumnType) -> pd.Series:
    if column.dtype.kind == "M" and kind.name.startswith("period"):
        return column.dt.to_period(pd.PeriodDtype(kind.name).freq)
    if column.dtype.kind == "M" and kind.name == "object":
        return column.dt.date
    column = column.astype(kind.name)
    if kind.categories is None:
        return column
    categories = pd.Index(kind.categories, dtype=kind.categories.dtype).astype(kind.name)
    return column.astype(pd.CategoricalDtype(categories, kind.ordered))
