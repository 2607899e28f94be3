"""The same input under each strategy, and under a limit."""

from sandbox import sandbox, show, sql

from etl_ledger import Ledger
from etl_ledger.load import LoadAborted, in_range, load_rows

READINGS = [
    {"id": 1, "celsius": 21},
    {"id": 2, "celsius": 400},  # fails the check
    {"id": 3, "celsius": None},  # the database refuses it
    {"id": 4, "celsius": 19},
]
CASES = [
    ({"on_error": "stop"}, []),
    ({"on_error": "reject"}, [(1, None), (4, None)]),
    ({"on_error": "report"}, [(1, None), (2, None), (4, None)]),
    ({"on_error": "flag", "flag_column": "errors"}, [(1, None), (2, "OUT_OF_RANGE"), (4, None)]),
    ({"on_error": "gather"}, []),
    ({"on_error": "reject", "max_error_ratio": 0.25}, []),
]

with sandbox("CREATE TABLE readings (id INTEGER PRIMARY KEY, celsius INTEGER NOT NULL, errors TEXT)") as engine:
    for options, expected in CASES:
        print(f"\n== {options}")
        try:
            with Ledger().run("example_strategies") as run:
                checks = [in_range("celsius", min=-90, max=60)]
                print(load_rows(run, engine, "readings", READINGS, checks=checks, **options))
        except LoadAborted as error:
            print(error)
        assert show(engine, "SELECT id, errors FROM readings") == expected
        sql(engine, "DELETE FROM readings")
