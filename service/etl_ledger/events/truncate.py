"""Cut an event down to what Kafka takes. A reject loses its row's values first, its key and errors last."""

import json
from collections.abc import Callable
from hashlib import sha256

import msgspec
from msgspec.structs import asdict, replace

from etl_ledger.events.codec.avro import encode
from etl_ledger.events.model import CUT, Event, JobStatus, Reject
from etl_ledger.events.sanitize import cleaned

# Under the default limits of the broker (1,048,588) and of librdkafka (1,000,000), with room for framing.
MAX_MESSAGE_BYTES = 980_000


def middle_cut(text: str, most: int) -> str:
    """Both ends of a message or trace say more than its middle."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} {CUT} {text[len(text) - half :]}"


def _cut(text: str | None, most: int) -> str | None:
    return text[:most] + CUT if text and len(text) > most else text


def _cut_record(record: str, most: int) -> str:
    """Still a JSON object: long values are shortened, and columns past the `most`th dropped."""
    try:
        columns = msgspec.json.decode(record, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return record[:most]
    kept: dict[str | None, object] = {}
    for name, value in list(columns.items())[: most * 16]:
        short: object = value
        if len(value) > most:
            text = bytes(value).decode()
            short = _cut(msgspec.json.decode(text) if text.startswith('"') else text, most)
        kept[_cut(name, max(most, 500))] = short
    return msgspec.json.encode(kept).decode()


def _row(event: Reject, most: int) -> Reject:
    return replace(event, record=event.record and _cut_record(event.record, most), raw=event.raw and event.raw[:most])


def _texts(event: Reject, most: int) -> Reject:
    most = max(most, 200)
    errors = [{name: _cut(text, most) for name, text in error.items()} for error in event.errors[: most * 5]]  # type: ignore[arg-type]
    return replace(
        _row(event, most),
        errors=errors,
        attributes=_attributes(event, most),
        **{name: _cut(getattr(event, name), max(most, 500)) for name in ("dataset", "transformation")},
        source=_cut(event.source, most),
        source_position=_cut(event.source_position, most),
    )


def _key(event: Reject, most: int) -> Reject:
    """The digest keeps two long keys apart, and the same one the same."""

    def short(text: str) -> str:
        return text if len(text) <= 200 else f"{text[:100]}{CUT}{sha256(text.encode()).hexdigest()}"

    key = {short(name): value and short(value) for name, value in list(event.key.items())[: most + 16]}
    cut = _texts(event, most)
    return replace(cut, key=key, errors=cut.errors[: most + 1], attributes=_attributes(cut, most))


def _attributes(event: Event, most: int) -> dict[str, str]:
    return {name[:500]: value[:most] for name, value in list(event.attributes.items())[:most]}


def _status(event: JobStatus, most: int) -> JobStatus:
    names = ("message", "stack_trace", "log_url", "schedule", "sql_state")
    texts = {name: middle_cut(text, max(most, 500)) for name in names if (text := getattr(event, name))}
    return replace(event, **texts, attributes=_attributes(event, most))


def encodable(event: Event) -> Event:
    """UTF-8 cannot hold a lone surrogate. A field that has one is also kept, escaped, among the attributes."""
    changed = {name: value for name, value in asdict(event).items() if cleaned(value) != value}
    event = replace(event, **cleaned(changed))
    kept = {f"original_{name}": json.dumps(value) for name, value in changed.items()}
    return replace(event, attributes=event.attributes | kept)


def encode_within(event: Event, limit: int = MAX_MESSAGE_BYTES) -> bytes:
    """The event's single-object encoding, cut as little as will do. It is over `limit` only if that is tiny."""
    try:
        value = encode(event)
    except UnicodeEncodeError:
        value = encode(event := encodable(event))
    if len(value) <= limit:
        return value
    cuts: list[Callable[..., Event]] = [_status]
    if isinstance(event, Reject):
        count = len(event.errors) if event.error_count is None else event.error_count
        event = replace(event, truncated=True, error_count=count)
        cuts = [_row, _texts, _key]
    for cut in cuts:
        if len(value := encode(cut(event, 0))) > limit:
            continue
        most = limit * 3 // 4
        while len(value := encode(cut(event, most))) > limit:
            most //= 3
        break
    return value
