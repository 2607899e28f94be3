"""The row that a person starts from when they correct a bad record, and what it lacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Connection, func, select

from etl_ledger.rules import corrections as rules
from etl_ledger.rules.corrections import SENT, CannotGoBack, CorrectionState, Row
from etl_ledger.store.db import sql
from etl_ledger.store.queries import find_rejects
from etl_ledger.store.queries.find_rejects import NONE, RejectFilter
from etl_ledger.store.repair import latest_rows
from etl_ledger.store.repair.ending import BY_A_PERSON
from etl_ledger.store.repair.latest_rows import LatestRow
from etl_ledger.store.tables import corrections

_ROWS_TO_LEARN_FROM = 50
_WITH_ROWS_AT_A_TIME = 50

_ENDED_BY_A_REPAIR = (CorrectionState.LOADED, CorrectionState.REJECTED)

_c = corrections.c


class UsualRows:
    """What each dataset's rows look like, from its latest rejects: the ledger has no other schema."""

    def __init__(self) -> None:
        self._known: dict[int, Row] = {}

    def of(self, conn: Connection, record: LatestRow) -> Row:
        """The columns of the newest whole row, each with a value that shows its type, where there is one."""
        if record.dataset_id not in self._known:
            wanted = RejectFilter(job=record.job, dataset=record.dataset or NONE)
            rejects = find_rejects.newest_in_brief(conn, wanted, _ROWS_TO_LEARN_FROM)
            rows = [rules.read(bytes(one.record).decode()) for one in rejects if one.record and not one.truncated]
            self._known[record.dataset_id] = {
                name: next((row[name] for row in rows if rules.text_of(row.get(name)) is not None), value)
                for name, value in (rows[0] if rows else {}).items()
            }
        return self._known[record.dataset_id]


