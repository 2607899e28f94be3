"""What every kind of load does with a chunk of rows: check, write, report, and enforce the limits."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Literal
from weakref import WeakSet

from sqlalchemy import Connection, Engine

from etl_ledger.errors import LedgerError
from etl_ledger.events.model import TRIED_AGAIN
from etl_ledger.load.checks import Check
from etl_ledger.load.dialects.database import (
    Database,
    TableName,
    connect,
    engine_for,
    full_name,
    session_zone,
    transaction,
)
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.engine.bad_keys import BadKeys
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.column_names import ABSENT, listed, matching_name
from etl_ledger.load.engine.keys import Key, KeyColumns
from etl_ledger.load.engine.self_references import lacks_parent, write_parents_first
from etl_ledger.load.engine.shaper import Shaper
from etl_ledger.load.engine.staging_keys import StagingKeys
from etl_ledger.load.engine.tickets import Tickets, drop_tickets, reject_base64
from etl_ledger.load.engine.writer import Writer
from etl_ledger.load.options import Options, names
from etl_ledger.load.outcomes import LoadAborted, Loaded
from etl_ledger.load.values.python_values import without_blanks
from etl_ledger.load.values.source_format import SourceFormat
from etl_ledger.producer.run import Run, Step

log = logging.getLogger(__name__)

_NOTHING_TO_DO = "nothing to load"
_runs_with_work: WeakSet[Run] = WeakSet()


@contextmanager
def loading(
    run: Run, database: Database, target: TableName, options: Options, *, not_in_repair: str | None
) -> Iterator["Loader"]:
    """A load as a step of the run. `not_in_repair` is why this kind of load must not be given a repair's rows."""
    if not isinstance(run, Run):
        raise LedgerError("give a load the run itself, as in `with Ledger().run(...) as run`; it makes its own step")
    dataset = options.dataset or full_name(target)
    with run.step(options.step or dataset) as step, engine_for(database) as engine:
        if run.taken and not_in_repair:
            raise LedgerError(f"{not_in_repair}: a repair adds its rows with load_rows(run, database, target, rows)")
        loader = Loader(step, engine, target, dataset, options)
        with closing(loader.bad_keys):
            yield loader
    note_work(run, done=step.status != "SKIPPED")


def note_work(run: Run, *, done: bool) -> None:
    """A run is SKIPPED only if none of its loads or steps had work, whichever came first."""
    if done:
        _runs_with_work.add(run)
        if run.status == "SKIPPED":
            run.end_as("SUCCEEDED")
    elif (
        run.status == "SUCCEEDED"
        and run not in _runs_with_work
        and "SUCCEEDED" not in run.contribution.step_statuses.values()
    ):
        run.skip(_NOTHING_TO_DO)


