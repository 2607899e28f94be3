"""When an event arrived, by a clock that is not its job's."""

from datetime import UTC, datetime
from functools import lru_cache

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME

from etl_ledger.events.validity import EARLIEST
from etl_ledger.rules import clocks

_PLAUSIBLE = range(int(EARLIEST.timestamp()) * 1000, 2**33 * 1000)


def arrived_at(occurred_at: datetime, timestamp: tuple[int, int], read_at: datetime) -> datetime:
    """`timestamp` is the message's, as Kafka gives it: its type and its milliseconds.

    A CreateTime is the sender's word, and its clock may be behind. So it counts only as proof that the event is ahead.
    """
    kind, milliseconds = timestamp
    stamped = _time(milliseconds)
    if stamped and stamped < read_at and (kind == TIMESTAMP_LOG_APPEND_TIME or clocks.is_ahead(occurred_at, stamped)):
        return stamped
    return read_at


@lru_cache(maxsize=64)  # neighbouring messages mostly share theirs
def _time(milliseconds: int) -> datetime | None:
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds in _PLAUSIBLE else None
