"""A row of the file beside its record's row. What the differences mean is decided when all rows are known."""

import json
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from etl_ledger.events.codec.json_form import Number
from etl_ledger.events.rows import as_text, fold, on_one_line, to_json
from etl_ledger.reports import export, formatting, row_values
from etl_ledger.reports.upload import cells, respelling
from etl_ledger.reports.upload.cells import Cell
from etl_ledger.reports.upload.evidence import Difference, Evidence
from etl_ledger.reports.upload.file_rows import FileRow
from etl_ledger.reports.upload.respelling import By
from etl_ledger.store import keys
from etl_ledger.store.repair.latest_rows import LatestRow

MOVED = "undo the sort, or export again, and sort with all columns selected"


class Compared(NamedTuple):
    place: str
    record_id: bytes | None = None
    refusal: str | None = None
    seen: bytes | None = None
    is_outdated: bool = False
    is_moved: bool = False  # its _id is another row's
    dataset_id: int = 0
    differences: tuple[Difference, ...] = ()
    untouched: tuple[Difference, ...] = ()  # wrong numbers, dates and booleans that are as exported
    extra: tuple[Difference, ...] = ()  # filled cells of columns that its row lacks
    exact: tuple[tuple[str, str | None], ...] = ()  # the changes of a JSON line
    key_columns: tuple[str, ...] = ()
    blamed: tuple[str, ...] = ()  # the columns that its errors name
    absent: tuple[str, ...] = ()  # those of them that the file lacks
    wrong_words: int = 0  # how many the longest of their values has
    bare_key: dict[str, str | None] | None = None  # where the ledger has no row for it


def compare(row: FileRow, record: LatestRow, evidence: Evidence) -> Compared:
    encoding = evidence.encoding
    digest, given = record.digest, row.added(export.DIGEST_COLUMN)
    found = Compared(row.place, record.id, seen=export.read_digest(given) or digest, dataset_id=record.dataset_id)
    if given and not export.read_digest(given):
        return found._replace(refusal=f"its _{export.DIGEST_COLUMN} has been changed; leave that column as it is")
    has_own_key = _has_own_key(row, record, encoding)
    if not digest.startswith(found.seen or b""):
        if has_own_key:
            return found._replace(is_outdated=True)
        return found._replace(
            seen=None, is_moved=True, refusal=f"its _id and its _key are of different records; {MOVED}"
        )

    stored = row_values.columns(on_one_line(record.record)) if record.record else record.key
    named = {fold(name) for name in record.wrong_fields}
    blamed = {name for name in stored if fold(name) in named} if named else set()
    in_file = {name: column for name in stored if (column := row.header.column_for(name, stored))}
    extra = [name for name in row.header.others if name not in in_file.values()]
    found = found._replace(
        key_columns=tuple(name for name in stored if fold(name) in map(fold, record.key)),
        blamed=tuple(blamed),
        absent=tuple(blamed - in_file.keys()),
        wrong_words=max((len((stored[name] or "").split()) for name in blamed), default=0),
        bare_key=None if record.record else record.key,
    )
    if row.is_json:
        changes = [
            (name, row.values[at]) for name, at in in_file.items() if not _is_same_json(stored[name], row.values[at])
        ]
        changes += [(name, row.values[name]) for name in extra]
        found = found._replace(exact=tuple((name, _json_text(value)) for name, value in changes))
    else:
        differences, untouched = [], []
        for name, column in in_file.items():
            is_blamed = name in blamed if named else None
            if one := _difference(name, stored[name], row.cell(column), is_blamed, record, evidence):
                differences.append(one)
            elif is_blamed and (cell := cells.without_guard(row.cell(column), stored[name] or "")).written is not None:
                untouched.append(Difference(name, stored[name], cell, is_blamed, None))
        if not (row.added("id") or row.added("key")):  # it was found by these cells, so they are its key
            differences = [one for one in differences if one.column not in found.key_columns]
        filled = ((name, cells.without_guard(row.cell(name), "")) for name in extra)
        found = found._replace(
            differences=tuple(differences),
            untouched=tuple(untouched),
            extra=tuple(Difference(name, None, cell, fold(name) in named, None) for name, cell in filled if cell.text),
        )
        evidence.add_row(
            record.dataset_id, bool(record.record), found.extra, {n: stored[n] for n in stored if n not in in_file}
        )
    return _checked(found, row, record, has_own_key, encoding)


