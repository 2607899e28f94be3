"""What the whole file shows: how each column is spelt, and what a spreadsheet has done to it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from etl_ledger.events.codec.json_form import Number
from etl_ledger.reports.upload import cells, respelling
from etl_ledger.reports.upload.cells import Cell
from etl_ledger.reports.upload.dates import Style, WrittenDate
from etl_ledger.reports.upload.numbers import WrittenNumber
from etl_ledger.reports.upload.respelling import By, Respelling

_T = TypeVar("_T")
_ORDERS, _MARKS = ("DMY", "MDY"), (".", ",")


class Difference(NamedTuple):
    """A cell that is not as the export wrote it."""

    column: str
    stored: str | None
    cell: Cell
    blamed: bool | None  # whether the record's errors name this column; None if they name none
    respelling: Respelling | None


def commonest(counts: Counter[_T]) -> _T | None:
    return counts.most_common(1)[0][0] if counts else None


def _only(counts: Counter[str], choices: tuple[str, str]) -> str | None:
    """The one with nine in ten of the votes."""
    total = sum(counts[one] for one in choices)
    return next((one for one in choices if counts[one] > 0.9 * total), None)


def shape_of(text: str) -> Hashable:
    """Values of one shape get the same treatment from a spreadsheet. None for those that it leaves alone."""
    found = cells.written(text)
    padded = text != text.strip() or not (text.isprintable() or text == respelling.visible(text))
    if found is None:
        return "padded" if padded else None
    return (text if isinstance(found, bool) else found.shape, padded)


@dataclass
class Spelling:
    """Of some stored values."""

    kinds: Counter[type] = field(default_factory=Counter)
    marks: Counter[str] = field(default_factory=Counter)
    units: Counter[str] = field(default_factory=Counter)
    styles: Counter[Style] = field(default_factory=Counter)
    orders: Counter[str] = field(default_factory=Counter)
    booleans: dict[bool, str] = field(default_factory=dict)
    shapes: set[Hashable] = field(default_factory=set)
    padded_widths: set[int] = field(default_factory=set)  # of numbers with leading zeros
    pluses: int = 0  # how many start with one
    has_fractions: bool = False
    year: int | None = None  # the latest

    def add(self, text: str, shape: Hashable) -> None:
        found = cells.written(text)
        self.kinds[type(found)] += 1
        self.shapes.add(shape)
        self.pluses += text.startswith("+")
        if isinstance(found, WrittenNumber):
            self.units[found.unit] += 1
            if found.mark:
                self.marks[found.mark] += 1
                self.has_fractions |= bool(found.fraction.strip("0"))
            if found.leading_zero:
                self.padded_widths.add(len(found.whole))
        elif isinstance(found, WrittenDate):
            self.styles[Style() if found.named_month else found.style] += 1
            if found.needed_order:
                self.orders[found.needed_order] += 1
            self.year = max([self.year or 0, *(day.year for day in found.readings.values())]) or None
        elif found is not None:
            self.booleans[found] = text

    @property
    def kind(self) -> type | None:
        return commonest(self.kinds)

    @property
    def order(self) -> str | None:
        return _only(self.orders, _ORDERS)


@dataclass
class Column:
    accepted: Spelling = field(default_factory=Spelling)  # of the values that no error names
    blamed: Spelling = field(default_factory=Spelling)
    kept: Counter[Hashable] = field(default_factory=Counter)  # by shape, the cells that are still as exported
    respelt: Counter[Hashable] = field(default_factory=Counter)
    respelt_as: set[Hashable] = field(default_factory=set)  # the shapes that a spreadsheet gave its good values
    blamed_respellings: set[tuple[str, By]] = field(default_factory=set)
    holds_json_numbers: bool = False
    keeps_zeros: bool = False
    keeps_plus: bool = False


class Evidence:
    def __init__(self, date_order: str | None, decimal_mark: str | None, encoding: str) -> None:
        self.encoding, self.is_garbled = encoding, False
        self.given_order, self.given_mark = date_order, decimal_mark
        self.columns: defaultdict[int, dict[str, Column]] = defaultdict(dict)  # by dataset
        self.kept: Counter[Hashable] = Counter()
        self.conversions = 0  # the cells that no error names, and that are respelt as spreadsheets do
        self.datasets_with_rows: set[int] = set()
        self._filled: Counter[str] = Counter()
        self._stands_for: Counter[tuple[str, str]] = Counter()
        self._innocent: defaultdict[tuple[str, By] | None, Counter[tuple[int, str]]] = defaultdict(Counter)
        # Votes for a date order and a decimal mark. A spreadsheet's own writing counts before a person's.
        self._written: Counter[str] = Counter()
        self._implied: Counter[str] = Counter()
        self._typed: Counter[str] = Counter()

    def column(self, dataset_id: int, name: str) -> Column:
        columns = self.columns[dataset_id]
        return columns.get(name) or columns.setdefault(name, Column())

    def add_stored(self, column: Column, stored: str, blamed: bool | None, kept_as: Cell | None) -> None:
        """`kept_as` is its cell, if that is as exported."""
        shape = shape_of(stored)
        (column.blamed if blamed else column.accepted).add(stored, shape)
        column.holds_json_numbers |= isinstance(stored, Number)
        if kept_as and shape and not kept_as.has_type:
            self.kept[shape] += 1
            if kept_as.value == stored:  # behind an apostrophe it was in no danger
                column.kept[shape] += 1
                column.keeps_zeros |= stored[0] == "0" and stored[1:2].isdigit() and stored.isdigit()
                column.keeps_plus |= stored[0] == "+" and stored[1:].isdigit()

    def add_row(
        self, dataset_id: int, parsed: bool, extra: Iterable[Difference], lacking: Mapping[str, str | None]
    ) -> None:
        """`lacking` are its stored values for which the file has no column."""
        if parsed:
            self.datasets_with_rows.add(dataset_id)
        for one in extra:
            self._filled[one.column] += 1
            same = (name for name, text in lacking.items() if text and cells.gist(Cell(text)) == cells.gist(one.cell))
            self._stands_for.update((one.column, name) for name in same)

    def renamed(self) -> tuple[str, str] | None:
        """A column of the file, and the missing one whose values it holds."""
        pairs = (pair for pair, count in self._stands_for.items() if count * 2 >= self._filled[pair[0]])
        return next((pair for pair in pairs if not self.is_a_rows(pair[0])), None)

    def is_a_rows(self, name: str) -> bool:
        return any(name in columns for columns in self.columns.values())

    def add_difference(self, dataset_id: int, one: Difference) -> None:
        found, how = one.cell.written, one.respelling
        by_spreadsheet = how is not None and how.by is not By.PERSON and not one.cell.as_typed
        if not one.cell.has_type and isinstance(found, WrittenNumber | WrittenDate):
            needed = found.needed_mark if isinstance(found, WrittenNumber) else found.needed_order
            unlike_before = needed and not (one.stored and _convention(one.stored) == needed)
            if needed and (by_spreadsheet or unlike_before):
                (self._written if by_spreadsheet else self._typed)[needed] += 1
        if how is None or one.stored is None:
            return
        column = self.column(dataset_id, one.column)
        self.is_garbled |= how.kind == respelling.GARBLED
        column.respelt[shape_of(one.stored)] += 1
        if one.blamed:
            column.blamed_respellings.add((how.kind, how.by))
        elif by_spreadsheet:
            column.respelt_as.add(shape_of(one.cell.text))
            self._innocent[how.kind, how.by][dataset_id, one.column] += 1
            if one.cell.has_type:
                self._innocent[None][dataset_id, one.column] += 1
                if (
                    isinstance(old := cells.written(one.stored), WrittenNumber)
                    and old.needed_mark
                    and not how.other_value
                ):
                    self._implied[old.needed_mark] += 1
            self.conversions += how.by is By.MOSTLY_SPREADSHEET
            if how.only_if and not how.other_value:
                self._implied[how.only_if] += 1

    def done_elsewhere(self, dataset_id: int, one: Difference, how: Respelling) -> bool:
        """Whether the like has happened in another column, where no error gave a person a reason for it."""
        kind = (how.kind, how.by)
        return any(
            place != (dataset_id, one.column) and kind not in self.column(*place).blamed_respellings
            for place in self._innocent[None if one.cell.has_type else kind]
        )

    def _shown(self, choices: tuple[str, str]) -> str | None:
        votes = next((one for one in (self._written, self._implied, self._typed) if one.keys() & choices), None)
        return _only(votes, choices) if votes else None

    @property
    def order(self) -> str | None:
        return self.given_order or self._shown(_ORDERS)

    @property
    def mark(self) -> str | None:
        return self.given_mark or self._shown(_MARKS)

    def was_written_with(self, convention: str) -> bool:
        """Whether the spreadsheet has put stored values into this date order or decimal mark."""
        return _only(self._written, _MARKS if convention in _MARKS else _ORDERS) == convention

    def stored_mark(self, dataset_id: int) -> str | None:
        return commonest(sum((one.accepted.marks for one in self.columns[dataset_id].values()), Counter()))


def _convention(stored: str) -> str | None:
    found = cells.written(stored)
    if isinstance(found, WrittenNumber):
        return found.mark
    return found.needed_order if isinstance(found, WrittenDate) else None
