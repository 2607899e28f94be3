"""Delete the corrections of an erased key: those of its records, and those that gave another row that key."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, Text, and_, cast, or_, select

from etl_ledger.rules import corrections as rules
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.keys import Key
from etl_ledger.store.repair import ending
from etl_ledger.store.tables import corrections

_c = corrections.c


def changed_to(conn: Connection, forms: Sequence[Key], job: str | None) -> list[int]:
    row = cast(_c.row_after, Text)
    has_values = (
        and_(*(row.contains(msgspec.json.encode(value).decode()[1:-1], autoescape=True) for value in form.values()))
        for form in forms
    )
    query = select(_c.id, _c.record_key, _c.row_before, _c.row_after).where(or_(*has_values))
    return [
        id_
        for id_, key, before, after in conn.execute(query.filter_by(job=job) if job else query).yield_per(100)
        if keys.filled(rules.key_after(key, rules.read(before), rules.read(after), ())) in forms
    ]


def delete(conn: Connection, record_ids: Sequence[bytes], ids: Sequence[int] = ()) -> int:
    """With the datasets locked, so that no preview is made of a record that is going."""
    ending.lock(conn)
    these = sql.one_of(conn, _c.record_id, record_ids) | sql.one_of(conn, _c.id, ids)
    return conn.execute(corrections.delete().where(these)).rowcount
