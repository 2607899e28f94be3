"""A load that diverts 0.1% of its rows, against plain bulk inserts of clean rows and a savepoint a row.

Every contender writes the same dicts, made as it goes, to a new table with a primary key, a foreign key and a check.
"""

import multiprocessing
import random
import resource
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import date
from decimal import Decimal
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, MetaData, Table, create_engine, make_url
from sqlalchemy.exc import DataError, IntegrityError

from etl_ledger import Ledger
from etl_ledger.load import load_rows

ONE_BAD_IN = 1000
COLUMNS = ("id", "customer_id", "status", "amount", "ordered_on", "note")
FAULTS: list[dict[str, Any]] = [
    {"status": "far too long for it"},
    {"amount": Decimal("1e12")},
    {"ordered_on": None},
    {"customer_id": -1},
    {"id": 0},
    {"amount": Decimal(-1)},
]


def orders(count: int, *, dirty: bool) -> Iterator[dict[str, Any]]:
    """The bad rows fall at random, and break each kind of constraint in turn."""
    bad = random.Random(1).sample(range(1, count), count // ONE_BAD_IN if dirty else 0)
    faults = {place: FAULTS[number % len(FAULTS)] for number, place in enumerate(bad)}
    amount, day = Decimal("19.99"), date(2026, 12, 31)
    for n in range(count):
        row = {"id": n, "customer_id": n % 1000, "status": "open", "amount": amount, "ordered_on": day, "note": f"#{n}"}
        yield row | faults[n] if n in faults else row


@contextmanager
def _new_table(url: str) -> Iterator[tuple[Engine, str]]:
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg"))
    schema = f"bench_{uuid.uuid4().hex[:10]}"
    with engine.begin() as conn:
        conn.exec_driver_sql(
            f"""CREATE SCHEMA {schema};
            CREATE TABLE {schema}.customers (id integer PRIMARY KEY);
            INSERT INTO {schema}.customers SELECT generate_series(0, 999);
            CREATE TABLE {schema}.orders (
                id bigint PRIMARY KEY, customer_id integer NOT NULL REFERENCES {schema}.customers, status varchar(10),
                amount numeric(10, 2) CHECK (amount > 0), ordered_on date NOT NULL, note text)"""
        )
    try:
        yield engine, schema
    finally:
        with engine.begin() as conn:
            conn.exec_driver_sql(f"DROP SCHEMA {schema} CASCADE")
        engine.dispose()


def _load(engine: Engine, schema: str, count: int) -> int:
    with Ledger().run("benchmark_load") as job:
        return load_rows(job, engine, f"{schema}.orders", orders(count, dirty=True)).rejected


def _executemany(engine: Engine, schema: str, count: int) -> int:
    rows = orders(count, dirty=False)
    with engine.begin() as conn:
        insert = Table("orders", MetaData(), schema=schema, autoload_with=conn).insert()
        while chunk := list(islice(rows, 10_000)):
            conn.execute(insert, chunk)
    return 0


def _copy(engine: Engine, schema: str, count: int) -> int:
    with engine.begin() as conn, conn.connection.cursor().copy(f"COPY {schema}.orders FROM STDIN") as copy:
        for values in map(itemgetter(*COLUMNS), orders(count, dirty=False)):
            copy.write_row(values)
    return 0


def _savepoints(engine: Engine, schema: str, count: int) -> int:
    refused = 0
    with engine.begin() as conn:
        insert = Table("orders", MetaData(), schema=schema, autoload_with=conn).insert()
        for row in orders(count, dirty=True):
            try:
                with conn.begin_nested():
                    conn.execute(insert, row)
            except (DataError, IntegrityError):
                refused += 1
    return refused


def _seconds(url: str, write: Callable[[Engine, str, int], int], count: int) -> float:
    with _new_table(url) as (engine, schema):
        began = time.perf_counter()
        refused = write(engine, schema, count)
        seconds = time.perf_counter() - began
        with engine.connect() as conn:
            stored = conn.exec_driver_sql(f"SELECT count(*) FROM {schema}.orders").scalar()
    expected = count // ONE_BAD_IN if write in (_load, _savepoints) else 0
    if (refused, stored) != (expected, count - expected):
        raise RuntimeError(f"{write.__name__} stored {stored} and refused {refused} of {count} rows")
    return seconds


def _load_alone(url: str, count: int) -> tuple[float, float]:
    """Seconds, and this process's peak memory in MB."""
    seconds = _seconds(url, _load, count)
    if (status := Path("/proc/self/status")).exists():  # on Linux, ru_maxrss starts from the parent's peak
        return seconds, int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)


def _in_new_process(url: str, count: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_load_alone, url, count).result()


def run(postgres_url: str, rows: int = 1_000_000) -> dict[str, float]:
    """The load's time includes publishing its rejects, to the Kafka that the environment names."""
    tenth = rows // 10
    load, peak = _in_new_process(postgres_url, rows)
    executemany, copy = (_seconds(postgres_url, write, rows) for write in (_executemany, _copy))
    savepoints = _seconds(postgres_url, _savepoints, tenth) * rows / tenth
    return {
        "rows": rows,
        "load_seconds": load,
        "executemany_clean_seconds": executemany,
        "copy_clean_seconds": copy,
        "savepoint_per_row_seconds_scaled_from_a_tenth": savepoints,
        "load_over_executemany": load / executemany,
        "load_over_copy": load / copy,
        "savepoint_per_row_over_load": savepoints / load,
        "peak_memory_mb_at_a_tenth": _in_new_process(postgres_url, tenth)[1],
        "peak_memory_mb": peak,
    }
