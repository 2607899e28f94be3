"""The datasets that a run says it checks, each with the last time that it said so."""

from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from etl_ledger.events.model import JobStatus, RunKey
from etl_ledger.rules.declared import Declared, time_of
from etl_ledger.rules.run_state import within
from etl_ledger.store.ingest.runs import side_data
from etl_ledger.store.ingest.runs.side_data import CHECKS

_ANY = "checks"  # among a run's declared fields, so that a run with none costs no query
_INLINE = "checked:"  # revision 0001 kept each dataset there, under this prefix

_decode = msgspec.json.Decoder(datetime).decode


def note(conn: Connection, run: RunKey, declared: Declared, new: Iterable[JobStatus]) -> None:
    inline = [name for name in declared if name.startswith(_INLINE)]
    said = [(time_of(declared, name), name.removeprefix(_INLINE)) for name in inline]
    said += [(event.occurred_at, event.checked_dataset) for event in new if event.checked_dataset]
    if not said:
        return
    for name in inline:
        del declared[name]
    declared[_ANY] = ["", True]
    latest = {name: moment for moment, name in sorted(said)}
    for name, text in side_data.read(conn, run, CHECKS, latest).items():
        latest[name] = max(latest[name], _decode(text))
    side_data.write(conn, run, CHECKS, latest)


def between(
    conn: Connection, run: RunKey, declared: Declared, since: datetime | None, until: datetime | None
) -> Iterator[str]:
    for name, text in side_data.read_all(conn, run, CHECKS) if _ANY in declared else ():
        if within(_decode(text), since, until):
            yield name
