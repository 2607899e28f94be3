"""The changes that make a valid event storable in every database."""

import re
from typing import Any

import msgspec
from msgspec.structs import asdict

from etl_ledger.events.choices import WORD_FIELDS
from etl_ledger.events.hiding import hide_secrets
from etl_ledger.events.model import COUNTS, Event, JobStatus, Reject
from etl_ledger.events.validity import MAX_COUNT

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


def is_json_object(text: str) -> bool:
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
        _read_words(event, sent)
        event.part = event.part or None
    elif event.record is not None and (suspect or not is_json_object(event.record)):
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
    if is_json_object(mended):
        event.record = mended
        if mended != record:
            event.original = sent
        return
    event.record = None
    if event.raw is None:
        event.raw = record.encode(errors="surrogatepass")
    else:
        event.original = sent


def _read_words(event: JobStatus, sent: bytes) -> None:
    for name, read in WORD_FIELDS.items():
        if (word := getattr(event, name)) is not None:
            try:
                setattr(event, name, read(word))
            except ValueError:
                setattr(event, name, None)
                event.attributes, event.original = {name: word} | event.attributes, sent


def _drop_impossible_counts(event: JobStatus, sent: bytes) -> None:
    for name in COUNTS:
        count = getattr(event, name)
        if count is not None and not 0 <= count <= MAX_COUNT:
            setattr(event, name, None)
            event.original = sent
    if event.max_reject_ratio is not None and not abs(event.max_reject_ratio) <= MAX_COUNT:  # NaN too
        event.max_reject_ratio = None
        event.original = sent
