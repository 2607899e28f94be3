"""The lock on corrections, and how one ends."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime

from sqlalchemy import Connection, Text, cast, select

from etl_ledger.rules import corrections as rules
from etl_ledger.rules.corrections import CorrectionState
from etl_ledger.store.db import sql
from etl_ledger.store.tables import corrections

ROWS_A_TRANSACTION = 1000

HAS_OFFER = "it goes back unchanged, though this same row has been corrected before"
BY_A_PERSON = "withdrawn by "

Outcome = tuple[CorrectionState, str | None]  # with its reason

_c = corrections.c


def lock(conn: Connection) -> None:
    """Whatever changes corrections holds it. Take it after any dataset's."""
    sql.lock(conn, "corrections")


def end(conn: Connection, outcomes: Mapping[int, Outcome]) -> None:
    """The values that a job redacts are kept only for as long as a repair may need them."""
    alike = defaultdict(list)
    for id_, outcome in outcomes.items():
        alike[outcome].append(id_)
    for (state, reason), ids in alike.items():
        ending = corrections.update().where(sql.one_of(conn, _c.id, ids))
        conn.execute(ending.values(state=state, reason=reason, ended_at=datetime.now(UTC)))
    if not outcomes:
        return
    secret = select(_c.id).where(sql.one_of(conn, _c.id, list(outcomes)), cast(_c.hidden, Text) != "[]")
    for id_ in conn.scalars(secret).all():
        row, hidden = conn.execute(select(_c.row_after, _c.hidden).filter_by(id=id_)).one()
        clean = rules.write(rules.hide(rules.read(row), hidden))
        conn.execute(corrections.update().filter_by(id=id_).values(row_after=clean))
