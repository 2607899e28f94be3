"""What every kind of load does with a chunk of rows: check, write, report, and mind the limits."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from weakref import WeakSet

from sqlalchemy import Connection, Engine

from etl_ledger.errors import LedgerError
from etl_ledger.events.rows import as_text, columns_of
from etl_ledger.load.bad_keys import BadKeys, Key
from etl_ledger.load.database import Database, TableName, connect, engine_for, full_name, transaction
from etl_ledger.load.options import Options, names
from etl_ledger.load.outcomes import LoadAborted, Loaded, Problem
from etl_ledger.load.parents import lacks_parent, write_parents_first
from etl_ledger.load.refusals import VALUE_ERRORS
from etl_ledger.load.target import Target
from etl_ledger.load.writer import Problems, Writer
from etl_ledger.producer.run import Run, Step

_NOTHING_TO_DO = "nothing to load"
_worked: WeakSet[Run] = WeakSet()


@dataclass
class Chunk:
    """Rows, and what became of each, by its index. One that is in none of the sets was written clean."""

    rows: list[Any]  # as they were read
    positions: Sequence[Any]
    shaped: list[dict[str, Any]] = field(default_factory=list)  # as they are written
    problems: Problems = field(default_factory=dict)
    rejected: set[int] = field(default_factory=set)
    filtered: set[int] = field(default_factory=set)
    waiting: set[int] = field(default_factory=set)  # for a parent that may be later in the input

    def reject(self, index: int, problems: list[Problem]) -> None:
        self.problems[index] = self.problems.get(index, []) + problems
        self.rejected.add(index)


@contextmanager
def loading(run: Run, database: Database, target: TableName, options: Options) -> Iterator["Loader"]:
    """A load as a step of the run."""
    if not isinstance(run, Run):
        raise LedgerError("give a load the run itself, as in `with Ledger().run(...) as run`; it makes its own step")
    dataset = options.dataset or full_name(target)
    with run.step(options.step or dataset) as step, engine_for(database) as engine:
        loader = Loader(step, engine, target, dataset, options)
        with closing(loader.bad_keys):
            yield loader
    note_work(run, done=step.status != "SKIPPED")


def note_work(run: Run, *, done: bool) -> None:
    """A run is SKIPPED only if none of its loads or steps had work, whichever came first."""
    if done:
        _worked.add(run)
        if run.status == "SKIPPED":
            run.end_as("SUCCEEDED")
    elif run.status == "SUCCEEDED" and run not in _worked and "SUCCEEDED" not in run.step_statuses.values():
        run.skip(_NOTHING_TO_DO)


class Loader:
    def __init__(self, step: Step, engine: Engine, target: TableName, dataset: str, options: Options) -> None:
        self.step, self.engine, self.dataset, self.options = step, engine, dataset, options
        self.counts = Loaded()
        with connect(engine) as conn:
            self.target = Target(conn, target)
            self._writer = Writer(conn, self.target)
            self._tests = [check.prepare(conn) for check in options.checks]
        for name in (options.flag_column, options.run_id_column, options.loaded_at_column):
            if name and name not in self.target.columns:
                raise LedgerError(f"{self.target.name} has no column {name!r}: add it")
        self.key = names(options.key) or self.target.stored.primary_key.columns.keys()
        self.ignore = set(names(options.ignore))
        self.stamps: dict[str, Any] = {options.run_id_column: step.run.run_id} if options.run_id_column else {}
        self.uncommitted = 0
        self._first = True
        self.bad_keys = BadKeys(engine, self.target.table.schema, step.run.job, dataset)
        self._count(read=0, written=0, filtered=0)

    def _count(self, **counts: int) -> None:
        for scope in (self.step, self.step.run):
            scope.add(**counts)
        for name, count in counts.items():
            setattr(self.counts, name, getattr(self.counts, name) + count)

    def skip(self) -> None:
        self.step.skip(_NOTHING_TO_DO)

    @contextmanager
    def transaction(self, *, full: bool = False) -> Iterator[Connection]:
        """Rows count as written, and as resolved, only once this has committed."""
        self.uncommitted = self._writer.stored = 0
        if self.options.loaded_at_column:
            self.stamps[self.options.loaded_at_column] = datetime.now(UTC)
        try:
            with transaction(self.engine) as conn, self._writer.using(conn):
                self._conn = conn
                yield conn
                self.verify(self._writer.stored)
        except BaseException:
            self.bad_keys.rolled_back()
            raise
        self._count(written=self.uncommitted)
        self.bad_keys.committed(self._resolve, full=full)
        if full:
            self.step.run.checked(self.dataset)

    def _resolve(self, key: Key) -> None:
        self.step.resolve(dict(zip(sorted(self.key), key, strict=True)), dataset=self.dataset)
        self.counts.resolved += 1

    def abort(self, why: str) -> LoadAborted:
        undone = " to its last complete chunk" if self.counts.written else ""
        return LoadAborted(f"the load of {self.target.name} was rolled back{undone}: {why}")

    def verify(self, in_target: int) -> None:
        if self.options.verify_count and in_target != self.uncommitted:
            raise self.abort(
                f"{self.uncommitted} rows were written but it counts {in_target}; if a trigger or a conflict clause"
                " is meant to do that, pass verify_count=False"
            )

    def check_limits(self, total: int | None = None) -> None:
        """The ratio is judged only against a known `total`: bad rows at the start say nothing of the rest."""
        bad = self.counts.rejected + self.counts.flagged
        most, ratio = self.options.max_errors, self.options.max_error_ratio
        if most is not None and bad > most:
            raise self.abort(f"{bad} bad rows are more than max_errors={most}")
        if total and ratio is not None and bad / total > ratio:
            raise self.abort(f"{bad} bad rows of {total} are more than max_error_ratio={ratio}")
        if total and bad and self.options.on_error == "gather":
            raise self.abort(f"{bad} of {total} rows are bad, and each is reported as a reject")

    def load(self, chunk: Chunk, *, last_chance: bool = False) -> None:
        """With `last_chance`, the rows are ones that have waited for a parent, and wait no longer."""
        if not chunk.shaped:
            self._shape(chunk)
        left_out = chunk.rejected | chunk.filtered
        places = [index for index in range(len(chunk.rows)) if index not in left_out]
        rows = [chunk.shaped[index] for index in places] if left_out else chunk.shaped
        to_itself = self.target.to_itself
        refused = write_parents_first(self._writer, rows, to_itself) if last_chance else self._writer.write(rows)
        for index, problems in refused.items():
            if to_itself and not last_chance and lacks_parent(problems):
                chunk.waiting.add(places[index])
            else:
                chunk.reject(places[index], problems)
        self.uncommitted += len(rows) - len(refused)
        self._report(chunk)
        self.check_limits()

    def _shape(self, chunk: Chunk) -> None:
        """Check each row, and make of it what the target takes."""
        options = self.options
        chunk.shaped = chunk.rows
        if self._tests or options.transform or self.ignore or set(map(type, chunk.rows)) != {dict}:
            chunk.shaped = [self._shape_row(chunk, index, row) for index, row in enumerate(chunk.rows)]
        if self._first:
            self._check_names(chunk)
        known = self.target.columns
        if not (known.issuperset(set().union(*chunk.shaped)) and all(chunk.shaped)):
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
        if problems := [problem for test in self._tests for problem in test(row)]:
            chunk.problems[index] = problems
            if self.options.on_error not in ("report", "flag"):
                chunk.rejected.add(index)
                return {}
        if self.options.transform:
            if None in row:  # a ragged line's values are under the wrong names, whatever is made of them
                chunk.reject(index, [_unknown_column(None)])
                return {}
            try:
                made = self.options.transform(dict(row))
            except VALUE_ERRORS as error:
                chunk.reject(index, [Problem("TRANSFORM_FAILED", None, f"{type(error).__name__}: {error}")])
                return {}
            if made is None:
                chunk.filtered.add(index)
                chunk.problems.pop(index, None)
                return {}
            row = columns_of(made) or {}
        return {name: value for name, value in row.items() if name not in self.ignore}

    def _check_names(self, chunk: Chunk) -> None:
        """What is wrong with every row of the first chunk is the job's mistake, and no row's."""
        self._first = False
        target, read = self.target, [row for row in chunk.rows if type(row) is dict]
        if not read:
            raise LedgerError("give rows with named columns, such as dicts: csv.DictReader, not csv.reader")
        if shaped := [row for row in chunk.shaped if row]:
            if target.columns.isdisjoint(set().union(*shaped)):  # the names may be a first line's values
                raise LedgerError(f"the rows have none of the columns of {target.name}: {_listed(target.columns)}")
            if extra := set(shaped[0]).intersection(*shaped) - target.columns - {None}:
                raise LedgerError(f"{target.name} has no column {_listed(extra)}: use `ignore` or `transform`")
        seen = set().union(*read) | target.columns
        named = {*names(self.options.key), *(name for check in self.options.checks for name in check.columns)}
        if absent := named - seen:
            raise LedgerError(f"the key or a check names {_listed(absent)}, which neither rows nor target have")

    def _key(self, chunk: Chunk, index: int) -> Key:
        """As the row was read, so that it is the same whether or not the row gets as far as the transform."""
        row, shaped = chunk.rows[index], chunk.shaped[index]
        row = row if type(row) is dict else {}
        return tuple([as_text(row[name] if name in row else shaped.get(name)) for name in sorted(self.key)])

    def _report(self, chunk: Chunk) -> None:
        bad = sorted(chunk.problems.keys() - chunk.waiting)
        stopping = bool(bad) and self.options.on_error == "stop"
        read = bad[0] + 1 if stopping else len(chunk.rows)
        self._count(
            read=read - sum(index < read for index in chunk.waiting),
            filtered=sum(index < read for index in chunk.filtered),
        )
        for index in bad[:1] if stopping else bad:
            key, rejected = self._key(chunk, index), index in chunk.rejected
            self.step.reject(
                chunk.rows[index],
                key=dict(zip(sorted(self.key), key, strict=True)) if any(key) else None,
                errors=chunk.problems[index],
                dataset=self.dataset,
                source=self.options.source,
                source_position=chunk.positions[index],
                disposition="REJECTED" if rejected else "FLAGGED",
            )
            self.bad_keys.note_bad(key)
            self.counts.rejected += rejected
            self.counts.flagged += not rejected
        if stopping:
            code, name, _ = chunk.problems[bad[0]][0]
            where = f" in {name}" if name and code != "UNKNOWN_COLUMN" else ""
            raise self.abort(f"the first bad row has {code}{where}")
        if self.key and self.bad_keys.any_known:
            others = chunk.problems.keys() | chunk.filtered | chunk.waiting
            good = (index for index in range(len(chunk.rows)) if index not in others)
            self.bad_keys.note_good(self._conn, (self._key(chunk, index) for index in good))


def _unknown_column(name: Any) -> Problem:
    # csv.DictReader puts the values beyond the header's under None.
    message = "has more values than the header has names" if name is None else "is not a column of the target"
    return Problem("UNKNOWN_COLUMN", as_text(name), message)


def _listed(columns: set[Any]) -> str:
    return ", ".join(sorted(map(repr, columns)))
