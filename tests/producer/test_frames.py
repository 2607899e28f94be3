"""Data frames as rows, for the library and for loads."""

from datetime import date
from decimal import Decimal

import duckdb
import pandas
import polars
import pyarrow
import pytest

from etl_ledger.producer.frames import frame_rows, is_frame

ROWS = [
    {"id": 2**60 + 1, "rate": 0.5, "price": Decimal("1.50"), "day": date(2026, 1, 2), "name": None},
    {"id": 2, "rate": 2.0, "price": None, "day": None, "name": "b"},
]
FRAMES = {
    "pandas": pandas.DataFrame,
    "pandas with its key as the index": lambda rows: pandas.DataFrame(rows).set_index("id"),
    "pandas with the index as a column too": lambda rows: pandas.DataFrame(rows).set_index("id", drop=False),
    "polars": polars.DataFrame,
    "lazy polars": polars.LazyFrame,
    "arrow": pyarrow.Table.from_pylist,
    "arrow batch": pyarrow.RecordBatch.from_pylist,
    "arrow stream": lambda rows: pyarrow.Table.from_pylist(rows).to_reader(),
    "duckdb": lambda rows: duckdb.from_arrow(pyarrow.Table.from_pylist(rows)),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_each_column_keeps_its_own_type(kind):
    frame = FRAMES[kind](ROWS)
    assert is_frame(frame)
    assert repr(list(frame_rows(frame))) == repr(ROWS)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pandas.DataFrame([[1, 2]], columns=["id", "id"]),
        lambda: pyarrow.table([[1], [2]], names=["id", "id"]),
        lambda: duckdb.sql("SELECT 1 AS id, 2 AS id"),
    ],
)
def test_a_repeated_column_name_loses_no_value(make):
    assert list(frame_rows(make())) == [{"id": 1, "id.1": 2}]


def test_other_things_are_not_frames():
    assert not any(map(is_frame, [ROWS, iter(ROWS), pandas.Series([1]), polars.Series([1]), None]))
