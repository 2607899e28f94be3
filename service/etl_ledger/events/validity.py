"""What makes an event unfit to store, and so a dead letter."""

from datetime import UTC, datetime, timedelta
from operator import attrgetter

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.model import Event, JobStatus, Reject

MAX_NAME_BYTES = 500
MAX_COUNT = 10**15
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
MOST_AHEAD = timedelta(days=1)

_REQUIRED = ("event_id", "job", "run_id")
_NAMES = {
    Reject: (*_REQUIRED, "batch_id", "step", "transformation", "dataset"),
    JobStatus: (*_REQUIRED, "batch_id", "step", "parent_job", "parent_run_id", "owner", "checked_dataset", "part"),
}
_BOUNDS = {
    Reject: [("error_count", 2**31)],
    JobStatus: [
        *((name, 2**31) for name in ("silence_limit_seconds", "retry_grace_seconds", "max_duration_seconds")),
        *((name, 2**63) for name in ("status_code", "max_rejects", "min_rows")),
    ],
}
_NAME_VALUES = {kind: attrgetter(*names) for kind, names in _NAMES.items()}


def check(event: Event, now: datetime) -> None:
    """Raise InvalidEvent if this event would be a dead letter. A row's content is never the reason."""
    if not (event.event_id.strip() and event.job.strip() and event.run_id.strip()):
        name = next(name for name in _REQUIRED if not getattr(event, name).strip())
        raise InvalidEvent("invalid", f"{name} is empty")
    values = _NAME_VALUES[type(event)](event)
    # No character takes over four bytes, so short names need no closer look.
    if len("".join(filter(None, values))) > MAX_NAME_BYTES // 4:
        for name, value in zip(_NAMES[type(event)], values, strict=True):
            if value and len(value.encode(errors="surrogatepass")) > MAX_NAME_BYTES:
                raise InvalidEvent("invalid", f"{name} is over {MAX_NAME_BYTES} bytes")
    for name, bound in _BOUNDS[type(event)]:  # fastavro reads an int of any size
        if (number := getattr(event, name)) and not -bound <= number < bound:
            raise InvalidEvent("undecodable", f"{name} is too large for its Avro type")
    if event.occurred_at < EARLIEST:
        raise InvalidEvent("invalid", "occurred_at is before 2000; in Avro it counts microseconds")
    if event.occurred_at - now > MOST_AHEAD:
        raise InvalidEvent("invalid", "occurred_at is more than a day ahead")
