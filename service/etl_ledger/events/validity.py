"""What makes an event unfit to store, and the changes that make any other one storable."""

import re
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import asdict

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import COUNTS, Event, JobStatus, Reject

MAX_NAME_BYTES = 500
MAX_COUNT = 10**15
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
MOST_AHEAD = timedelta(days=1)

_REQUIRED = ("event_id", "job", "run_id")
_NAMES = {
    Reject: (*_REQUIRED, "batch_id", "step", "transformation", "dataset"),
    JobStatus: (*_REQUIRED, "batch_id", "step", "parent_job", "parent_run_id", "owner", "checked_dataset"),
}
_BOUNDS = {
    Reject: [("error_count", 2**31)],
    JobStatus: [("silence_limit_seconds", 2**31), ("status_code", 2**63), ("max_rejects", 2**63)],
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


_SURROGATE = re.compile("[\ud800-\udfff]")
# One JSON escape at a time, so that an escaped backslash before "u0000" is left alone.
_ESCAPE = re.compile(
    r"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<nul>u0000)|(?P<half>ud[89a-f][0-9a-f]{2})|.)",
    re.IGNORECASE | re.DOTALL,
)
_json_syntax = msgspec.json.Decoder(msgspec.Raw).decode
_to_json = msgspec.json.Encoder().encode


def clean_text(text: str) -> str:
    """Text that every database and a metric label can hold: NUL as U+2400, a lone surrogate as U+FFFD."""
    return _SURROGATE.sub("\ufffd", text.replace("\0", "\u2400"))


def cleaned(value: Any) -> Any:
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_text(name): cleaned(item) for name, item in value.items()}
    if isinstance(value, list):
        return [cleaned(item) for item in value]
    return value


def _clean_escape(match: re.Match[str]) -> str:
    return "\\u2400" if match["nul"] else "\\ufffd" if match["half"] else match[0]


def _is_json_object(text: str) -> bool:
    try:
        _json_syntax(text)
    except (ValueError, RecursionError):
        return False
    return text.lstrip()[0] == "{"


def make_storable(event: Event, sent: bytes) -> Event:
    """Change in place what a database cannot hold, keeping `sent` in `original` if anything is lost.

    Passwords and SQL parameters are taken out too, and then `sent` is not kept, since it holds them.
    """
    try:
        # One pass in C finds a NUL or a lone surrogate in any string, map keys included.
        suspect = b"\\u0000" in _to_json(event)
    except UnicodeEncodeError:
        suspect = True
    if isinstance(event, JobStatus):
        _drop_impossible_counts(event, sent)
    elif event.record is not None and (suspect or not _is_json_object(event.record)):
        _mend_record(event, event.record, sent)
    if suspect:
        for name, value in asdict(event).items():
            if (clean := cleaned(value)) != value:
                setattr(event, name, clean)
                event.original = sent
    event.step = event.step or None
    return hide_secrets(event)


def _mend_record(event: Reject, record: str, sent: bytes) -> None:
    mended = _ESCAPE.sub(_clean_escape, clean_text(record))
    if _is_json_object(mended):
        event.record = mended
        if mended != record:
            event.original = sent
        return
    event.record = None
    if event.raw is None:
        event.raw = record.encode(errors="surrogatepass")
    else:
        event.original = sent


def _drop_impossible_counts(event: JobStatus, sent: bytes) -> None:
    for name in COUNTS:
        count = getattr(event, name)
        if count is not None and not 0 <= count <= MAX_COUNT:
            setattr(event, name, None)
            event.original = sent
    if event.max_reject_ratio is not None and not abs(event.max_reject_ratio) <= MAX_COUNT:  # NaN too
        event.max_reject_ratio = None
        event.original = sent
