"""Each row says which run loaded it and when, and a load that is not complete is rolled back."""

from sandbox import sandbox, show

from etl_ledger import Ledger
from etl_ledger.load import LoadAborted, load_rows

STAMPS = {"run_id_column": "run_id", "loaded_at_column": "loaded_at"}

with sandbox("CREATE TABLE trades (id INTEGER PRIMARY KEY, run_id TEXT, loaded_at TIMESTAMP)") as engine:
    with Ledger().run("example_lineage") as monday:
        print(load_rows(monday, engine, "trades", [{"id": 1}, {"id": 2}], expected_rows=2, **STAMPS))

    try:
        with Ledger().run("example_lineage") as tuesday:  # its file's trailer says 3 rows, and it was cut short
            load_rows(tuesday, engine, "trades", [{"id": 3}], expected_rows=3, **STAMPS)
    except LoadAborted as error:
        print(error)

    assert [row[:2] for row in show(engine, "SELECT * FROM trades")] == [(1, monday.run_id), (2, monday.run_id)]
