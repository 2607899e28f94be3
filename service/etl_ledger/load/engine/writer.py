"""Write rows in bulk, and find the few that the database refuses."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count, groupby
from math import isqrt
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection

from etl_ledger.load.dialects.database import driver_of, is_sqlite
from etl_ledger.load.dialects.refusals import BAD_VALUE, NOT_NULL, VALUE_ERRORS, refusal, violated_index
from etl_ledger.load.dialects.senders import Sender, Values, constraints_at_once
from etl_ledger.load.dialects.sequences import Sequences
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.outcomes import LoadFailed, Problem
from etl_ledger.load.values.column_types import ColumnType, MoneyFormat, column_types, with_the_jobs_type
from etl_ledger.load.values.fitter import Fitter
from etl_ledger.load.values.source_format import InvalidValue, SourceFormat

Rows = Sequence[dict[str, Any]]
Problems = dict[int, list[Problem]]  # by the row's index

# About how many rows could be written in the time that one more statement and its savepoint take.
_STATEMENT_COST_IN_ROWS = 64


class Writer:
    def __init__(self, conn: Connection, target: Target, source_format: SourceFormat, clock_column: str | None) -> None:
        """`clock_column` is stamped with the time of the load, which any date or timestamp keeps well enough."""
        self._target, self._sequences = target, Sequences(target)
        self.types, money = column_types(conn, target.table), MoneyFormat.of(conn)
        reflected, by_copy = target.table is target.stored, target.takes_copy and not target.has_python_side
        self._fitters: dict[str, Fitter] = {}
        for column in target.table.c:
            kind = self.types.get(column.name, ColumnType("", "other"))  # if absent, the database will say so
            kind = kind if reflected else with_the_jobs_type(kind, column.type, conn)
            how = replace(source_format, rounding=True) if column.key == clock_column else source_format
            self._fitters[column.key] = Fitter(
                column, kind, conn.dialect, how, money, reflected=reflected, by_copy=by_copy
            )
        self.stored = 0  # as the database counts them
        self._refusal_gap = 1000  # a moving average of the rows between refusals
        self._clean_rows = 0  # since the last refusal

    @contextmanager
    def using(self, conn: Connection) -> Iterator[None]:
        """Write in this connection's transaction."""
        self._conn, self._sender = conn, Sender(conn, self._target)
        with closing(self._sender.cursor), constraints_at_once(conn, self._target):
            yield

    def write(self, rows: Rows, *, together: bool = False) -> Problems:
        """Write what can be, in order. `together` tries all of them in one statement first."""
        problems: Problems = {}
        self._sender.cursor.execute("SAVEPOINT etl_ledger")
        for names, indexes, columns in self._by_shape(rows):
            unfit = self._fit(names, columns)
            problems |= {indexes[index]: found for index, found in unfit.items()}
            values = list(zip(*columns, strict=True))
            if unfit:
                indexes = [row_index for index, row_index in enumerate(indexes) if index not in unfit]
                values = [row for index, row in enumerate(values) if index not in unfit]
            start = 0
            while start < len(values):
                end = len(values) if together else min(len(values), start + self._next_piece_size())
                problems |= {
                    indexes[index]: [found] for index, found in self._write_or_bisect(names, values, start, end)
                }
                start = end
        self._sender.cursor.execute("RELEASE etl_ledger")
        return problems

    def _by_shape(self, rows: Rows) -> Iterator[tuple[tuple[str, ...], Sequence[int], list[list[Any]]]]:
        """Runs of rows that have the same columns, so that a column left out gets its default."""
        if not rows:
            return
        given = set().union(*rows)
        if min(map(len, rows)) == len(given):
            yield tuple(rows[0]), range(len(rows)), [list(map(itemgetter(name), rows)) for name in rows[0]]
            return
        always = given & self._target.without_default
        for shape, run in groupby(range(len(rows)), lambda index: rows[index].keys() | always):
            names, indexes = tuple(shape), list(run)
            yield names, indexes, [[rows[row_index].get(name) for row_index in indexes] for name in names]

    def _fit(self, names: tuple[str, ...], columns: list[list[Any]]) -> Problems:
        unfit: Problems = {}
        for name, values in zip(names, columns, strict=True):
            fitter = self._fitters[name]
            if (fitted := fitter.fit_all(values)) is not None:
                values[:] = fitted
            else:
                for index, value in enumerate(values):
                    try:
                        values[index] = fitter.fit(value)
                    except VALUE_ERRORS as error:
                        code = error.code if isinstance(error, InvalidValue) else BAD_VALUE
                        unfit.setdefault(index, []).append(Problem(code, name, str(error)))
            if fitter.needs_value and None in values:
                for index in (index for index, value in enumerate(values) if value is None):
                    unfit.setdefault(index, []).append(Problem(NOT_NULL, name, "the primary key needs a value"))
        return unfit

    def _next_piece_size(self) -> int:
        """Small pieces cost statements, and large ones cost rows written twice. This size balances the two.

        It grows while rows are clean, since on PostgreSQL each piece is a subtransaction.
        """
        balanced = min(self._refusal_gap, isqrt(_STATEMENT_COST_IN_ROWS * self._refusal_gap))
        return max(1, balanced, self._clean_rows - 3 * self._refusal_gap)

    def _write_or_bisect(
        self, names: tuple[str, ...], values: Values, start: int, end: int
    ) -> Iterator[tuple[int, Problem]]:
        """A row is blamed only when it fails alone, after all the good rows before it are in."""
        todo = [(start, end)]
        while todo:
            start, end = todo.pop()
            if start == end:
                continue
            if (problem := self._attempt(names, values[start:end])) is None:
                self._clean_rows += end - start
            elif end - start == 1:
                self._refusal_gap, self._clean_rows = (7 * self._refusal_gap + self._clean_rows + 8) // 8, 0
                yield start, problem
            elif (suspect := self._sender.suspect) is not None and 0 <= suspect < end - start:
                suspect += start
                todo += [(suspect + 1, end), (suspect, suspect + 1), (start, suspect)]
            else:
                middle = (start + end) // 2
                todo += [(middle, end), (start, middle)]

    def _attempt(self, names: tuple[str, ...], values: Values) -> Problem | None:
        # One savepoint is open at a time: thousands nested would use up the server's lock table.
        cursor, sqlite = self._sender.cursor, is_sqlite(self._conn)
        for tries in count(1):
            try:
                self.stored += self._sender.send(names, values)
                break
            except Exception as error:
                if (problem := refusal(error, dict(zip(names, values[0], strict=True)))) is None:
                    raise
                index = violated_index(error)
            if sqlite and not driver_of(self._conn).in_transaction:
                raise LoadFailed(f"a ROLLBACK clause of {self._target.name} ended the load: make it ABORT")
            cursor.execute("ROLLBACK TO etl_ledger")
            if not (index and self._sequences.catch_up(self._conn, index, names, tries)):
                return problem
        if sqlite:
            cursor.execute("RELEASE etl_ledger")
            cursor.execute("SAVEPOINT etl_ledger")
        else:
            cursor.execute("RELEASE etl_ledger; SAVEPOINT etl_ledger")
        return None
