"""pandera's failure cases as the errors of a frame's rows.

pandera lists a case for each error, and for a frame-wide check one for each cell. It names the row by its label in
pandas, and by its position in Polars.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from etl_ledger.events import rows
from etl_ledger.events.key_text import key_text
from etl_ledger.events.model import RowError
from etl_ledger.producer.frames.reading import as_table, is_frame, is_spark_frame, reportable_rows

_COLUMNS = {"schema_context", "column", "check", "check_number", "failure_case", "index"}
_CONVERSION = "coerce_dtype"
_NAME = re.compile(r"\w+(?=\()")
# The case of these is a column's name or type. That of any other may quote a row.
_OF_THE_SCHEMA = ("column_in_dataframe", "column_in_schema", "column_ordered", "dtype")


class _Check(NamedTuple):
    column: str | None  # None for a frame-wide one
    text: str
    number: str | None  # None for what a schema asks besides its checks, such as a type

    @property
    def code(self) -> str:
        return found[0] if (found := _NAME.match(self.text)) else self.text


_Cells = dict[Any, list[Any]]  # the failing values of one label's rows, by column and in the rows' order


@dataclass
class Failures:
    rows: dict[int, dict[Any, Any]] = field(default_factory=dict)  # the bad ones, by position
    errors: defaultdict[int, list[RowError]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[int, str] = field(default_factory=dict)
    of_frame: list[str] = field(default_factory=list)  # what is wrong with no row in particular
    unchecked: str | None = None  # why there may be more bad rows than these

    def unconverted_rows(self) -> list[int]:
        return [at for at, errors in self.errors.items() if any(error["code"] == _CONVERSION for error in errors)]


def is_failures(value: Any) -> bool:
    """Whether it is pandera's error, or that error's `failure_cases`."""
    if isinstance(value, Exception):
        return hasattr(value, "failure_cases")
    is_eager = hasattr(type(value), "shape") and not is_spark_frame(value) and is_frame(value)
    return is_eager and set(getattr(value, "column_names", None) or value.columns) == _COLUMNS


def read(failures: Any, frame: Any = None) -> Failures:
    """With no frame, the rows are the error's own; or, from a table of cases, only their failing values."""
    found = Failures()
    checked = getattr(failures, "data", None) if isinstance(failures, Exception) else None
    checked = frame if checked is None else checked  # it has the values as pandera converted them
    cases = _cases(_table_of(failures, found))
    unconverted = {check.column for check in cases if check.code == _CONVERSION and set(cases[check]) != {None}}
    for check in [check for check in cases if _is_misled(check, unconverted)]:
        del cases[check]
    if unconverted:
        found.unchecked = "pandera cannot check a column until all of its values convert"
    for check, by_label in cases.items():
        found.of_frame += (_describe(check, value) for values in by_label.pop(None, {}).values() for value in values)

    if checked is None:
        _without_rows(cases, found)
        return found
    table = as_table(checked)
    _place(cases, checked, table, found)
    if frame is not None and len(given := as_table(frame)) == len(table):
        table = given
    found.rows = _rows_at(table, found.errors)
    return found


def _table_of(failures: Any, found: Failures) -> Any:
    if not isinstance(failures, Exception):
        return failures
    error: Any = failures
    if not hasattr(error, "schema_errors"):
        from pandera.errors import SchemaErrors  # type: ignore[import-not-found]

        found.unchecked = "pandera stops at the first check that fails, without lazy=True"
        error = SchemaErrors(error.schema, [error], error.data)
    if any(getattr(one.check, "n_failure_cases", None) is not None for one in error.schema_errors):
        found.unchecked = "a check has n_failure_cases, so pandera lists only some of its rows"
    return error.failure_cases


