"""One sheet of an xlsx workbook, with each cell's own type."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from etl_ledger.adapters.files import table
from etl_ledger.adapters.files.table import HEAD_LINES, Line, Table, TooLarge
from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text

MAX_UNPACKED_BYTES = 256 * 2**20
MAX_CELLS = 3_000_000  # about 300 MB, in the service

_FILLED_CELL = re.compile(rb'[<:]c\s[^>]*?\br="([A-Z]{1,3})([0-9]{1,7})"[^>]*(?<!/)>')
_Row = tuple[int, list[Any]]


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[CalamineWorkbook]:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise TooLarge(f"it unpacks to over {MAX_UNPACKED_BYTES // 2**20} MiB")
        file.seek(0)
        with CalamineWorkbook.from_filelike(file) as book:
            yield book
    except (zipfile.BadZipFile, zlib.error):
        raise LedgerError("it is damaged, has a password or is an old .xls; save it as xlsx or CSV") from None
    except CalamineError as error:
        raise LedgerError(f"it cannot be read as an xlsx workbook: {error}") from None


def load_sheet(file: IO[bytes], name: str | None, wanted: Collection[str]) -> CalamineSheet:
    """The one with that name; or else the only visible one that has rows, or that has `wanted` names."""
    with _opened(file) as book:
        return book.get_sheet_by_name(_choose(book, name, wanted), load_merged_cells=False)


def tables(file: IO[bytes], wanted: Collection[str]) -> Iterator[tuple[int, Table]]:
    """Each visible sheet that has `wanted` names, with its number."""
    with _opened(file) as book:
        _check_extent(file)
        for number, about in enumerate(book.sheets_metadata, 1):
            if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                if any(table.known_names(cells, wanted) for _, cells in _head(sheet)):
                    yield number, read(sheet, wanted)


def _check_extent(file: IO[bytes]) -> None:
    """A sheet is loaded as a rectangle, so one stray cell in its last row would take most of a gigabyte."""
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise LedgerError("it is not an xlsx workbook; save it as xlsx or CSV")
        for name in archive.namelist():
            height, columns, rest = 0, {b"A"}, b""
            with archive.open(name) as part:
                while name.endswith(".xml") and (chunk := part.read(2**20)):
                    if cells := _FILLED_CELL.findall(rest + chunk):
                        letters, rows = zip(*cells, strict=True)
                        columns.update(letters)
                        height = max(height, *map(int, set(rows)))
                    rest = chunk[-200:]
            last = max(columns, key=lambda letters: (len(letters), letters))
            if height * sum((letter - 64) * 26**place for place, letter in enumerate(reversed(last))) > MAX_CELLS:
                raise TooLarge(f"a sheet reaches to {last.decode()}{height}, which makes over {MAX_CELLS:,} cells")


def _choose(book: CalamineWorkbook, name: str | None, wanted: Collection[str]) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if name is not None:
        if found := next((other for other in names if other.casefold() == name.casefold()), None):
            return found
        raise LedgerError(f"it has no sheet {name!r} for --sheet; it has {', '.join(names)}")
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible] or names
    if len(shown) > 1:
        heads = {name: _head(book.get_sheet_by_name(name, load_merged_cells=False)) for name in shown}
        filled = [name for name, head in heads.items() if head] or shown[:1]
        shown = [name for name in filled if any(table.known_names(cells, wanted) for _, cells in heads[name])] or filled
    if len(shown) != 1:
        raise LedgerError(f"its rejects could be on any of the sheets {', '.join(shown)}; say which with --sheet")
    return shown[0]


def _value(cell: Any) -> Any:
    if type(cell) is float and cell.is_integer() and abs(cell) < 2**53:  # a workbook holds every number as a float
        return int(cell)
    return cell.value if type(cell) is CellError else cell


def _is_blank(cell: Any) -> bool:
    return cell is None or (type(cell) is str and not cell.strip())


def _rows(sheet: CalamineSheet) -> Iterator[_Row]:
    for number, cells in enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), 1):
        if cells.count(None) < len(cells) and not all(map(_is_blank, cells)):
            yield number, [_value(cell) for cell in cells]


def _head(sheet: CalamineSheet) -> list[tuple[int, list[str]]]:
    rows = itertools.islice(_rows(sheet), HEAD_LINES)
    return [(number, [as_text(cell) or "" for cell in cells]) for number, cells in rows]


def read(sheet: CalamineSheet, wanted: Collection[str], names: Sequence[str] = ()) -> Table:
    """`wanted` holds folded names that mark the header, and `names` stands for one."""
    header, after = list(names), 0
    if not names and (head := _head(sheet)):
        texts = [cells for _, cells in head]
        index = table.header_index(texts, wanted)
        table.check_header(texts, index, wanted)
        header, after = table.header_names(texts, index), head[index][0]
    columns = table.unique_names([*header, *[""] * (sheet.width - len(header))])

    def lines() -> Iterator[Line]:
        for number, cells in _rows(sheet):
            if number > after and not table.is_header(cells, header):
                # Unlike a spare field of a line, a cell to the right of the header moves no other.
                cells_by_name = enumerate(itertools.zip_longest(columns, cells))
                row = {name: cell for at, (name, cell) in cells_by_name if at < len(header) or not _is_blank(cell)}
                yield Line(number, row, typed=True)

    return Table(columns[: len(header)], lines())
