"""An executor's part in rejecting a Spark frame: one partition's rows become events. It needs no Spark itself.

Spark may run a task twice, and a row may then be in another place or partition. So an event's identity comes from the
row's values and from the driver alone, and the service stores a repeat once.
"""

import itertools
import logging
import pickle
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from hashlib import blake2b
from operator import itemgetter
from typing import Any

import msgspec

from etl_ledger.events import log_once
from etl_ledger.events.truncate import encode_within
from etl_ledger.producer import rejects
from etl_ledger.producer.delivery.relay import Keyed
from etl_ledger.producer.delivery.remote import Destination, RemoteSender
from etl_ledger.producer.frames import spark_json
from etl_ledger.producer.frames.details import RowDetails, without

_MOST_WARNINGS = 20


class Tally(msgspec.Struct):
    """All that a task tells the driver. Spark keeps one result for a partition, however often its task ran."""

    rejected: int = 0
    flagged: int = 0
    keyed: set[Keyed] = set()
    unsent: int = 0  # of its events, those that Kafka has not acknowledged
    unread: int = 0  # rows that made no event, since the executor could not run this module
    fault: str | None = None  # why, for either
    warnings: list[str] = []

    def as_json(self) -> str:
        return msgspec.json.encode(self).decode()


@dataclass(frozen=True)
class Computed:
    """Stands in a detail for a Spark Column, whose value comes beside the row under this name."""

    name: str


class SparkRow(dict[str, Any]):
    """What a function of the row is given: a dict, as for any frame, that can also be read like Spark's Row."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return SparkRow(self[name]) if isinstance(self[name], dict) else self[name]

    def asDict(self, recursive: bool = False) -> dict[str, Any]:
        return dict(self)


@dataclass(frozen=True, repr=False)
class Task:
    """What the driver sends to each executor. It holds secrets, and so has no text form."""

    origin: rejects.Origin
    destination: Destination
    occurred_at: datetime
    # Random, and never published. It keeps two calls apart, and an id from giving away a redacted value.
    salt: bytes
    row_type: Any
    computed_type: Any
    details: dict[str, bytes]  # pickled one by one, so that one which an executor cannot load costs no rows

    def run(self, rows: Iterable[Sequence[str]]) -> Tally:
        """Each item is a row's JSON and that of its computed details. Identical rows must come one after another."""
        tally, sender = Tally(), RemoteSender(self.destination)
        read_row, read_computed = spark_json.reader(self.row_type), spark_json.reader(self.computed_type)
        with _warnings_into(tally.warnings):
            details = RowDetails({name: _loaded(name, pickled) for name, pickled in self.details.items()})
            for event_id, (row_text, computed_text) in self._with_ids(rows):
                row = read_row(row_text)
                given = details.of(SparkRow(row))
                if self.computed_type["fields"]:
                    given = _filled(given, read_computed(computed_text))
                event, keyed = rejects.build(self.origin, event_id, self.occurred_at, row, **given)
                sender.add(encode_within(event, self.destination.max_bytes))
                tally.rejected += event.disposition == "REJECTED"
                tally.flagged += event.disposition == "FLAGGED"
                if keyed and event.disposition != "RESOLVED":
                    tally.keyed.add(keyed)
        sender.finish()
        tally.unsent, tally.fault = sender.unsent, sender.fault
        return tally

    def _with_ids(self, rows: Iterable[Sequence[str]]) -> Iterator[tuple[str, Sequence[str]]]:
        for text, identical in itertools.groupby(rows, itemgetter(0)):
            digest = blake2b(text.encode(), key=self.salt, digest_size=12).hexdigest()
            yield from ((f"{digest}-{number:x}", row) for number, row in enumerate(identical))


def _loaded(name: str, pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except Exception as error:  # a function's module may be on the driver alone
        cause = error if isinstance(error, ImportError) else type(error).__name__
        log_once.warn_once(f"the executors cannot load reject_frame's {name} ({cause}); the rows are sent without it")
        return without(name)


def _filled(value: Any, computed: dict[str, Any]) -> Any:
    if isinstance(value, Computed):
        return computed[value.name]
    if type(value) is dict:
        return {name: _filled(item, computed) for name, item in value.items()}
    return type(value)(_filled(item, computed) for item in value) if type(value) in (list, tuple) else value


@contextmanager
def _warnings_into(texts: list[str]) -> Iterator[None]:
    """Nobody reads an executor's log, so the driver repeats them."""

    def keep(record: logging.LogRecord) -> bool:
        if len(texts) < _MOST_WARNINGS:
            texts.append(record.getMessage().removeprefix("etl-ledger: "))
        return True

    log_once.warn_once.cache_clear()  # this worker may have given them to a task whose result was thrown away
    log_once.log.addFilter(keep)
    try:
        yield
    finally:
        log_once.log.removeFilter(keep)
