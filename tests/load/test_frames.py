"""A load takes any frame."""

import duckdb
import polars
import pyarrow
import pytest

COLUMNS = {"ID": [1, 2, 3], "x": [0.5, float("nan"), -1.0]}
FRAMES = {
    "lazy Polars": polars.LazyFrame,
    "Arrow": pyarrow.table,
    "DuckDB": lambda columns: duckdb.from_arrow(pyarrow.table(columns)),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_load_takes_any_frame(job, kind):
    job.sql("CREATE TABLE t (id INTEGER PRIMARY KEY, x FLOAT CHECK (x > 0))")
    job.load(FRAMES[kind](COLUMNS))
    assert (job.sql("SELECT * FROM t ORDER BY 1"), list(job.errors())) == ([(1, 0.5), (2, None)], ["3"])
