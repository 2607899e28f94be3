"""Corrections as people see them: the row to correct, and a preview of sending rows back."""

from msgspec import Struct
from sqlalchemy import Connection

from etl_ledger.errors import LedgerError, NotFound
from etl_ledger.events.rows import fold
from etl_ledger.reports import formatting
from etl_ledger.rules import corrections as rules
from etl_ledger.rules.corrections import CannotGoBack, Change
from etl_ledger.store.queries import find_corrections
from etl_ledger.store.queries.find_corrections import Correction, PreviewTotals
from etl_ledger.store.queries.paging import PAGE_SIZE
from etl_ledger.store.repair import latest_rows, starting_rows


class Preview(PreviewTotals, frozen=True):
    """`items` has each record in turn. Pass `next` as `cursor` to /send-back/preview for more."""

    preview: str
    items: list[Correction]
    next: str | None


def parse_preview_id(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        raise LedgerError("a preview's id is 32 hexadecimal digits") from None


def preview(
    conn: Connection, id_: bytes, cursor: str | None = None, limit: int = PAGE_SIZE, *, refused: bool | None = None
) -> Preview:
    totals = find_corrections.preview_totals(conn, id_)
    page = find_corrections.of_preview(conn, id_, cursor, limit, refused=refused)
    return Preview(totals.ready, totals.sent, totals.refused, totals.waiting_already, id_.hex(), page.items, page.next)


def totals_text(totals: PreviewTotals) -> str:
    said = [
        totals.ready and f"{formatting.counted(totals.ready, 'record')} can go back.",
        totals.sent and f"Sent back {formatting.counted(totals.sent, 'record')}.",
        totals.waiting_already and f"Waiting already with the same values: {totals.waiting_already:,}.",
        totals.refused and f"{formatting.counted(totals.refused, 'record')} cannot go back.",
    ]
    return " ".join(text for text in said if text)


def change_text(change: Change) -> str:
    """On one line, with quotes that show a value's end spaces."""
    before, after = ("null" if text is None else repr(text) for text in (change.before, change.after))
    return f"{change.column}: {before} -> {after}{' (as text)' if change.becomes_text else ''}"


class Field(Struct, frozen=True):
    """`value` is null where it is `missing` or `hidden`, as well as where it is null."""

    name: str
    value: str | None
    missing: bool
    hidden: bool
    wrong: bool


class RowToCorrect(Struct, frozen=True):
    """`last` is the correction that waits, and that further changes add to, or else the one that is `offered`."""

    id: str
    job: str
    dataset: str | None
    record_key: dict[str, str | None]
    seen: str
    fields: list[Field]
    raw: bytes | None
    lacks: str | None
    refusal: str | None
    last: Correction | None
    offered: bool
    has_other_rows: bool


def row_to_correct(conn: Connection, record_id: bytes, *, as_before: bool) -> RowToCorrect:
    """The fields that are wrong or missing come first."""
    start = next(starting_rows.of(conn, [record_id], starting_rows.UsualRows(), as_before=as_before), None)
    if not start:
        raise NotFound("there is no such bad record; it may have been erased")
    record, refusal = start.record, None
    try:
        start.check_may_go()
    except CannotGoBack as error:
        refusal = str(error)
    wrong = {fold(name): name for name in record.wrong_fields}
    names = dict.fromkeys([*start.row, *start.missing])
    names |= dict.fromkeys(wrong[name] for name in wrong.keys() - set(map(fold, names)))
    missing, hidden = set(start.missing), set(start.hidden)
    fields = [
        Field(
            name,
            None if name in missing or name in hidden else rules.text_of(start.row.get(name)),
            name in missing,
            name in hidden,
            fold(name) in wrong,
        )
        for name in names
    ]
    fields.sort(key=lambda field: not (field.wrong or field.missing))
    last = find_corrections.of_record(conn, record_id, 1) if start.waiting or start.offered else []
    return RowToCorrect(
        *(record.id.hex(), record.job, record.dataset, record.key, record.digest.hex(), fields, record.raw),
        *(start.what_it_lacks, refusal, next(iter(last), None), bool(start.offered)),
        bool(latest_rows.with_other_rows(conn, [record_id])),
    )
