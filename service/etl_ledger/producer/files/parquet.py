"""A Parquet file's rows, with the values that the library finds in a frame of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import IO, Any

from etl_ledger.adapters.files.table import Line, Table
from etl_ledger.errors import LedgerError
from etl_ledger.producer.frames import reportable_rows

_ROWS_AT_A_TIME = 1000
_BYTES_AT_A_TIME = 2**20


def read(raw: IO[bytes]) -> tuple[int, Table]:
    """The number of its rows, and the rows."""
    try:
        parquet = import_module("pyarrow.parquet")
    except ImportError:
        raise LedgerError("reading Parquet needs pyarrow: pip install pyarrow") from None
    with _arrows_faults():
        file = parquet.ParquetFile(raw, buffer_size=_BYTES_AT_A_TIME, pre_buffer=False)
    return file.metadata.num_rows, Table(None, _lines(file))


@contextmanager
def _arrows_faults() -> Iterator[None]:
    try:
        yield
    except (import_module("pyarrow").ArrowException, OSError) as error:
        raise LedgerError(f"it cannot be read as Parquet: {str(error).splitlines()[0]}") from None


def _lines(file: Any) -> Iterator[Line]:
    with _arrows_faults():
        # pandas writes an index of evenly spaced numbers only as its start and step, and a named one is often the key.
        indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
        ranges = [index for index in indexes if isinstance(index, dict) and index.get("name")]
        as_table = import_module("pyarrow").Table.from_batches
        batches = file.iter_batches(_ROWS_AT_A_TIME, use_threads=False)
        for done, row in enumerate(row for batch in batches for row in reportable_rows(as_table([batch]))):
            index = {str(one["name"]): one["start"] + one["step"] * done for one in ranges}
            yield Line(done + 1, index | row, typed=True)
