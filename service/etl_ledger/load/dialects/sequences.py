"""Advances a sequence that is behind the table's ids. SQLite's next id is always past the highest."""

from typing import NamedTuple

from sqlalchemy import Connection, text

from etl_ledger.load.dialects.database import driver_of, execute, quoted
from etl_ledger.load.dialects.target import Target
from etl_ledger.load.outcomes import LoadFailed

_MAX_CALLS = 10_000_000  # of nextval, which take a few seconds
_MAX_TRIES = 1000  # by a user who may not touch the sequence; each uses up an id or more

# The index may be a partition's, or that of the table under a view.
_BEHIND_INDEX = """SELECT CAST(CAST(root AS regclass) AS text), attname, seqrelid,
        CAST(CAST(seqrelid AS regclass) AS text), seqincrement, seqmin, seqmax,
        has_sequence_privilege(seqrelid, 'UPDATE'), has_sequence_privilege(seqrelid, 'USAGE'),
        has_column_privilege(root, attname, 'SELECT'), to_regclass(:target) IN (root, indrelid)
    FROM pg_class i JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_index ON indexrelid = i.oid
    JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey)
    CROSS JOIN LATERAL (SELECT coalesce(pg_partition_root(indrelid), indrelid) AS root) r
    JOIN pg_sequence ON seqrelid IN (
        SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON d.oid = objid
        WHERE classid = CAST('pg_attrdef' AS regclass) AND adrelid = attrelid AND adnum = attnum
        UNION SELECT objid FROM pg_depend JOIN pg_attribute a ON a.attrelid = refobjid AND a.attnum = refobjsubid
        WHERE deptype = 'i' AND refobjid = root AND a.attname = pg_attribute.attname)
    WHERE nspname = :schema AND relname = :index
        AND atttypid IN (SELECT oid FROM pg_type WHERE typcategory = 'N')"""


class _Sequence(NamedTuple):
    table: str
    column: str
    oid: int
    name: str
    step: int
    least: int
    most: int
    may_set: bool
    may_use: bool
    may_read_column: bool
    is_targets: bool  # and not that of a table under a view, or of one that a trigger writes to


class Sequences:
    """A sequence is moved only once it has given an id that is taken, so a table's reserved ids stay out of it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._by_index: dict[tuple[str, str], list[_Sequence]] = {}

    def catch_up(self, conn: Connection, index: tuple[str, str], given: tuple[str, ...], tries: int) -> bool:
        """After so many `tries` that met a duplicate in this index: whether a sequence was at fault, so try again."""
        if index not in self._by_index:
            names = {"schema": index[0], "index": index[1], "target": self._target.sql_name}
            self._by_index[index] = [_Sequence(*row) for row in conn.execute(text(_BEHIND_INDEX), names)]
        columns = {self._target.table.c[key].name for key in given}
        for sequence in self._by_index[index]:
            if sequence.column in columns:
                continue
            if _move_past_the_ids(conn, sequence) or not sequence.is_targets:
                return tries == 1
            if tries < _MAX_TRIES:
                return True
            raise LoadFailed(
                f"the sequence {sequence.name} gives ids that {sequence.table} already has: move it on with setval,"
                " or grant this user UPDATE on it and SELECT on the table"
            )
        return False


def _move_past_the_ids(conn: Connection, sequence: _Sequence) -> bool:
    """False if this user may not."""
    if not (sequence.may_read_column and (sequence.may_set or sequence.may_use)):
        return False
    oid, step, column = sequence.oid, sequence.step, quoted(sequence.column)
    # An id at the sequence's very end is a marker, and going past it would leave no ids at all.
    furthest, within = ("max", f"< {sequence.most}") if step > 0 else ("min", f"> {sequence.least}")
    with driver_of(conn).cursor() as cursor:
        cursor.execute(f"SELECT nextval({oid}), {furthest}({column}) FROM {sequence.table} WHERE {column} {within}")
        reached, last = cursor.fetchone()
    calls = 0 if last is None else (int(last) - reached) // step
    if calls <= 0:
        return True
    if sequence.may_use and calls <= _MAX_CALLS:  # unlike setval, this cannot undo another session's nextval
        execute(conn, f"SELECT max(nextval({oid})) FROM generate_series(1, {calls})")
        return True
    if sequence.may_set:
        execute(conn, f"SELECT setval({oid}, {reached + calls * step})")
    return sequence.may_set
