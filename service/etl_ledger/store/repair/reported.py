"""Which of a repair's rows each of its rejects is about."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from etl_ledger.events.model import RunKey
from etl_ledger.rules import corrections as rules
from etl_ledger.store import keys
from etl_ledger.store.db import sizes, sql
from etl_ledger.store.keys import Key
from etl_ledger.store.tables import corrections, reject_causes, reject_origins, reject_rows

_c, _g, _o, _r = corrections.c, reject_causes.c, reject_origins.c, reject_rows.c
_WITH_KEYS = [_c.id, _c.record_id, _c.record_key, _c.row_after, _c.hidden]


class Reported(NamedTuple):
    """What the repair has said of one row."""

    withheld: set[int]  # the ids of its rejects
    codes: set[str]
    records: set[bytes]  # those that its rejects and flags belong to


class _Name(NamedTuple):
    """A key that a correction's row may be reported under."""

    id: int
    record_id: bytes
    key: Key


def by_correction(
    conn: Connection, family: Sequence[RunKey], span: tuple[datetime, datetime] | None, ids: Sequence[int]
) -> dict[int, Reported]:
    """By a row's key, as it was or as it is corrected, in any job and dataset. The repair is the first of `family`."""
    if not span:
        return {}
    names = _names(conn, ids)
    code = select(_g.code).where(_g.group_id == _o.group_id, _g.position == 0).scalar_subquery().label("code")
    query = select(_r.id, _r.occurred_at, _r.key_hash, _r.record_key, _o.job, _o.dataset, _o.disposition, code)
    query = query.where(sql.one_of(conn, _r.key_hash, list(names)), _r.occurred_at.between(*span))
    found: defaultdict[int, Reported] = defaultdict(lambda: Reported(set(), set(), set()))
    for reject in conn.execute(query.where(_o.id == _r.origin_id, sql.one_of_runs(reject_origins, family))).all():
        key = msgspec.json.decode(reject.record_key)
        record_id = keys.record_id(reject.job, reject.dataset, key)
        for name in names[reject.key_hash]:
            if name.record_id == record_id or (
                rules.same_key(name.key, key) and not _is_anothers(conn, family[0], reject, record_id, name.id)
            ):
                found[name.id].records.add(record_id)
                if reject.disposition != "FLAGGED":
                    found[name.id].withheld.add(reject.id)
                    found[name.id].codes.add(reject.code or "no code")
    return found


def _names(conn: Connection, ids: Sequence[int]) -> dict[int | None, list[_Name]]:
    names = defaultdict(list)
    while ids:
        part = sizes.fitting(conn, _WITH_KEYS, ids)
        for one in sizes.rows_by_id(conn, _c.id, _WITH_KEYS, part):
            corrected = rules.key_in(rules.read(one.row_after), one.record_key, one.hidden)
            for key in [one.record_key, *([corrected] if corrected != one.record_key else [])]:
                names[keys.value_hash(key.values())].append(_Name(one.id, one.record_id, key))
        ids = ids[len(part) :]
    return names


def _is_anothers(conn: Connection, run: RunKey, reject: Any, record_id: bytes, id_: int) -> bool:
    """Where a row has been given the key of another in the same repair, only its values tell the two apart."""
    taken_by = conn.execute(select(_c.job, _c.run_id).where(_c.record_id == record_id)).all()
    if run not in map(tuple, taken_by):
        return False
    rejected = conn.scalar(select(_r.record).where(_r.id == reject.id, _r.occurred_at == reject.occurred_at))
    return not rules.same_cells(rules.read(rejected), rules.read(conn.scalar(select(_c.row_after).filter_by(id=id_))))