def _cases(table: Any) -> dict[_Check, dict[str | None, _Cells]]:
    cases: dict[_Check, dict[str | None, _Cells]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    # In pandas, pandera has sorted them by their kind of check.
    for case in reportable_rows(table.sort_index() if hasattr(table, "sort_index") else table):
        column = None if case["schema_context"] == "DataFrameSchema" else rows.as_text(case["column"])
        check = _Check(column, rows.as_text(case["check"]) or "check", key_text(case["check_number"]))
        cases[check][key_text(case["index"])][case["column"]].append(case["failure_case"])
    return cases


def _is_misled(check: _Check, unconverted: Collection[str | None]) -> bool:
    """One value that does not convert leaves its whole column as it was, and a check may then blame a good row."""
    if not unconverted or (check.number is None and check.code != "dtype"):
        return False
    return check.column is None or check.column in unconverted or None in unconverted


def _describe(check: _Check, case: Any) -> str:
    words = [check.column, check.text]
    if check.code in _OF_THE_SCHEMA:
        words.append(rows.as_text(case))
    elif isinstance(case, str) and (raised := re.match(r"\w*(?:Error|Exception)(?=\()", case)):
        words.append(f"raised {raised[0]}")
    return " ".join(filter(None, words))


def _blame(found: Failures, position: int, label: str, check: _Check) -> None:
    found.labels[position] = label
    found.errors[position].append({"code": check.code, "field": check.column, "message": f"fails {check.text}"})


def _without_rows(cases: Mapping[_Check, Mapping[Any, _Cells]], found: Failures) -> None:
    positions: dict[str, int] = {}
    for check, by_label in cases.items():
        for label, cells in by_label.items():
            _blame(found, position := positions.setdefault(label, len(positions)), label, check)
            # Under its column's name a value can be redacted. Polars gives a frame-wide case as JSON, with none.
            named = {"failure_case" if name is None else name: values[0] for name, values in cells.items()}
            found.rows.setdefault(position, {}).update(named)


def _place(cases: Mapping[_Check, Mapping[Any, _Cells]], frame: Any, table: Any, found: Failures) -> None:
    wanted = {label for by_label in cases.values() for label in by_label}
    positions = defaultdict(list)
    for position, label in _labels(frame, len(table)):
        if label in wanted:
            positions[label].append(position)
    sharing = _rows_at(table, [at for shared in positions.values() if len(shared) > 1 for at in shared])
    for check, by_label in cases.items():
        lost = False
        for label, cells in by_label.items():
            blamed = positions[label]
            if len(blamed) > max(map(len, cells.values())):
                blamed = list(_with_values(cells, {at: sharing[at] for at in blamed}))
                lost |= any(cells.values())
            lost |= not blamed
            for position in blamed:
                _blame(found, position, label, check)
        if lost:
            found.of_frame.append(f"{_describe(check, None)} in rows that the frame's index does not single out")


def _labels(frame: Any, length: int) -> Iterator[tuple[int, str | None]]:
    """Each position with its label. pandera writes a MultiIndex's as text, at times with one type for all levels."""
    index: Any = getattr(frame, "index", range(length))
    if getattr(index, "nlevels", 1) == 1:
        return enumerate(map(key_text, index))
    both = zip(index, index.to_frame(allow_duplicates=True).apply(tuple, axis=1).astype(str), strict=True)
    return ((position, text) for position, (own, widened) in enumerate(both) for text in {str(own), widened})


def _with_values(cells: _Cells, candidates: Mapping[int, Mapping[Any, Any]]) -> Iterator[int]:
    """Of the rows that share a label, those with the failing values. Each value that is matched leaves `cells`."""
    for position, row in reversed(list(candidates.items())):  # of equal values, the first may count as the unique one
        own = {name: key_text(row.get(name)) for name in cells}
        matched = [name for name, values in cells.items() if values and key_text(values[-1]) == own[name]]
        # A frame-wide check has no case for a null.
        if matched and all(name in matched or own[name] is None for name in cells):
            for name in matched:
                cells[name].pop()
            yield position


def _rows_at(table: Any, positions: Collection[int]) -> dict[int, dict[Any, Any]]:
    ordered = sorted(positions)
    return dict(zip(ordered, reportable_rows(table[ordered].to_native()), strict=True)) if ordered else {}
