"""What is kept for a run beside its events: heartbeats, its processes' contributions, and the datasets that it checks.

A run may have any number of each, so each is a row of the table `heartbeats`, and is read only when it is needed.
A step's heartbeats are under the step's name, and the others under a prefix that starts with RESERVED.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.model import RunKey
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.event_log import of_run
from etl_ledger.store.tables import heartbeats

RESERVED = "\x01"
CONTRIBUTIONS = f"{RESERVED}contribution "
STEP_CONTRIBUTIONS = f"{RESERVED}step "
CHECKS = f"{RESERVED}check "
STEP_CHECKS = f"{RESERVED}step-check "
FAILED_CHECKS = f"{RESERVED}failed-checks "
STEPS = ""

_PAGE = 500
_name = heartbeats.c.step


def read(conn: Connection, run: RunKey, prefix: str, names: Iterable[str]) -> dict[str, str]:
    """The JSON text of each of these notes that exists."""
    found: dict[str, str] = {}
    for some in sql.chunks([prefix + name for name in names], _PAGE):
        query = select(_name, heartbeats.c.events).where(of_run(heartbeats, run), _name.in_(some))
        found |= {name.removeprefix(prefix): text for name, text in conn.execute(query)}
    return found


def read_all(conn: Connection, run: RunKey, prefix: str) -> Iterator[tuple[str, str]]:
    query = select(_name, heartbeats.c.events).where(of_run(heartbeats, run)).order_by(_name).limit(_PAGE)
    query = query.where(_name < f"{prefix[:-1]}!" if prefix else ~_name.startswith(RESERVED))  # "!" follows " "
    after = prefix
    while page := conn.execute(query.where(_name > after)).all():
        yield from ((name.removeprefix(prefix), text) for name, text in page)
        if len(page) < _PAGE:
            return
        after = page[-1].step


def write(conn: Connection, run: RunKey, prefix: str, notes: Mapping[str, Any]) -> None:
    rows = (
        {"job": run[0], "run_id": run[1], "step": prefix + name, "events": msgspec.json.encode(note).decode()}
        for name, note in notes.items()
    )
    sql.upsert(conn, heartbeats, rows, replace=["events"])
