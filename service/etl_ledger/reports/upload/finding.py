"""Which bad record a row of the file is."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from etl_ledger.errors import LedgerError
from etl_ledger.events.key_text import number_text
from etl_ledger.reports.upload import cells
from etl_ledger.reports.upload.cells import Cell
from etl_ledger.reports.upload.dates import WrittenDate
from etl_ledger.reports.upload.file_rows import FileRow
from etl_ledger.reports.upload.numbers import WrittenNumber
from etl_ledger.rules.record_state import RecordState
from etl_ledger.store import keys
from etl_ledger.store.queries import find_records
from etl_ledger.store.queries.find_records import RecordFilter
from etl_ledger.store.queries.find_rejects import NONE
from etl_ledger.store.repair import latest_rows

_ID = re.compile(r"[0-9a-fA-F]{32}")
_SAMPLE = 1000
_MOST_SPELLINGS = 200  # of one key


class Found(NamedTuple):
    record_id: bytes | None = None
    refusal: str | None = None


class _KeyForm(NamedTuple):
    """A dataset's key, as a sample of its open records shows it."""

    dataset: str | None
    names: tuple[str, ...]
    padded_widths: dict[str, set[int]]  # by column, of the values with leading zeros


class Finder:
    def __init__(self, job: str | None, dataset: str | None) -> None:
        self._job, self._dataset = job, dataset
        self._forms: dict[tuple[str, str | None], list[_KeyForm]] = {}

    def key_columns(self, conn: Connection) -> set[str]:
        if not self._job:
            return set()
        if not find_records.totals(conn, RecordFilter(job=self._job, dataset=self._dataset)):
            raise LedgerError(
                f"that job {'and dataset have' if self._dataset else 'has'} no bad records; check the name"
            )
        return {name for form in self._forms_of(conn, self._job, self._dataset) for name in form.names}

    def is_wanted(self, job: str, dataset: str | None) -> bool:
        return self._job in (None, job) and self._dataset in (None, dataset or NONE)

    def records_of(self, conn: Connection, rows: Sequence[FileRow]) -> list[Found]:
        """An id that is the only one possible is given without a look at whether it exists."""
        choices = [[] if row.fault else self._choices(conn, row) for row in rows]
        doubtful = list({id_ for ids in choices if len(ids) > 1 for id_ in ids})
        reads = (doubtful[start : start + _SAMPLE] for start in range(0, len(doubtful), _SAMPLE))
        known = {record.id for some in reads for record in latest_rows.of(conn, some)}
        return [self._chosen(row, ids, known) for row, ids in zip(rows, choices, strict=True)]

    def _chosen(self, row: FileRow, ids: list[bytes], known: set[bytes]) -> Found:
        if row.fault:
            return Found(refusal=f"{row.fault}; save the file again from the spreadsheet")
        ids = [id_ for id_ in ids if len(ids) == 1 or id_ in known]
        if len(ids) > 1:
            return Found(refusal="its key could be that of several records; keep the column _id, or give the dataset")
        return Found(ids[0]) if ids else Found(refusal=self.why_not_found(row))

    def why_not_found(self, row: FileRow) -> str:
        if _ID.fullmatch(row.added("id")):
            return "no bad record has its _id; it may have been purged or erased, or be of another ledger"
        if not (row.added("job") or self._job):
            return "it has no _id that names a bad record; keep that column as it was exported, or give the job"
        return "no bad record has its key; to correct a key, or if a spreadsheet has changed it, keep the column _id"

    def _choices(self, conn: Connection, row: FileRow) -> list[bytes]:
        ids = [bytes.fromhex(text)] if _ID.fullmatch(text := row.added("id")) else []
        # One such column alone may be the row's own.
        is_exports = len(row.header.added) > 1
        job = (row.added("job") or self._job) if is_exports else (self._job or row.added("job"))
        if not job or (ids and is_exports):
            return ids
        dataset = (row.added("dataset") or NONE) if is_exports and "dataset" in row.header.added else self._dataset
        for form in self._forms_of(conn, job, dataset):
            spellings = itertools.islice(itertools.product(*_key_parts(row, form)), _MOST_SPELLINGS)
            ids += (keys.record_id(job, form.dataset, dict(zip(form.names, one, strict=True))) for one in spellings)
        return list(dict.fromkeys(ids))

    def _forms_of(self, conn: Connection, job: str, dataset: str | None) -> list[_KeyForm]:
        if (job, dataset) not in self._forms:
            forms: dict[tuple[str | None, tuple[str, ...]], _KeyForm] = {}
            for one in find_records.totals(conn, RecordFilter(job=job, dataset=dataset)):
                state = next((state for state in RecordState if one.count(state)), None)
                if state is None:
                    continue
                wanted = RecordFilter(job=job, dataset=one.dataset or NONE, state=state)
                for record in find_records.page(conn, wanted, None, _SAMPLE).items:
                    names = tuple(record.record_key)
                    form = forms.setdefault((one.dataset, names), _KeyForm(one.dataset, names, {}))
                    for name, value in record.record_key.items():
                        if value and value.isdigit() and value[0] == "0" and len(value) > 1:
                            form.padded_widths.setdefault(name, set()).add(len(value))
            self._forms[job, dataset] = list(forms.values())
        return self._forms[job, dataset]


def _key_parts(row: FileRow, form: _KeyForm) -> Iterator[Sequence[str | None]]:
    """For each column of the key, the values that it may have."""
    pattern = ", ".join(f"{re.escape(name)}=(.*?)" for name in form.names)
    if "key" in row.header.added and (found := re.fullmatch(pattern, row.added("key", strip=False), re.DOTALL)):
        yield from ([part] if part else [None, ""] for part in found.groups())
        return
    for name in form.names:
        column = row.header.column_for(name)
        yield _spellings(row.cell(column), form.padded_widths.get(name, set())) if column else []


def _spellings(cell: Cell, padded_widths: set[int]) -> list[str | None]:
    """What the cell may have held before a spreadsheet read it."""
    cell = cells.without_guard(cell, "")
    found, texts = cell.written, [cell.text]
    if isinstance(found, WrittenNumber):
        # A number in a key has no trailing zeros, though in its row it may.
        texts += map(number_text, found.readings.values())
        if not (cell.as_typed or found.leading_zero):
            texts += (cell.text.zfill(width) for width in padded_widths)
    elif isinstance(found, WrittenDate) and not cell.as_typed:
        texts += (day.isoformat() for day in found.readings.values())
    return [*dict.fromkeys(texts)] if cell.text else [None, ""]
