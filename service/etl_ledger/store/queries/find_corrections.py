"""Finding what people have sent back, and what their previews hold."""

from collections.abc import Sequence
from datetime import datetime
from typing import Self

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, func, select

from etl_ledger.errors import NotFound
from etl_ledger.rules import corrections as rules
from etl_ledger.rules.corrections import IN_PREVIEW, SENT, UNDER_WAY, Change, CorrectionState, SentState
from etl_ledger.store.db import sql
from etl_ledger.store.queries.find_rejects import equal, owned_by
from etl_ledger.store.queries.paging import PAGE_SIZE, Filter, Id, Page, place_of, sized_page
from etl_ledger.store.queries.results import AnyRow, from_columns
from etl_ledger.store.tables import audit_log, corrections

SEND_BACK = "send-back"  # its action in audit_log

_c = corrections.c
_SHOWN = [column for column in _c if column.name not in ("preview", "source_digest", "ticket")]


class Correction(Struct, frozen=True):
    """A row that was sent back, or is in a preview. `run_id` is the last repair that took it."""

    id: int
    record_id: str | None
    job: str | None
    dataset: str | None
    record_key: dict[str, str | None]
    state: CorrectionState
    reason: str | None
    changes: list[Change]
    actor: str
    at: datetime
    note: str | None
    run_id: str | None
    ended_at: datetime | None

    @classmethod
    def from_row(cls, row: AnyRow) -> Self:
        changes = rules.changes(rules.read(row.row_before), rules.read(row.row_after), row.hidden or ())
        own = {"record_id": row.record_id and row.record_id.hex(), "record_key": row.record_key or {}, "note": None}
        return from_columns(cls, row, **own, state=CorrectionState(row.state), changes=changes)


class PreviewTotals(Struct, frozen=True):
    """Its records: those that are `ready` to go, are `sent`, are `refused`, or have the same row `waiting_already`."""

    ready: int
    sent: int
    refused: int
    waiting_already: int


class CorrectionFilter(Filter, kw_only=True):
    job: str | None = None
    owner: str | None = None
    dataset: str | None = None
    actor: str | None = None
    state: SentState | None = None
    record_ids: Sequence[bytes] | None = None
    sent_by: datetime | None = None  # at this time or before


def matching(wanted: CorrectionFilter) -> list[ColumnElement[bool]]:
    named = equal(corrections, wanted, "job", "dataset", "actor", "state")
    named += [] if wanted.record_ids is None else [_c.record_id.in_(wanted.record_ids)]
    named += [_c.at <= wanted.sent_by] if wanted.sent_by else []
    return [_c.state.in_(SENT), *named, *owned_by(_c.job, wanted.owner)]


def _page(conn: Connection, ids: Sequence[int], limit: int, *, whole: bool = False) -> Page[Correction]:
    found = sized_page(conn, _SHOWN, [(id_,) for id_ in ids], limit, whole, Correction.from_row)
    log = audit_log.c
    record_ids = [bytes.fromhex(one.record_id) for one in found.items if one.record_id and one.state in SENT]
    query = select(log.record_id, log.at, log.note).where(sql.one_of(conn, log.record_id, record_ids))
    notes = {(id_.hex(), at): note for id_, at, note in conn.execute(query.where(log.action == SEND_BACK))}
    return Page([replace(one, note=notes.get((one.record_id, one.at))) for one in found.items], found.next)


def page(
    conn: Connection,
    wanted: CorrectionFilter,
    cursor: str | None = None,
    limit: int = PAGE_SIZE,
    *,
    whole: bool = False,
) -> Page[Correction]:
    """The last sent first."""
    place = place_of(cursor, tuple[Id])
    query = select(_c.id).where(*matching(wanted), *([_c.id < place[0]] if place else []))
    return _page(conn, conn.scalars(query.order_by(_c.id.desc()).limit(limit + 1)).all(), limit, whole=whole)


def of_record(conn: Connection, record_id: bytes, limit: int) -> list[Correction]:
    """The last sent first."""
    found = conn.execute(select(_c.id, _c.state).where(_c.record_id == record_id).order_by(_c.id.desc()))
    return _page(conn, [id_ for id_, state in found if state in SENT][:limit], limit).items


def states_of(conn: Connection, record_ids: Sequence[bytes]) -> dict[str, CorrectionState]:
    """By the id of each of these records that waits for a repair or is in one."""
    found = conn.execute(select(_c.record_id, _c.state).where(sql.one_of(conn, _c.record_id, record_ids)))
    return {record_id.hex(): CorrectionState(state) for record_id, state in found if state in UNDER_WAY}


def preview_totals(conn: Connection, preview: bytes) -> PreviewTotals:
    counts = dict(conn.execute(select(_c.state, func.count()).filter_by(preview=preview).group_by(_c.state)).all())
    if not counts:
        raise NotFound("there is no such preview; one is kept for a day")
    ready, refused, repeated = (counts.pop(state, 0) for state in IN_PREVIEW)
    return PreviewTotals(ready, sum(counts.values()), refused, repeated)


def of_preview(
    conn: Connection, preview: bytes, cursor: str | None = None, limit: int = PAGE_SIZE, *, refused: bool | None = None
) -> Page[Correction]:
    """In the order in which they were given."""
    (last,) = place_of(cursor, tuple[Id]) or (0,)
    which: list[ColumnElement[bool]] = [_c.preview == preview, _c.id > last]
    if refused is not None:
        which.append(_c.state == CorrectionState.REFUSED if refused else _c.state != CorrectionState.REFUSED)
    return _page(conn, conn.scalars(select(_c.id).where(*which).order_by(_c.id).limit(limit + 1)).all(), limit)