def _difference(
    name: str, stored: str | None, given: Cell, blamed: bool | None, record: LatestRow, evidence: Evidence
) -> Difference | None:
    old, column = stored or "", evidence.column(record.dataset_id, name)
    cell = given if given.value == old else cells.without_guard(given, old)
    is_same = cell.value == old or cells.is_same(old, cell) or (isinstance(stored, Number) and cell.text == stored)
    if old:
        evidence.add_stored(column, old, blamed, given if is_same else None)
    if is_same:
        return None
    found = Difference(name, stored, cell, blamed, respelling.of(old, cell, evidence.encoding) if old else None)
    evidence.add_difference(record.dataset_id, found)
    return found


def _is_untouched(row: FileRow, name: str, exported: str, encoding: str) -> bool:
    text = row.added(name)
    cell, exported = row.cell(row.header.added[name]) if text else Cell(""), exported.strip()
    if not text or cells.is_same(exported, Cell(text)):
        return True
    return respelling.of(exported, cell if cell.has_type else Cell(text), encoding) is not None


def _has_own_key(row: FileRow, record: LatestRow, encoding: str) -> bool:
    """In any order of the key's columns, since its rejects may differ in that."""
    exported = formatting.key_text(record.key)
    if len(row.header.added) == 1 or sorted(row.added("key").split(", ")) == sorted(exported.split(", ")):
        return True
    return _is_untouched(row, "key", exported, encoding)


def _checked(found: Compared, row: FileRow, record: LatestRow, has_own_key: bool, encoding: str) -> Compared:
    changed = {one.column for one in found.differences} | {name for name, _ in found.exact}
    if not has_own_key and not changed.intersection(found.key_columns):
        return found._replace(refusal=f"its _key is not its record's; correct a key in its own column, or {MOVED}")
    only_raw = not (changed or found.extra or record.record)
    if only_raw and not _is_untouched(row, "raw", row_values.raw_text(record.raw) or "", encoding):
        return found._replace(refusal="a change to _raw is not read; give the row's values in columns of their own")
    by_person = found.exact or not all(map(_looks_like_a_spreadsheets, found.differences))
    if by_person and not row.added(export.DIGEST_COLUMN) and _is_older(row, record):
        why = (
            "it has been rejected again since, so its cells may be out of date; correct a new export of the bad records"
        )
        return found._replace(is_outdated=True, refusal=why)
    return found


def _looks_like_a_spreadsheets(one: Difference) -> bool:
    by = one.respelling and one.respelling.by
    return by is By.SPREADSHEET or (by is By.MOSTLY_SPREADSHEET and not (one.cell.as_typed or one.blamed))


def other_record(found: Compared, record: LatestRow) -> bytes | None:
    """The id that goes with the row's key cells, if they have been changed and other cells too."""
    changed = {fold(one.column): one.cell.text for one in found.differences if not one.respelling}
    key = {name: changed.get(fold(name), value) for name, value in record.key.items()}
    has_others = changed.keys() - set(map(fold, record.key))
    return keys.record_id(record.job, record.dataset, key) if key != record.key and has_others else None


def has_cells_of(found: Compared, other: LatestRow) -> bool:
    theirs = row_values.columns(other.record or "{}")
    same = [cells.gist(one.cell) == cells.gist(Cell(theirs.get(one.column) or "")) for one in found.differences]
    return sum(same) > max(len(found.key_columns), len(same) / 2)


def _is_older(row: FileRow, record: LatestRow) -> bool:
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(row.added("last_seen_at") or row.added("occurred_at")) < record.last_seen_at
    return False


def _json_text(value: Any) -> str | None:
    return to_json(value) if isinstance(value, dict | list) else as_text(value)


def _is_same_json(stored: str | None, value: Any) -> bool:
    """A program that has rewritten the line may have respelt its numbers, and rounded them to doubles."""
    if isinstance(value, Decimal) and isinstance(stored, Number):
        return value in (Decimal(stored), Decimal(repr(float(stored))))
    if isinstance(value, dict | list) and stored:
        with suppress(ValueError, RecursionError):
            return bool(json.loads(stored) == json.loads(to_json(value)))
    return stored == _json_text(value)
