"""A place for the examples to run in. A job of your own needs only `create_engine(url)` and `Ledger()`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from confluent_kafka import Producer
from sqlalchemy import Engine, create_engine


@contextmanager
def sandbox(*statements: str) -> Iterator[Engine]:
    """A temporary SQLite file. Events go to ETL_LEDGER_KAFKA if that is set, and else to a throw-away broker."""
    with tempfile.TemporaryDirectory(prefix="etl-ledger-example-") as folder:
        if not os.environ.get("ETL_LEDGER_KAFKA"):
            broker = Producer({"test.mock.num.brokers": 1, "log_level": 0})
            (node,) = broker.list_topics(timeout=30).brokers.values()
            os.environ.update(ETL_LEDGER_KAFKA=f"{node.host}:{node.port}", ETL_LEDGER_SPOOL_DIR=folder)
            os.environ.update(ETL_LEDGER_KAFKA_CONFIG="", ETL_LEDGER_SCHEMA_REGISTRY_URL="")
        engine = create_engine(f"sqlite:///{folder}/warehouse.db")
        sql(engine, *statements)
        try:
            yield engine
        finally:
            engine.dispose()


def sql(engine: Engine, *statements: str) -> None:
    with engine.begin() as conn:
        for statement in statements:
            conn.exec_driver_sql(statement)


def show(engine: Engine, query: str) -> list[tuple[Any, ...]]:
    """Print a query's rows, and return them."""
    with engine.connect() as conn:
        rows = [tuple(row) for row in conn.exec_driver_sql(query)]
    print(f"\n{query}", *rows or ["(no rows)"], sep="\n    ")
    return rows
