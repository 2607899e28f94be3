"""CSV as tools write it and people save it, row by row."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from etl_ledger.adapters.files import failure_log, layouts, quoted, table
from etl_ledger.adapters.files.table import HEAD_LINES, Line, NoHeader, Table
from etl_ledger.adapters.files.unquoted import Unquoted

DELIMITERS = ",;\t|"


class _Split(NamedTuple):
    """The first lines of a file, split at one delimiter."""

    score: tuple[float, ...]
    delimiter: str
    rows: list[list[str]]
    header_index: int
    header_line: int

    @property
    def header(self) -> list[str]:
        return self.rows[self.header_index]


def _split(head: Sequence[str], delimiter: str, wanted: Collection[str], width: int) -> _Split | None:
    """`width` is the number of columns that the user has named, if any."""
    found = [(number, cells) for number, cells, _, _ in quoted.records(head, delimiter, spaced=True) if cells]
    if not found:
        return None
    rows = [cells for _, cells in found]
    index = table.header_index(rows, wanted)
    size = len(rows[index])
    agreeing = sum(len(cells) == size for cells in rows[index:]) / len(rows)
    as_named = sum(len(table.without_blank_end(cells, width)) == width for cells in rows) * 2 > len(rows)
    score = (as_named, table.known_names(rows[index], wanted), size > 1 and agreeing > 0.5, agreeing)
    return _Split(score, delimiter, rows, index, found[index][0])


def _choose(head: Sequence[str], delimiters: str, wanted: Collection[str], width: int) -> _Split | None:
    splits = filter(None, (_split(head, mark, wanted, width) for mark in delimiters))
    ranked = sorted(splits, key=lambda split: split.score, reverse=True)
    if len(ranked) > 1 and ranked[0].score == ranked[1].score and ranked[0].header != ranked[1].header:
        marks = f"{ranked[0].delimiter!r} or {ranked[1].delimiter!r}"
        raise NoHeader(f"its columns could be separated by {marks}; say which with --delimiter")
    return ranked[0] if ranked else None


def _head(source: Iterator[str]) -> list[str]:
    head = list(itertools.islice(source, HEAD_LINES))
    while head and not "".join(head[-HEAD_LINES:]).strip() and (more := list(itertools.islice(source, HEAD_LINES))):
        head += more
    return head


class _Columns(NamedTuple):
    header: list[str]
    delimiter: str
    header_line: int = 0  # 0 where the file has none


def _widths(head: Sequence[str], delimiter: str) -> list[int]:
    """An indented line is most often a part of a message."""
    return [line.count(delimiter) + 1 for line in head if line[:1].strip()]


def _named_columns(
    head: Sequence[str], names: Sequence[str], delimiter: str | None, wanted: Collection[str], talend: bool
) -> _Columns:
    if talend or layouts.free_text(names):  # its quotes and the later lines of its messages would mislead `_choose`
        marks = delimiter or f";{DELIMITERS}"
        mark = max(marks, key=lambda mark: sum(width >= len(names) for width in _widths(head, mark)))
        widths, with_errors = _widths(head, mark), len(names) + len(layouts.TALEND_ERRORS)
        has_errors = sum(width >= with_errors for width in widths) >= widths.count(len(names))
        return _Columns(layouts.with_talends_errors(names) if has_errors else list(names), mark)
    split = _choose(head, delimiter or DELIMITERS, wanted, len(names))
    return _Columns(list(names), split.delimiter if split else delimiter or ",")


def _own_columns(head: Sequence[str], delimiter: str | None, wanted: Collection[str]) -> _Columns | None:
    if found := failure_log.delimiter_of(next((line for line in head if line.strip()), "")):
        return _Columns(list(failure_log.COLUMNS), found)
    if (split := _choose(head, delimiter or DELIMITERS, wanted, 0)) is None:
        return None
    if "\0" in "".join(split.header):
        raise NoHeader("its header holds NUL bytes, as UTF-16 does; try --encoding utf-16-le")
    table.check_header(split.rows, split.header_index, wanted)
    return _Columns(table.header_names(split.rows, split.header_index), split.delimiter, split.header_line)


class _Body(NamedTuple):
    """What follows the header, to be read once: `as_csv`, or by `unquoted` from `lines`."""

    header: list[str]
    delimiter: str
    written_width: int
    lines: Iterator[str]
    first_number: int
    as_csv: Iterator[quoted.Record]
    unquoted: Unquoted | None


def _body(
    lines: Iterable[str], wanted: Collection[str], delimiter: str | None, names: Sequence[str], talend: bool
) -> _Body:
    source = iter(lines)
    head = _head(source)
    if head and (hint := re.fullmatch(r'"?sep=(.)"?\s*', head[0], re.IGNORECASE)):  # Excel's
        delimiter, head[0] = delimiter or hint[1], "\n"
    found = _named_columns(head, names, delimiter, wanted, talend) if names else _own_columns(head, delimiter, wanted)
    if found is None:
        return _Body([], ",", 0, iter(head), 1, quoted.records(head, ","), None)
    header, delimiter, after = found
    written = head[after - 1] if after else ""
    # "a, b" as typed by hand. Spaces that the header does not have belong to the values.
    spaced = len(header) > 1 and written.count(f"{delimiter} ") >= len(header) - 1
    width, unquoted = written.count(delimiter) + 1 if after else len(header), None
    if not spaced and '"' not in written:
        unquoted = layouts.unquoted_reader(header, delimiter, width)
        unquoted = unquoted or (Unquoted(delimiter, len(header), None) if talend else None)
    records = (one for one in quoted.records(itertools.chain(head, source), delimiter, spaced) if one.number > after)
    return _Body(header, delimiter, width, itertools.chain(head[after:], source), after + 1, records, unquoted)


class Quoting(NamedTuple):
    is_csv: bool
    doubtful_line: int | None = None  # the first that would read otherwise if the file were Talend's


def quoting(lines: Iterable[str], wanted: Collection[str], delimiter: str | None, names: Sequence[str]) -> Quoting:
    """Any program may name its columns as Talend or SSIS do. So their files are those that are not valid CSV."""
    body = _body(lines, wanted, delimiter, names, talend=False)
    if body.unquoted is None:
        return Quoting(is_csv=True)
    doubtful, before = None, list[str]()
    for record in body.as_csv:
        cells = record.cells
        if cells is None or len(cells) != body.written_width or (before and body.unquoted.continues(before, cells)):
            return Quoting(is_csv=False)
        if not doubtful and body.unquoted.reads_otherwise(record):
            doubtful = record.number
        before = cells
    return Quoting(is_csv=True, doubtful_line=doubtful)


def read(
    lines: Iterable[str],
    wanted: Collection[str],
    delimiter: str | None = None,
    names: Sequence[str] = (),
    *,
    talend: bool = False,
    is_csv: bool = False,
) -> Table:
    """`wanted` holds folded names that mark the header, and `names` stands for one. `quoting` gives `is_csv`."""
    body = _body(lines, wanted, delimiter, names, talend)
    header, records = body.header, body.as_csv
    if not header:
        return Table([], (Line(number, None, text, fault) for number, _, text, fault in records))
    if body.unquoted and not is_csv:
        header, records = header[: body.unquoted.width], body.unquoted.records(body.lines, body.first_number)
    columns = table.unique_names(header)
    return Table(columns, _lines(records, header, columns, body.delimiter))


def _lines(records: Iterable[quoted.Record], header: list[str], columns: list[str], delimiter: str) -> Iterator[Line]:
    for number, cells, text, fault in records:
        if table.is_header(cells or text.split(delimiter), header):
            continue
        if cells is None:
            yield Line(number, None, text, fault)
        elif len(cells) < len(columns) or any(cell.strip() for cell in cells[len(columns) :]):
            yield Line(number, None, text, f"the header has {len(columns)} fields, and it has {len(cells)}")
        else:
            yield Line(number, dict(zip(columns, cells, strict=False)))
