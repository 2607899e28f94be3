"""An uploaded file's rows, with the export's own columns told from the row's."""

import codecs
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from etl_ledger.adapters.files.table import Line, NoHeader, Table, TooLarge
from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text, fold
from etl_ledger.producer.files.input_file import InputFile
from etl_ledger.reports import export, formatting
from etl_ledger.reports.upload import cells
from etl_ledger.reports.upload.cells import Cell

_MARK_A_HEADER = {fold(name) for name in ("id", "key", "job", "dataset", "error_codes", export.DIGEST_COLUMN)}
_ENCODINGS = "cp1252 (Excel's CSV) or utf-16 (its Unicode text)"
NOT_SORTED = "_not_sorted"  # a column that someone adds to say that values have changed places on purpose
NO_COLUMNS = (
    "the file has no header with a column _id or _key, or with the key's own columns; keep the export's first row"
)


class Header:
    def __init__(self, names: Collection[str]) -> None:
        plain = {cells.without_guard(Cell(name), "").text: name for name in names}
        # The export adds underscores to its own names until none is a row's. So ours are the fullest set.
        by_prefix: dict[int, dict[str, str]] = {}
        for text, name in plain.items():
            if text[:1] == "_" and (bare := text.lstrip("_").lower()) in export.ADDED_COLUMNS:
                by_prefix.setdefault(len(text) - len(bare), {})[bare] = name
        self.added = max(by_prefix.items(), key=lambda one: (len(one[1]), one[0]), default=(0, {}))[1]
        self.others = [name for name in names if name not in self.added.values()]
        self._plain = plain
        self.denies_sort = NOT_SORTED in plain

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.others:
            found.setdefault(fold(name), []).append(name)
        return found

    def column_for(self, name: str, siblings: Collection[str] = ()) -> str | None:
        """The file's name for a row's column. Someone may have changed its letter case."""
        if name in self._plain:
            return self._plain[name]
        if name.strip() in self._plain and name.strip() not in siblings:
            return self._plain[name.strip()]
        alike = self._folded.get(fold(name), [])
        return alike[0] if len(alike) == 1 and alike[0] not in siblings else None


class FileRow(NamedTuple):
    place: str
    header: Header
    values: Mapping[str, Any]
    in_workbook: bool = False
    is_json: bool = False  # so no spreadsheet has touched it
    fault: str | None = None

    def cell(self, name: str) -> Cell:
        value = self.values.get(name)
        if self.is_json:
            return Cell(as_text(value) or "", as_typed=True)
        return Cell("" if value is None else value, self.in_workbook and isinstance(value, str))

    def added(self, name: str, *, strip: bool = True) -> str:
        """The text in one of the export's own columns."""
        found = self.header.added.get(name)
        text = cells.without_guard(self.cell(found), "").text if found else ""
        return text.strip() if strip else text

    @property
    def size(self) -> int:
        return sum(len(value) for value in self.values.values() if isinstance(value, str))


class _Upload(InputFile):
    @contextmanager
    def faults(self) -> Iterator[None]:
        """Without its name, which in the console is a temporary one, and without the options of `import`."""
        try:
            with super().faults():
                try:
                    yield
                except UnicodeError:
                    fix = f"save it as xlsx or CSV UTF-8, or give its Encoding (--encoding), such as {_ENCODINGS}"
                    raise LedgerError(f"it is not {self.encoding} text; {fix}") from None
                except NoHeader:
                    fix = "keep the export's first row; if it is Unicode text, give the Encoding (--encoding) utf-16"
                    raise LedgerError(f"it seems to have no header; {fix}") from None
                except TooLarge as error:
                    raise LedgerError(f"{error.what}; save it as CSV, or upload it in parts") from None
        except LedgerError as error:
            raise LedgerError(f"the file cannot be read: {str(error).removeprefix(f'{self.name}: ')}") from None


def encoding_named(name: str | None) -> str:
    try:
        "".encode(found := codecs.lookup((name or "").strip() or "utf-8").name)
    except (LookupError, ValueError):
        raise LedgerError(f"the Encoding (--encoding) is unknown; try utf-8, {_ENCODINGS}") from None
    return found


def read(path: Path, encoding: str, key_columns: Collection[str]) -> Iterator[FileRow]:
    """`key_columns` mark the header where the export's own columns have been deleted."""
    keys, given, has_header = set(map(fold, key_columns)), _Upload(path, encoding), False
    with given.opened() as file, given.faults():
        for sheet, table in file.saved_tables(_MARK_A_HEADER | keys):
            if table.names is None:
                has_header = True
                yield from map(_of_json, table.lines)
                continue
            header = Header(table.names)
            # Any other sheet holds someone's notes or totals.
            if header.added.keys() & {"id", "key", "job"} or keys & set(map(fold, table.names)):
                has_header = True
                _check_names(table.names)
                yield from _of_table(table, header, sheet)
    if not has_header:
        raise LedgerError(NO_COLUMNS + ("" if keys else ", or give the job"))


def _check_names(names: Sequence[str]) -> None:
    """The readers number a name that is taken."""
    for number, name in enumerate(names, 1):
        if (first := name.removesuffix(f"_{number}")) in names[: number - 1] and first != name:
            raise LedgerError(f"it has two columns named {first[:100]!r}; delete one")


def _of_table(table: Table, header: Header, sheet: int | None) -> Iterator[FileRow]:
    for line in table.lines:
        place = f"sheet {sheet}, row {line.number}" if sheet else f"line {line.number}"
        yield FileRow(place, header, line.columns or {}, in_workbook=line.typed, fault=line.fault)


def _of_json(line: Line) -> FileRow:
    """A line of the `jsonl` export is read as the same row of a table."""
    values = line.columns or {}
    if isinstance(key := values.get("record_key"), dict):
        own = values["record"] if isinstance(values.get("record"), dict) else {}
        about = {name: values[name] for name in export.ADDED_COLUMNS - {"raw"} if name in values}
        about["key"] = formatting.key_text({name: as_text(value) for name, value in key.items()})
        if "event_id" in values:  # a reject's id is not its record's
            about.pop("id", None)
        prefix = export.prefix_for(own, export.ADDED_COLUMNS)
        values = own | {prefix + name: value for name, value in about.items()}
    return FileRow(f"line {line.number}", Header(values), values, is_json=True, fault=line.fault)