class Loader:
    def __init__(self, step: Step, engine: Engine, target: TableName, dataset: str, options: Options) -> None:
        self.step, self.engine, self.dataset, self.options = step, engine, dataset, options
        self.counts = Loaded()
        with connect(engine) as conn:
            self.source_format = options.source_format(session_zone(conn))
            self.target = Target(conn, target)
            self._writer = Writer(conn, self.target, self.source_format, options.loaded_at_column)
            tests = [check.prepare(conn, self._source_format_for(check)) for check in options.checks]
            self.shaper = Shaper(self.target, options, tests)
        for name in (options.flag_column, options.run_id_column, options.loaded_at_column):
            if name and name not in self.target.columns:
                raise LedgerError(f"{self.target.name} has no column {name!r}: add it")
        self.key = KeyColumns(names(options.key) or self.target.stored.primary_key.columns.keys())
        if options.run_id_column:
            self.shaper.stamps[options.run_id_column] = step.run.run_id
        self.uncommitted = 0
        self._all_keyed = True  # no bad row has lacked a key column
        self.bad_keys = BadKeys(engine, self.target.table.schema, step.run.job, dataset)
        self._tickets = Tickets(engine, self.target, step.run, step.taken) if step.taken else None
        self.staging_key: list[str] = []  # its columns that the target lacks
        if taken := step.taken:
            noted = StagingKeys(engine, self.target.table.schema, taken.job or step.run.job, taken.dataset or "")
            self.ignore_staging_key(noted.read())
        self._count(read=0, written=0, filtered=0)

    def ignore_staging_key(self, columns: Iterable[str]) -> None:
        self.staging_key = [name for name in columns if matching_name(self.target.columns, name) is ABSENT]
        self.shaper.ignore.update(self.staging_key)

    def _source_format_for(self, check: Check) -> SourceFormat:
        """A check reads a time with no offset in the same zone as the target column will."""
        types = self._writer.types
        bound_for = (types.get(matching_name(types, name)) for name in check.columns)
        if any(column and column.kind == "timestamptz" for column in bound_for):
            return replace(self.source_format, zone=self.source_format.local_zone or UTC)
        return self.source_format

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
            self.shaper.stamps[self.options.loaded_at_column] = datetime.now(UTC)
        try:
            with transaction(self.engine) as conn, self._writer.using(conn):
                self._conn = conn
                if self._tickets:
                    self._tickets.begin(conn)
                if full:
                    drop_tickets(conn, self.target.table.schema, self.target.table.name)
                yield conn
                self.verify(self._writer.stored)
        except BaseException:
            self.bad_keys.rolled_back()
            raise
        self._count(written=self.uncommitted)
        # A bad row with no key could belong to any open bad record, so then none may be resolved for being absent.
        full = full and self._all_keyed
        self.bad_keys.committed(self._resolve, full=full)
        if full:
            self.step.run.contribution.checks.note_full_load(self.dataset)
            self.step.run.checked(self.dataset)

    def _resolve(self, spellings: list[Key]) -> None:
        for key in spellings:
            self.step.resolve(self.key.named(key), dataset=self.dataset)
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

    def not_yet_loaded(self, chunk: Chunk) -> Chunk:
        """In a repair, without the rows that an earlier one has loaded, which a check might take for duplicates."""
        if not self._tickets:
            return chunk
        new, corrected_again = self._tickets.sort_out(chunk)
        passed_over = len(chunk.rows) - len(new.rows) - len(corrected_again.rows)
        self._count(read=passed_over, filtered=passed_over)
        self._report(corrected_again)
        if new.rows:
            self.shaper.shape(new)
            reject_base64(new, [name for name, column in self._writer.types.items() if column.kind == "bytes"])
        return new

    def load(self, chunk: Chunk, *, final_attempt: bool = False) -> None:
        """With `final_attempt`, the rows have waited for their parent rows, and are rejected if those are missing."""
        if chunk.rows and not chunk.shaped:
            self.shaper.shape(chunk)
        left_out = chunk.rejected | chunk.filtered
        indexes = [index for index in range(len(chunk.rows)) if index not in left_out]
        rows = [chunk.shaped[index] for index in indexes] if left_out else chunk.shaped
        self_references = self.target.self_references
        refused = (
            write_parents_first(self._writer, rows, self_references) if final_attempt else self._writer.write(rows)
        )
        for index, problems in refused.items():
            if self_references and not final_attempt and lacks_parent(problems):
                chunk.waiting.add(indexes[index])
            else:
                chunk.reject(indexes[index], problems)
        self.uncommitted += len(rows) - len(refused)
        if self._tickets:
            written = [own for index, own in enumerate(indexes) if index not in refused]
            self._tickets.keep(chunk, written, self.staging_key)
        self._report(chunk)
        self.check_limits()

    def flag_again(self, chunk: Chunk) -> None:
        """Report those of these rows that still fail. They are in the target already, so nothing is counted."""
        self.shaper.shape(chunk)
        for index in sorted(chunk.problems):
            self._send(chunk, index, "FLAGGED")

    def _report(self, chunk: Chunk) -> None:
        bad = sorted(chunk.problems.keys() - chunk.waiting)
        stopping = bool(bad) and self.options.on_error == "stop"
        read = bad[0] + 1 if stopping else len(chunk.rows)
        self._count(
            read=read - sum(index < read for index in chunk.waiting),
            filtered=sum(index < read for index in chunk.filtered),
        )
        for index in bad[:1] if stopping else bad:
            rejected = index in chunk.rejected
            self._send(chunk, index, "REJECTED" if rejected else "FLAGGED")
            self.counts.rejected += rejected
            self.counts.flagged += not rejected
        if stopping:
            code, name, _ = chunk.problems[bad[0]][0]
            where = f" in {name}" if name and code != "UNKNOWN_COLUMN" else ""
            raise self.abort(f"the first bad row has {code}{where}")
        # A repair's rows are resolved by its end, since it may have other targets to load.
        if self.key.names and self.bad_keys.any_known and not self._tickets:
            others = chunk.problems.keys() | chunk.filtered | chunk.waiting
            good = (index for index in range(len(chunk.rows)) if index not in others)
            self.bad_keys.note_good(self._conn, (self.key.spellings(*_both_forms(chunk, index)) for index in good))

    def _send(self, chunk: Chunk, index: int, disposition: Literal["REJECTED", "FLAGGED"]) -> None:
        row = chunk.rows[index]
        self.step.reject(
            without_blanks(row) if type(row) is dict and index not in chunk.exact else row,
            errors=chunk.problems[index],
            source=self.options.source,
            attributes={TRIED_AGAIN: "true"} if disposition == "REJECTED" and index in chunk.tried_again else None,
            disposition=disposition,
            **self._identify(chunk, index),
        )

    def _identify(self, chunk: Chunk, index: int) -> dict[str, Any]:
        if self._tickets:  # the record that was sent back gets the new errors, whatever the target's name and key
            return {"key": chunk.positions[index].key, "dataset": self.options.dataset}
        key = self._bad_rows_key(*_both_forms(chunk, index))
        self.bad_keys.note_bad(key)
        named = self.key.named(key) if any(key) else None
        return {"key": named, "dataset": self.dataset, "source_position": chunk.positions[index]}

    def record_key(self, chunk: Chunk, index: int) -> dict[str, str | None]:
        """The key that the ledger has for a row which is only read so far, if it was rejected. Nothing is reported."""
        row = chunk.rows[index]
        key = self.key.of(row, {}) or self.key.of(row, self.shaper.only_transformed(chunk, index)) or ()
        return self.step.key_as_sent(row, self.key.named(key)) if any(key) else {}

    def _bad_rows_key(self, row: dict[str, Any], shaped: dict[str, Any]) -> Key:
        if (key := self.key.of(row, shaped)) is not None:
            return key
        absent = self.key.absent(row, shaped)
        # A key that the database generates is in no source row, so its absence is expected.
        is_made = not self.options.key and all(self.target.makes_value_of(name) for name in self.key.names)
        if row and self._all_keyed and not is_made:
            self._all_keyed = False
            log.warning(
                "etl-ledger: a bad row for %s lacks the key column %s, so it is reported with no key and makes no"
                " bad record: name the source's own columns as `key`",
                self.target.name,
                listed(absent),
            )
        return ()


def _both_forms(chunk: Chunk, index: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """A row as it was read, and as it is written."""
    row = chunk.rows[index]
    return row if type(row) is dict else {}, chunk.shaped[index]
