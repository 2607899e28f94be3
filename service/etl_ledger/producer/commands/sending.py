"""How `emit` and `import` send: as the library does, but then they wait for as long as Kafka makes progress."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from etl_ledger.errors import LedgerError, Unavailable
from etl_ledger.events.codec.json_form import to_json
from etl_ledger.events.model import Event
from etl_ledger.events.truncate import encodable, encode_within
from etl_ledger.producer.delivery.publisher import publisher_for
from etl_ledger.settings import ProducerSettings


def _print(event: Event) -> None:
    sys.stdout.buffer.write(f"{to_json(encodable(event))}\n".encode())  # JSON is UTF-8, whatever the locale


@contextmanager
def sending(settings: ProducerSettings, *, dry_run: bool) -> Iterator[Callable[[Event], None]]:
    if dry_run:
        yield _print
        return
    publisher = publisher_for(settings)
    done = threading.Event()

    def tick() -> None:  # standard input may stay quiet for hours
        while not done.wait(1):
            publisher.tick()

    threading.Thread(target=tick, daemon=True).start()
    try:
        yield lambda event: publisher.send(encode_within(event, publisher.max_bytes), event.job)
    finally:
        done.set()
        publisher.flush_or_spool()
    if publisher.healthy and publisher.spool.files():
        with suppress(Unavailable, OSError):
            publisher.send_spool()
    if publisher.spool.lost:
        raise LedgerError("events were lost; mend Kafka or the spool, and send them again")
