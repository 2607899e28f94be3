"""From rows as they were read to rows as the target takes them: checks, the transform, names and stamps."""

from collections.abc import Sequence
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text, columns_of
from etl_ledger.load.checks import RowTest
from etl_ledger.load.dialects.query_rows import meanings
from etl_ledger.load.dialects.refusals import VALUE_ERRORS
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.column_names import ABSENT, DELIMITERS, listed, matching_name, renamed, wrong_delimiter
from etl_ledger.load.options import Options, names
from etl_ledger.load.outcomes import Problem
from etl_ledger.load.values.python_values import Exact, changeable_types, copy_of, without_blanks


class Shaper:
    def __init__(self, target: Target, options: Options, tests: Sequence[RowTest]) -> None:
        self._target, self._options = target, options
        self._tests = [(test, check.by_meaning) for test, check in zip(tests, options.checks, strict=True)]
        self._columns = tuple(sorted(target.columns))
        self._named = {*names(options.key), *(name for check in options.checks for name in check.columns)}
        self.ignore = set(names(options.ignore))
        self.stamps: dict[str, Any] = {}
        self._first = True
        self._changeable: set[type] = set()  # in this chunk

    def shape(self, chunk: Chunk) -> None:
        """Check each row, and make of it what the target takes."""
        options, known = self._options, self._target.columns
        chunk.shaped = chunk.rows
        if options.transform:
            self._changeable = changeable_types(chunk.rows)
        if self._tests or options.transform or self.ignore or chunk.exact or set(map(type, chunk.rows)) != {dict}:
            chunk.shaped = [self._shape_row(chunk, index, row) for index, row in enumerate(chunk.rows)]
        if unknown := set().union(*chunk.shaped) - known:
            chunk.shaped = self._with_the_targets_names(chunk.shaped, unknown)
            unknown = set().union(*chunk.shaped) - known
        if self._first:
            self._first = False
            self._check_names(chunk)
        if unknown or not all(chunk.shaped):
            for index, row in enumerate(chunk.shaped):
                if extra := [name for name in row if name not in known]:
                    chunk.reject(index, [_unknown_column(name) for name in extra])
                elif not row and index not in chunk.rejected and index not in chunk.filtered:
                    chunk.reject(index, [Problem("NOT_A_ROW", None, "has no named columns")])
        if flag := options.flag_column:
            codes = {index: dict.fromkeys(p.code for p in found) for index, found in chunk.problems.items()}
            flags = (",".join(codes.get(index, ())) or None for index in range(len(chunk.rows)))
            chunk.shaped = [row | {flag: text} for row, text in zip(chunk.shaped, flags, strict=True)]
        if self.stamps:
            chunk.shaped = [row | self.stamps for row in chunk.shaped]

    def _shape_row(self, chunk: Chunk, index: int, row: Any) -> dict[str, Any]:
        if type(row) is not dict:
            return {}
        if self._tests or self._options.transform:
            row = without_blanks(row)
        exact = chunk.exact.get(index, {})
        meant = meanings(row, exact) if exact else row
        if problems := [problem for test, by_meaning in self._tests for problem in test(meant if by_meaning else row)]:
            chunk.problems[index] = problems
            if self._options.on_error not in ("report", "flag"):
                chunk.rejected.add(index)
                return {}
        if self._options.transform:
            row = self._transformed(chunk, index, row, exact)
        elif exact:
            row = row | exact
        return {name: value for name, value in row.items() if name not in self.ignore}

    def only_transformed(self, chunk: Chunk, index: int) -> dict[str, Any]:
        row = without_blanks(chunk.rows[index])
        self._changeable = changeable_types([row])
        return self._transformed(chunk, index, row, chunk.exact.get(index, {})) if self._options.transform else row

    def _transformed(self, chunk: Chunk, index: int, row: dict[Any, Any], exact: dict[str, Exact]) -> dict[str, Any]:
        assert self._options.transform
        if None in row:  # a ragged line's values are under the wrong names, whatever is made of them
            chunk.reject(index, [_unknown_column(None)])
            return {}
        if changeable := self._changeable:  # its reject must hold the row as it was read
            row = {name: copy_of(value) if type(value) in changeable else value for name, value in row.items()}
        before = {name: repr(row[name]) for name in exact}
        try:
            made = self._options.transform(dict(row))
        except VALUE_ERRORS as error:
            chunk.reject(index, [Problem("TRANSFORM_FAILED", None, f"{type(error).__name__}: {error}")])
            return {}
        if made is None:
            chunk.filtered.add(index)
            chunk.problems.pop(index, None)
            return {}
        # What the transform passed on untouched, under any name, is still exactly what the database held.
        made = dict(columns_of(made) or {})
        untouched = [name for name in exact if repr(row[name]) == before[name]]
        moved = {id(row[name]): exact[name] for name in untouched if not _is_shared(row[name])}
        for name, value in made.items() if untouched else ():
            made[name] = exact[name] if name in untouched and value is row[name] else moved.get(id(value), value)
        return made

    def _with_the_targets_names(self, rows: list[dict[str, Any]], unknown: set[Any]) -> list[dict[str, Any]]:
        ignored = {name for name in unknown if matching_name(self.ignore, name) is not ABSENT}
        if "" in unknown and all(row.get("") in ("", None) for row in rows):  # each line ends with a delimiter
            ignored.add("")
        if ignored:
            rows = [{name: value for name, value in row.items() if name not in ignored} for row in rows]
        return [renamed(row, self._columns) for row in rows]

    def _check_names(self, chunk: Chunk) -> None:
        """A fault that every row of the first chunk has is a mistake in the job, so it fails the load."""
        target, read = self._target, [row for row in chunk.rows if type(row) is dict]
        if not read:
            raise LedgerError("give rows with named columns, such as dicts: csv.DictReader, not csv.reader")
        found = set().union(*read) - {None}
        shaped = [row for row in chunk.shaped if row]
        if target.columns.isdisjoint(set().union(*shaped)):
            known = target.columns | self._named
            if not chunk.filtered and (delimiter := wrong_delimiter(found, known)):
                raise LedgerError(
                    f"the rows have none of the columns of {target.name}, but {listed(found)}:"
                    f" read the file with delimiter={delimiter!r}"
                )
            is_foreign = found and all(matching_name(known, name) is ABSENT for name in found)
            if shaped or (is_foreign and not self._options.transform):
                parting = [mark for mark in DELIMITERS if len(found) == 1 and mark in str(*found)]
                advice = f", and read it with delimiter={parting[0]!r}" if parting else ""
                raise LedgerError(
                    "the rows' names are not shown, as they may be values:"
                    f" see that the file starts with its header{advice}."
                    f" The rows have none of the columns of {target.name}: {listed(target.columns)}"
                )
        if shaped and (extra := set(shaped[0]).intersection(*shaped) - target.columns - {None}):
            raise LedgerError(f"{target.name} has no column {listed(extra)}: use `ignore` or `transform`")
        if absent := {name for name in self._named - target.columns if matching_name(found, name) is ABSENT}:
            raise LedgerError(f"the key or a check names {listed(absent)}, which neither rows nor target have")


def _is_shared(value: Any) -> bool:
    """Python interns these values, so identity does not show that the transform passed on the row's own."""
    return (
        value is None or (isinstance(value, int) and abs(value) <= 256) or (isinstance(value, str) and len(value) < 2)
    )


def _unknown_column(name: Any) -> Problem:
    # csv.DictReader puts the values beyond the header's under None.
    message = "has more values than the header has names" if name is None else "is not a column of the target"
    return Problem("UNKNOWN_COLUMN", as_text(name), message)
