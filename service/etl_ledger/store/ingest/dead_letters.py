"""Store the messages that could not be read, whole."""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from sqlalchemy import Connection, select

from etl_ledger.events.sanitize import clean_text
from etl_ledger.store import keys
from etl_ledger.store.db import sql
from etl_ledger.store.ingest.batch import DeadLetter
from etl_ledger.store.tables import dead_letter_marks, dead_letter_totals, dead_letters, dead_letters_seen

MAX_DETAIL_LENGTH = 2000


def _detail(text: str) -> str:
    return clean_text(text[:MAX_DETAIL_LENGTH])


def sent_at(message: DeadLetter) -> datetime:
    """Kafka's timestamp is the sender's to choose, so it may be any number."""
    return datetime.fromtimestamp(min(max(message.timestamp / 1000, 0), 2**33), UTC)


def _digest(m: DeadLetter) -> bytes:
    """A topic that is recreated reuses its offsets, so the time and the bytes are part of the digest."""
    return keys.digest(m.topic, m.kafka_partition, m.kafka_offset, m.timestamp, m.value)


def mark_of(word: Literal["removed", "kept"], m: Any) -> bytes:
    return keys.letter_mark(word, m.topic, m.kafka_partition, m.kafka_offset, m.value)


def was_removed(conn: Connection, messages: Sequence[DeadLetter]) -> list[bool]:
    """Whether each was deleted for good. The first release marked no removals: there it means seen and not kept."""
    marks = [(mark_of("removed", message), _digest(message), mark_of("kept", message)) for message in messages]
    column, known = dead_letter_marks.c.digest, set[bytes]()
    for chunk in sql.chunks([mark for own in marks for mark in own]):
        known.update(conn.scalars(select(column).where(sql.one_of(conn, column, chunk))))
    return [removed in known or (seen in known and kept not in known) for removed, seen, kept in marks]


def add(
    conn: Connection, messages: Sequence[DeadLetter], received_at: datetime, erased: Callable[[DeadLetter], bool]
) -> int:
    """Store those that have not been seen, removed or erased before, and say how many they were."""
    digests = [[_digest(message)] for message in messages]
    new = [messages[i] for i in sql.append_new(conn, dead_letters_seen, ["digest"], digests, ["digest"])]
    kept = [message for message, gone in zip(new, was_removed(conn, new), strict=True) if not (gone or erased(message))]
    rows = [
        {
            **{name: getattr(message, name) for name in ("topic", "kafka_partition", "kafka_offset")},
            "key": message.key,
            "value": message.value,
            "headers": [(clean_text(n), v and base64.b64encode(v).decode()) for n, v in message.headers],
            "reason": message.reason,
            "detail": _detail(message.detail),
            "received_at": received_at,
            "sent_at": sent_at(message),
        }
        for message in kept
    ]
    if rows:
        conn.execute(dead_letters.insert(), rows)
    reasons = Counter(message.reason for message in kept)
    add_to_totals(conn, seen=reasons, waiting=reasons)
    return len(kept)


def add_to_totals(conn: Connection, seen: Counter[str], waiting: Counter[str]) -> None:
    rows = [{"reason": reason, "seen": seen[reason], "waiting": count} for reason, count in waiting.items()]
    sql.upsert(conn, dead_letter_totals, rows, add=["seen", "waiting"])


def update_failure(conn: Connection, letter_id: int, reason: str, detail: str) -> None:
    """A retry has failed, perhaps for another reason than before."""
    this = dead_letters.c.id == letter_id
    if was := conn.execute(select(dead_letters.c.reason).where(this).with_for_update()).scalar():
        conn.execute(dead_letters.update().where(this).values(reason=reason, detail=_detail(detail)))
        waiting = Counter({reason: 1})
        waiting.subtract([was])
        add_to_totals(conn, seen=Counter(), waiting=waiting)
