"""`load_staged`: a load from a staging table, which commits by chunk and resumes after a crash."""

from dataclasses import replace
from typing import Unpack

from etl_ledger.errors import LedgerError
from etl_ledger.load.control_columns import FILTERED, FLAGGED, LOADED, REPAIRED, WAITING, RowKey, Staging, Where
from etl_ledger.load.dialects.database import Database, TableName, full_name, transaction
from etl_ledger.load.dialects.query_rows import QueryRow
from etl_ledger.load.engine.chunk import Chunk
from etl_ledger.load.engine.loader import Loader, loading
from etl_ledger.load.engine.staging_keys import StagingKeys
from etl_ledger.load.options import LoadOptions, Names, Options, names
from etl_ledger.load.outcomes import Loaded
from etl_ledger.load.repaired_rows import mark_repaired
from etl_ledger.producer.run import Run


def load_staged(
    run: Run,
    database: Database,
    target: TableName,
    staging: TableName,
    *,
    staging_key: Names = (),
    side_table: TableName | None = None,
    **options: Unpack[LoadOptions],
) -> Loaded:
    """Load the rows of a staging table that have not loaded yet. No row loads twice, even after a crash.

    The staging table has the control columns, or else `side_table` names a table to keep them in.
    """
    given = Options.of(options)
    if given.on_error == "gather":
        raise LedgerError("on_error='gather' needs one transaction, and load_staged commits by chunk: use load_rows")
    given = replace(given, source=given.source or full_name(staging))
    why = "load_staged loads what is in the staging table, and cannot tell a repair's rows from the others"
    with loading(run, database, target, given, not_in_repair=why) as loader:
        source = Staging(loader.engine, staging, names(staging_key), side_table, loader.source_format.local_zone)
        loader.ignore_staging_key(source.key)
        StagingKeys(loader.engine, loader.target.table.schema, run.job, loader.dataset).note(loader.staging_key)
        mark_repaired(loader, source)
        with transaction(loader.engine) as conn:
            total = None if given.max_error_ratio is None else source.count(conn)
        if loader.dataset in run.contribution.checks.declared:
            _check_flagged_again(loader, source)
        else:
            with transaction(loader.engine) as conn:
                if source.flagged(conn, None, 1):
                    run.contribution.checks.note_skipped_rows(loader.dataset)
        after: RowKey | None = None
        again: set[str] = set()
        while True:
            # The claim commits by itself, so that after a crash the rows in flight carry this run's id.
            with transaction(loader.engine) as conn:
                claim = source.claim(conn, run.run_id, after, given.chunk_size)
            if claim is None:
                break
            again.update(map(repr, claim.rejected_before))  # as text, since a key's value may be a list
            _load_chunk(loader, source, source.in_flight(after, claim.last), total, again)
            after = claim.last
        if loader.target.self_references:
            _load_chunk(loader, source, source.waiting(), total, again, final_attempt=True)
        if not loader.counts.read:
            loader.skip()
    return loader.counts


def _load_chunk(
    loader: Loader, source: Staging, where: Where, total: int | None, again: set[str], final_attempt: bool = False
) -> None:
    """The rows in the target and their statuses in the staging table commit together.

    `again` has the keys of rows that were rejected before. Each is taken out of it, unless its row has to wait.
    """
    with loader.transaction() as conn:
        if not (rows := source.read(conn, where)):
            return
        chunk = _chunk(loader, source, rows)
        keys = [repr(source.key_of(row)) for row in rows] if again else []
        chunk.tried_again = {index for index, key in enumerate(keys) if key in again}
        loader.load(chunk, final_attempt=final_attempt)
        again.difference_update(keys[index] for index in chunk.tried_again - chunk.waiting)
        loader.check_limits(total)
        unusual = chunk.problems.keys() | chunk.filtered | chunk.waiting
        statuses = [(source.key_of(rows[index]), _status(chunk, index)) for index in unusual]
        source.mark(conn, loader.step.run.run_id, where, len(rows), statuses)


def _check_flagged_again(loader: Loader, source: Staging) -> None:
    """The run's success will resolve every key that it does not report, and flagged rows are not loaded again."""
    after: RowKey | None = None
    while True:
        with transaction(loader.engine) as conn:
            rows = source.flagged(conn, after, loader.options.chunk_size)
        if not rows:
            return
        loader.flag_again(_chunk(loader, source, rows))
        after = source.key_of(rows[-1])


def _chunk(loader: Loader, source: Staging, rows: list[QueryRow]) -> Chunk:
    chunk, (first, *others) = Chunk.of(rows), source.key
    # Only a surrogate key is reported as the position. A key that is row data may need redaction.
    own = not others and first in loader.shaper.ignore and type(chunk.rows[0][first]) is int
    chunk.positions = [row[first] if own else None for row in chunk.rows]
    return chunk


def _status(chunk: Chunk, index: int) -> str:
    if index in chunk.rejected:
        code = chunk.problems[index][0].code
        return f"{code}_ERROR" if code in (LOADED, FLAGGED, FILTERED, WAITING, REPAIRED) else code
    if index in chunk.waiting:
        return WAITING
    return FILTERED if index in chunk.filtered else FLAGGED
