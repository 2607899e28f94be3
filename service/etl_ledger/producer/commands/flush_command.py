"""`etl-ledger flush`: send what is spooled for these topics, whichever brokers it was spooled for."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from etl_ledger.errors import LedgerError, Unavailable
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.settings import ProducerSettings


class Sent(NamedTuple):
    """The events of one spool folder."""

    events: int
    brokers: str
    spooled_for: str | None  # set if they were spooled for other brokers


class Flushed(NamedTuple):
    folder: Path
    events: int
    files_for_other_topics: int
    unreadable_files: int


def flush(settings: ProducerSettings, on_sent: Callable[[Sent], None]) -> Flushed:
    """Raises LedgerError at the first folder that cannot be sent. Its events stay on disk."""
    publisher = publisher_for(settings)
    spool, total = publisher.spool, 0
    for folder, spooled_for in [*spool.others().items(), (spool.folder, None)]:
        try:
            events = publisher.send_spool(folder)
        except (Unavailable, OSError) as error:
            raise LedgerError(f"{error}; the events stay in {folder}") from None
        if events:
            on_sent(Sent(events, spool.brokers, spooled_for))
        total += events
    return Flushed(spool.topics_folder, total, spool.files_for_other_topics(), spool.unreadable_files())
