"""Sending from a process on another machine, such as a Spark executor, that has none of the job's settings or files.

Its disk may not outlive it. So, unlike the publisher, it waits for Kafka to acknowledge each batch, and spools only as
a last resort.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from etl_ledger.errors import LedgerError
from etl_ledger.kafka.config import client_config, read_properties
from etl_ledger.kafka.producer import EventProducer
from etl_ledger.producer.delivery.spool import Spool
from etl_ledger.settings import ProducerSettings

WAIT_SECONDS = 30.0  # long enough for a partition to get a new leader
# Once Kafka has failed a process, it is given only this long, and only that often. Or each task would wait in turn.
SHORT_WAIT_SECONDS = 3.0
RETRY_SECONDS = 30.0
BATCH_EVENTS = 5000
_BATCH_BYTES = 4 * 2**20
_PEM_FILES = ("ssl.ca", "ssl.certificate", "ssl.key")
_NOT_THE_USERS = ("bootstrap.servers", "acks", "request.required.acks")

_retry_at: dict[str, tuple[float, str]] = {}  # for the brokers that have failed this process: when to try, and why


@dataclass(frozen=True, repr=False)
class Destination:
    """All that it takes to reach the job's topics from elsewhere. It holds secrets, and so has no text form."""

    settings: dict[str, Any]
    properties: dict[str, str]
    max_bytes: int

    @classmethod
    def of(cls, settings: ProducerSettings, max_bytes: int) -> Self:
        names = ["rejects_topic", "status_topic", "schema_registry_url", *{"spool_dir"} & settings.model_fields_set]
        own = {name: getattr(settings, name) for name in names}
        properties = {name: value for name, value in read_properties(settings).items() if name not in _NOT_THE_USERS}
        for name in _PEM_FILES:
            with suppress(KeyError, OSError, UnicodeError):  # ssl.ca.location may be a folder, or the word `probe`
                properties[f"{name}.pem"] = Path(properties[f"{name}.location"]).read_text(encoding="utf-8")
                del properties[f"{name}.location"]
        return cls(own | {"kafka": client_config(settings)["bootstrap.servers"]}, properties, max_bytes)


class RemoteSender:
    def __init__(self, destination: Destination) -> None:
        self._settings = ProducerSettings.model_construct(**destination.settings)  # without this machine's variables
        self._properties = destination.properties
        self._spool = Spool(self._settings)
        self._producer: EventProducer | None = None
        self._batch: list[bytes] = []
        self._size = 0
        self.unsent = 0
        self.fault: str | None = None

    def add(self, value: bytes) -> None:
        self._batch.append(value)
        self._size += len(value)
        if len(self._batch) >= BATCH_EVENTS or self._size >= _BATCH_BYTES:
            self._send_batch()

    def finish(self) -> None:
        """On return every event is acknowledged, or counted in `unsent`."""
        if self._batch:
            self._send_batch()
        self._spool.sync()
        if self._producer:  # Kafka is up, so this may be the last chance for what was spooled here
            with suppress(LedgerError, OSError):
                self._spool.drain(self._deliver)
                self.unsent = self._spool.lost

    def _send_batch(self) -> None:
        batch, self._batch, self._size = self._batch, [], 0
        try:
            self._deliver(batch)
        except LedgerError as error:
            self.unsent, self.fault = self.unsent + len(batch), str(error)
            for value in batch:
                self._spool.add(value)

    def _deliver(self, values: list[bytes]) -> None:
        brokers = self._settings.kafka
        retry_at, fault = _retry_at.get(brokers, (0.0, None))
        if time.monotonic() < retry_at:
            raise LedgerError(fault)
        try:
            if self._producer is None:
                properties = {"message.timeout.ms": int(WAIT_SECONDS * 1000)} | self._properties
                self._producer = EventProducer(self._settings, **properties)
            self._producer.deliver(values, SHORT_WAIT_SECONDS if fault else WAIT_SECONDS)
        except LedgerError as error:
            self._producer = None  # an outage may have left it stuck
            _retry_at[brokers] = time.monotonic() + RETRY_SECONDS, str(error)
            raise
        _retry_at.pop(brokers, None)
