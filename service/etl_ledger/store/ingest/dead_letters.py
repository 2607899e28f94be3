"""Messages that could not be read, kept whole."""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, func, select

from etl_ledger.errors import LedgerError
from etl_ledger.events.validity import clean_text
from etl_ledger.store import keys
from etl_ledger.store.admin import audit, outbox
from etl_ledger.store.db import sql
from etl_ledger.store.db.database import Database
from etl_ledger.store.ingest.batch import DeadLetter
from etl_ledger.store.tables import dead_letter_marks, dead_letter_totals, dead_letters, dead_letters_seen

MAX_DETAIL_LENGTH = 2000


def _detail(text: str) -> str:
    return clean_text(text[:MAX_DETAIL_LENGTH])


def sent_at(letter: DeadLetter) -> datetime:
    """Kafka's timestamp is the sender's to choose, so it may be any number."""
    return datetime.fromtimestamp(min(max(letter.timestamp / 1000, 0), 2**33), UTC)


def _digest(m: DeadLetter) -> bytes:
    """Time and bytes tell apart two messages at one offset, in a topic that was made again."""
    return keys.digest(m.topic, m.kafka_partition, m.kafka_offset, m.timestamp, m.value)


def _mark(word: Literal["removed", "kept"], m: Any) -> bytes:
    return keys.letter_mark(word, m.topic, m.kafka_partition, m.kafka_offset, m.value)


def was_removed(conn: Connection, letters: Sequence[DeadLetter]) -> list[bool]:
    """The first release noted only that it had seen a letter, so it removed those that it saw and had not kept."""
    marks = [(_mark("removed", letter), _digest(letter), _mark("kept", letter)) for letter in letters]
    column, known = dead_letter_marks.c.digest, set[bytes]()
    for part in sql.chunks([mark for own in marks for mark in own]):
        known.update(conn.scalars(select(column).where(sql.one_of(conn, column, part))))
    return [removed in known or (seen in known and kept not in known) for removed, seen, kept in marks]


def add(
    conn: Connection, letters: Sequence[DeadLetter], received_at: datetime, erased: Callable[[DeadLetter], bool]
) -> int:
    """Store those that have not been seen, removed or erased before, and say how many they were."""
    digests = [[_digest(letter)] for letter in letters]
    new = [letters[i] for i in sql.append_new(conn, dead_letters_seen, ["digest"], digests, ["digest"])]
    kept = [letter for letter, gone in zip(new, was_removed(conn, new), strict=True) if not (gone or erased(letter))]
    rows = [
        {
            **{name: getattr(letter, name) for name in ("topic", "kafka_partition", "kafka_offset")},
            "key": letter.key,
            "value": letter.value,
            "headers": [(clean_text(n), v and base64.b64encode(v).decode()) for n, v in letter.headers],
            "reason": letter.reason,
            "detail": _detail(letter.detail),
            "received_at": received_at,
            "sent_at": sent_at(letter),
        }
        for letter in kept
    ]
    if rows:
        conn.execute(dead_letters.insert(), rows)
    reasons = Counter(letter.reason for letter in kept)
    _add_to_totals(conn, seen=reasons, waiting=reasons)
    return len(kept)


def _add_to_totals(conn: Connection, seen: Counter[str], waiting: Counter[str]) -> None:
    rows = [{"reason": reason, "seen": seen[reason], "waiting": count} for reason, count in waiting.items()]
    sql.upsert(conn, dead_letter_totals, rows, add=["seen", "waiting"])


def remove(conn: Connection, which: ColumnElement[bool]) -> int:
    """Delete them for good: no replay and no restore brings them back."""
    found = _marks_of(conn, which)
    for part in sql.chunks(list(found.values()), outbox.MAX_ITEMS):
        removal = outbox.LettersRemoved(datetime.now(UTC), [mark for mark, _ in part], [offset for _, offset in part])
        sql.upsert(conn, dead_letter_marks, ({"digest": mark} for mark in set(removal.marks)))
        outbox.add(conn, removal)
    return _delete(conn, which)


def restore_removal(conn: Connection, removal: outbox.LettersRemoved) -> None:
    marks = set(removal.marks)
    sql.upsert(conn, dead_letter_marks, ({"digest": mark} for mark in marks))
    near = _marks_of(conn, sql.one_of(conn, dead_letters.c.kafka_offset, removal.offsets))
    _delete(conn, sql.one_of(conn, dead_letters.c.id, [id_ for id_, (mark, _) in near.items() if mark in marks]))


def _marks_of(conn: Connection, which: ColumnElement[bool]) -> dict[int, tuple[bytes, int]]:
    c = dead_letters.c
    query = select(c.id, c.topic, c.kafka_partition, c.kafka_offset, c.value).where(which)
    letters = conn.execute(query, execution_options={"yield_per": 20})
    return {letter.id: (_mark("removed", letter), letter.kafka_offset) for letter in letters}


def _delete(conn: Connection, which: ColumnElement[bool]) -> int:
    waiting: Counter[str] = Counter()
    waiting.subtract(conn.execute(dead_letters.delete().where(which).returning(dead_letters.c.reason)).scalars())
    _add_to_totals(conn, seen=Counter(), waiting=waiting)
    return -waiting.total()


def discard(db: Database, ids: Sequence[int], actor: str) -> int:
    with db.write() as conn:
        count = remove(conn, sql.one_of(conn, dead_letters.c.id, ids))
        audit.record(conn, actor, "discard", f"dead letters {', '.join(map(str, ids))}")
    return count


def reword(conn: Connection, letter_id: int, reason: str, detail: str) -> None:
    """A retry has failed, perhaps for another reason than before."""
    this = dead_letters.c.id == letter_id
    if was := conn.execute(select(dead_letters.c.reason).where(this).with_for_update()).scalar():
        conn.execute(dead_letters.update().where(this).values(reason=reason, detail=_detail(detail)))
        waiting = Counter({reason: 1})
        waiting.subtract([was])
        _add_to_totals(conn, seen=Counter(), waiting=waiting)


def listing(
    conn: Connection, *, reason: str | None = None, before: int | None = None, limit: int = 50
) -> Sequence[Any]:
    """Newest first, each with its `size` in place of its bytes. `before` is the last id of the previous page."""
    c = dead_letters.c
    columns = [column for column in c if column.name not in ("key", "value", "headers")]
    query = select(*columns, func.length(c.value).label("size")).order_by(c.id.desc()).limit(limit)
    if reason:
        query = query.where(c.reason == reason)
    return conn.execute(query.where(c.id < before) if before else query).all()


def get(conn: Connection, letter_id: int) -> Row[Any] | None:
    return conn.execute(select(dead_letters).where(dead_letters.c.id == letter_id)).first()


def require(conn: Connection, letter_id: int) -> Row[Any]:
    if letter := get(conn, letter_id):
        return letter
    raise LedgerError(f"there is no dead letter {letter_id}; `etl-ledger dead-letters` lists them")
