"""Ids of any type come back in that type, and different ids stay different."""

import decimal
import io
import tracemalloc
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import jts
from jts import frames
from jts.frames._ids import find_id
from tests.frames.tables import DRIFT, LIBRARIES, W

DECIMALS = [decimal.Decimal("1.5"), decimal.Decimal("2.5")]
ZONED = pd.date_range("2024", periods=2, tz="Europe/Berlin")
ARROW_IDS = [
    (["a", "b"], pa.string_view()),
    ([b"a", b"b"], pa.binary_view()),
    (["a", "b"], pa.dictionary(pa.int8(), pa.string())),
    ([3, 7], pa.dictionary(pa.int32(), pa.int64())),
    (DECIMALS, pa.decimal128(4, 1)),
    (list(ZONED), pa.timestamp("ms", "Europe/Berlin")),
    (list(ZONED.date), pa.date32()),
]
COLUMNS = {"ds": np.tile(np.arange(8), 2), "y": np.append(W, 2 * W)}


def check_round_trip(df, ids):
    jts.save(file := io.BytesIO(), frames.fit(df, **DRIFT))
    fitted = jts.load(file).update(df)
    result = fitted.forecast(1)
    actual, arguments = result["unique_id"], df["unique_id"]
    if isinstance(df, pa.Table):
        assert actual.type == arguments.type and actual.to_pylist() == ids
    else:
        assert actual.dtype == arguments.dtype and list(actual) == ids
    assert_allclose(result["forecast"], [22 + 12 / 7, 44 + 24 / 7])
    assert_allclose(fitted[fitted.ids[1]].model.drift, 24 / 7)


def test_arrow_uuids():
    ids = [uuid.UUID(int=1), uuid.UUID(int=2)]
    column = pa.array(repeat([id.bytes for id in ids]), pa.uuid())
    check_round_trip(pa.table({"unique_id": column, **COLUMNS}), ids)


def repeat(ids):
    return [id for id in ids for _ in range(8)]


@pytest.mark.parametrize(("ids", "dtype"), ARROW_IDS, ids=[str(pair[1]) for pair in ARROW_IDS])
def test_arrow_ids(ids, dtype):
    df = pa.table({"unique_id": pa.array(repeat(ids), dtype), **COLUMNS})
    check_round_trip(df, ids)
    check_round_trip(df.to_pandas(types_mapper=pd.ArrowDtype), ids)


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        ([3, 2**100], pl.Int128),
        ([3, 7], pl.Int128),
        (DECIMALS, pl.Decimal(4, 1)),
        ([False, True], pl.Boolean),
        (list(ZONED), pl.Datetime("us", "Europe/Berlin")),
        (list(ZONED.date), pl.Date),
    ],
)
def test_polars_ids(ids, dtype):
    check_round_trip(
        pl.DataFrame({"unique_id": pl.Series(repeat(ids), dtype=dtype), **COLUMNS}), ids
    )


@pytest.mark.parametrize(
    ("ids", "dtype"),
    [
        (list(pd.period_range("2024", periods=2, freq="Q")), None),
        (list(ZONED), None),
        (list(ZONED), "category"),
        (list(ZONED.date), object),
        ([("a", 1), ("a", 2)], object),
        (["a\0x", "a\0y"], object),
        (["a\0x", "a\0y"], "string[python]"),
        (["a\0x", "a\0y"], None),
        (["caf\udce9", "th\udce9"], object),
    ],
)
def test_pandas_ids(ids, dtype):
    check_round_trip(
        pd.DataFrame({"unique_id": pd.Series(repeat(ids), dtype=dtype), **COLUMNS}), ids
    )


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "ids", [("a", "a "), ("a b", "a\xa0b"), ("a", "\ufeffa"), ("e\u0301", "\xe9")], ids=ascii
)
def test_ids_that_look_alike_are_both_named(library, ids):
    with pytest.raises(ValueError, match="differ only in white space") as caught:
        frames.fit(LIBRARIES[library](pd.DataFrame({"unique_id": repeat(ids), **COLUMNS})))
    assert all(ascii(id) in str(caught.value) for id in ids)


def test_one_long_id_pads_no_other():
    ids = ["x" * 50_000, *map(str, range(99))]
    df = pd.DataFrame(
        {"unique_id": repeat(ids), "ds": np.tile(range(8), 100), "y": np.tile(W, 100)}
    )
    fitted = frames.fit(df, **DRIFT)
    jts.save(file := io.BytesIO(), fitted)
    assert len(file.getvalue()) < 100_000
    with pytest.raises(KeyError):
        fitted["absent"]


def test_a_lookup_does_not_pass_over_every_id():
    ids = np.array([f"s{i:06}" for i in range(100_000)], object)
    tracemalloc.start()
    indices = [find_id(ids, id) for id in ("s000000", "s054321", "s099999")]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert indices == [0, 54_321, 99_999] and peak_bytes < 10_000
    assert find_id(np.array([7, "7"], object), "7") == 1
