"""Delete the corrections of an erased key: those of its records, and those that gave another row that key."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, Text, and_, cast, or_, select

from etl_ledger.rules import corrections as rules
from etl_ledger.rules.corrections import SENT
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.keys import Key
from etl_ledger.store.repair import ending
from etl_ledger.store.tables import corrections

_c = corrections.c


class Changed(NamedTuple):
    ids: list[int]  # of those in previews
    earlier_keys: list[tuple[Key, str]]  # with the job, of those that were sent back


def changed_to(conn: Connection, forms: Sequence[Key], job: str | None) -> Changed:
    """The corrections that gave another record's row this key."""
    row = cast(_c.row_after, Text)
    has_values = (
        and_(*(row.contains(msgspec.json.encode(value).decode()[1:-1], autoescape=True) for value in form.values()))
        for form in forms
    )
    query = select(_c.id, _c.state, _c.job, _c.record_key, _c.row_after).where(or_(*has_values))
    found = Changed([], [])
    for one in conn.execute(query.filter_by(job=job) if job else query, execution_options={"yield_per": 100}):
        own = keys.filled(one.record_key)
        if own not in forms and keys.filled(rules.key_in(rules.read(one.row_after), one.record_key, ())) in forms:
            if one.state not in SENT:
                found.ids.append(one.id)
            elif (own, one.job) not in found.earlier_keys:
                found.earlier_keys.append((own, one.job))
    return found


def delete(conn: Connection, record_ids: Sequence[bytes], ids: Sequence[int] = ()) -> int:
    """With the datasets locked, so that no preview is made of a record that is going."""
    ending.lock(conn)
    these = sql.one_of(conn, _c.record_id, record_ids) | sql.one_of(conn, _c.id, ids)
    return conn.execute(corrections.delete().where(these)).rowcount
