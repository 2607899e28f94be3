"""Reading dead letters again, once their cause is mended."""

from collections.abc import Iterable, Iterator
from typing import Any

from confluent_kafka import Message

from etl_ledger.consumer.decoder import Decoder
from etl_ledger.consumer.intake import Intake, store_each
from etl_ledger.errors import InvalidEvent, LedgerError
from etl_ledger.store import tables
from etl_ledger.store.admin import audit, discard
from etl_ledger.store.db.database import Database
from etl_ledger.store.ingest import dead_letters
from etl_ledger.store.queries import find_dead_letters


def retry_letters(db: Database, ids: Iterable[int], actor: str) -> Iterator[tuple[int, InvalidEvent | None]]:
    """Read each dead letter again. One that is stored now is removed; the others come with their fault."""
    decoder = Decoder(db.settings)
    for letter_id in ids:
        with db.read() as conn:
            letter = find_dead_letters.require(conn, letter_id)
        if letter.topic not in db.settings.topics:
            raise LedgerError(f"dead letter {letter_id} is from {letter.topic}; use the service's topic settings")
        fault = _store(db, decoder, letter)
        with db.write() as conn:
            if fault:
                dead_letters.update_failure(conn, letter_id, fault.reason, str(fault))
            else:
                discard.remove(conn, tables.dead_letters.c.id == letter_id)
                audit.record(conn, actor, "retry", f"dead letter {letter_id}")
        yield letter_id, fault


def _store(db: Database, decoder: Decoder, letter: Any) -> InvalidEvent | None:
    message = Message(topic=letter.topic, partition=letter.kafka_partition, offset=0, value=letter.value)
    items = decoder.read(letter.topic, letter.value)
    fault: InvalidEvent | None = None
    finished, expired = False, 0
    while not finished:
        intake = Intake()
        finished = intake.add(message, items)
        for outcomes, refusal in store_each(db, intake.events):
            expired += outcomes["expired"]
            fault = fault or (refusal[1] if refusal else None)
        for again in intake.batch.letters:
            fault = InvalidEvent(again.reason, again.detail)
    return fault or (InvalidEvent("expired", "its event has been purged") if expired else None)