@dataclass
class Start:
    conn: Connection
    record: LatestRow
    last: Any  # its last correction, or None
    usual_rows: UsualRows
    as_before: bool = False

    @property
    def _tried_in_vain(self) -> bool:
        """Whether its latest reject is from a repair that failed, and so has a correction's values."""
        return self.record.by_repair and bool(self.last) and self.last.state not in _ENDED_BY_A_REPAIR

    @property
    def rejected_text(self) -> str | None:
        text: str | None = self.last.row_before if self._tried_in_vain else self.record.record
        return text

    @cached_property
    def rejected(self) -> Row:
        return rules.read(self.rejected_text)

    @cached_property
    def truncated(self) -> bool:
        if not self._tried_in_vain:
            return self.record.truncated
        return rules.missing(self.rejected, truncated=True) != rules.missing(self.rejected, truncated=False)

    @cached_property
    def usual(self) -> Row:
        return self.usual_rows.of(self.conn, self.record)

    @cached_property
    def _made_for_this_row(self) -> bool:
        """Whether the source has sent nothing else since the last correction."""
        last, record = self.last, self.record
        return bool(last) and (
            record.by_repair or last.event_hash == record.event_hash or last.source_digest == record.digest
        )

    @property
    def waiting(self) -> Row | None:
        waits = self._made_for_this_row and self.last.state == CorrectionState.WAITING
        return rules.read(self.last.row_after) if waits else None

    @property
    def offered(self) -> Row | None:
        """The last correction, where the source has sent the same wrong row again."""
        if not self._made_for_this_row or self.last.ended_at is None or self.record.by_repair:
            return None
        if (self.last.reason or "").startswith(BY_A_PERSON):
            return None
        row = rules.read(self.last.row_after)
        return None if row == self.rejected else row

    @cached_property
    def _earlier(self) -> Row | None:
        """A second change adds to one that still waits."""
        return self.waiting or (self.offered if self.as_before else None)

    @cached_property
    def row(self) -> Row:
        if self._earlier or self.rejected:
            return self._earlier or self.rejected
        key = self.record.key
        return {name: rules.spelt(name, key[name], self.usual.get(name)) for name in key}

    @cached_property
    def missing(self) -> list[str]:
        cut = self.truncated and not self._earlier
        whole = self._earlier or (self.rejected and not cut)
        absent = [] if whole else [name for name in self.usual if not rules.column_for(name, self.row)]
        return [*rules.missing(self.row, truncated=cut), *absent]

    @property
    def hidden(self) -> list[str]:
        known = self.last.hidden if self._earlier else []
        return sorted({*known, *rules.redacted(self.rejected or self.usual)})

    @property
    def source_digest(self) -> bytes:
        digest: bytes = self.last.source_digest if self._made_for_this_row else self.record.digest
        return digest

    @property
    def what_it_lacks(self) -> str | None:
        if self._earlier or (self.rejected and not self.truncated):
            return "its job keeps some values out of the ledger" if self.missing else None
        if self.truncated:
            return "its job cut the row short"
        return "the row never parsed" if self.record.raw is not None else "the ledger does not have the row"

    def check_may_go(self) -> None:
        if self.record.state != "open":
            raise CannotGoBack(f"it is {self.record.state}; only an open record can go back")
        if self.last and self.last.state == CorrectionState.TAKEN:
            raise CannotGoBack("a repair is loading it just now")
        if self.record.disposition == "FLAGGED" and not self.waiting:
            raise CannotGoBack("it was flagged and is loaded already, so sending it back would load it twice")
        if self.as_before and not self._earlier:
            raise CannotGoBack("this row has no earlier correction")

    def corrected(self, values: Mapping[str, str | None]) -> Row:
        """Raises CannotGoBack."""
        self.check_may_go()
        row, given = dict(self.row), set()
        for typed, text in values.items():
            name = self._column(typed)
            if name not in row or text != rules.text_of(row[name]):
                known = name not in self.missing and rules.text_of(row.get(name)) is not None
                row[name] = rules.spelt(name, text, row[name] if known else self.usual.get(name))
                given.add(name)
        if lacking := [name for name in row | dict.fromkeys(self.missing) if self._lacks(name, row, given)]:
            raise CannotGoBack(f"{self.what_it_lacks or 'a value is a placeholder'}: give {rules.listed(lacking)}")
        if self.what_it_lacks and not given:
            raise CannotGoBack(f"{self.what_it_lacks}: give its values")
        return row

    def changed_earlier(self, given: Iterable[str]) -> list[str]:
        """The other columns that the waiting correction changes. Missing values are no change."""
        others = ((self.waiting or {}).keys() & self.rejected.keys()) - {self._column(name) for name in given}
        others -= set(rules.missing(self.rejected, truncated=self.truncated))
        return sorted(name for name in others if self.row[name] != self.rejected[name])

    def _lacks(self, name: str, row: Row, given: set[str]) -> bool:
        return bool(rules.redacted({name: row[name]})) if name in given else name in self.missing

    def _column(self, typed: str) -> str:
        """A row may be wrong for lack of a column, so one can be added that its errors name or other rows have."""
        name = rules.column_for(typed, self.row) or rules.column_for(typed, [*self.record.wrong_fields, *self.usual])
        if not name and (self.rejected or self.usual) and not self.truncated:
            raise CannotGoBack(f"the row has no column {typed[:100]!r}; it has {rules.listed(self.row | self.usual)}")
        return name or typed


def last_sent(conn: Connection, record_ids: Sequence[bytes]) -> dict[bytes, int]:
    """The id of each record's last correction."""
    these = sql.one_of(conn, _c.record_id, record_ids)
    found = conn.execute(select(_c.record_id, _c.state, func.max(_c.id)).where(these).group_by(_c.record_id, _c.state))
    return {record_id: id_ for record_id, state, id_ in sorted(found, key=lambda row: row[2]) if state in SENT}


def of(conn: Connection, record_ids: Sequence[bytes], usual: UsualRows, *, as_before: bool = False) -> Iterator[Start]:
    """For those that exist, in order."""
    last_ids = last_sent(conn, record_ids)
    earlier: dict[bytes, Any] = {}
    unread = [id_ for id_ in record_ids if id_ in last_ids]
    for record in latest_rows.of(conn, record_ids):
        while record.id in last_ids and record.id not in earlier and unread:
            some, unread = unread[:_WITH_ROWS_AT_A_TIME], unread[_WITH_ROWS_AT_A_TIME:]
            query = select(corrections).where(sql.one_of(conn, _c.id, [last_ids[id_] for id_ in some]))
            earlier = {row.record_id: row for row in conn.execute(query)}
        yield Start(conn, record, earlier.get(record.id), usual, as_before)
