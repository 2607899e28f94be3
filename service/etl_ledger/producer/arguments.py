"""Lenient conversion of a job's arguments. One that cannot be converted is logged once, and nothing here raises."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from hashlib import sha256
from typing import Any, TypeVar, get_args

from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import Disposition, Status
from etl_ledger.events.validity import MAX_NAME_BYTES
from etl_ledger.producer.frames import frame_rows, is_frame

T = TypeVar("T")

_DISPOSITIONS: dict[str, Disposition] = {word: word for word in get_args(Disposition)}
_GROUPED = re.compile(r"\d{1,3}(?:[,_ ]\d{3})+")
_END_WORDS: dict[Status, tuple[str, ...]] = {
    "SUCCEEDED": ("SUCCESS", "SUCCESSFUL", "OK", "DONE", "COMPLETE", "COMPLETED"),
    "FAILED": ("FAIL", "FAILURE", "ERROR"),
    "ABORTED": ("ABORT", "CANCELLED", "CANCELED", "KILLED"),
    "SKIPPED": ("SKIP",),
}
_ENDS = {word: status for status, words in _END_WORDS.items() for word in (status, *words)}


def name(value: Any, what: str) -> str | None:
    """A name, shortened if it would make its event a dead letter. A digest keeps two shortened names distinct."""
    text = rows.as_text(value)
    if text is None or len(text) <= MAX_NAME_BYTES // 4:
        return text
    # As it will be stored: a NUL takes three bytes then.
    encoded = text.replace("\0", "\u2400").encode(errors="surrogatepass")
    if len(encoded) <= MAX_NAME_BYTES:
        return text
    warn_once(f"{what} is over {MAX_NAME_BYTES} bytes, and is shortened")
    return f"{encoded[:400].decode(errors='ignore')}…{sha256(encoded).hexdigest()[:16]}"


def listed(value: Any) -> list[Any]:
    """One thing or several, as a list."""
    if value is None:
        return []
    if not isinstance(value, str | bytes | Mapping) and isinstance(value, Iterable):
        items: list[Any] = []
        with suppress(Exception):  # a generator may fail half-way
            items.extend(value)
            return items
        warn_once(f"a {type(value).__name__} failed while it was read; what it gave until then is kept")
        return items
    return [value]


def number(value: Any, what: str) -> Decimal | None:
    """NaN and pandas's NA, as a sum over an empty frame may give, are unknown."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    with suppress(Exception):  # any of the value's own methods may raise
        if is_frame(value) and value.shape == (1, 1):
            value = list(frame_rows(value))
    value = rows.plain(value)
    while isinstance(value, list | dict) and len(value) == 1:  # the row of a SELECT count(*)
        (value,) = value.values() if isinstance(value, dict) else value
    if isinstance(value, bytes):  # a command's output
        value = value.decode(errors="replace")
    text = (rows.plain_to_text(int(value) if isinstance(value, bool) else value) or "").strip()
    if text in ("", "NaN"):
        return None
    with suppress(ArithmeticError):
        found = Decimal(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text.removesuffix("%"))
        if abs(found) < 2**63:
            return found / 100 if text.endswith("%") else found
    warn_once(f"{what} is not a number, and is left out")
    return None


def whole(value: Any, what: str) -> int | None:
    if value is None or (type(value) is int and abs(value) < 2**63):
        return value
    found = number(value, what)
    return None if found is None else int(found)


def seconds(value: Any, what: str) -> int | None:
    """Within Avro's int. Any negative number clears a limit."""
    found = whole(value, what)
    return None if found is None else max(-1, min(found, 2**31 - 1))


def choice(read: Callable[[object], T], value: Any, what: str) -> T | None:
    """`read` is one of those in events/choices.py."""
    text = rows.as_text(value)
    try:
        return None if text is None else read(text)
    except ValueError as error:
        warn_once(f"{what} {error}, and is left out")
        return None


def attributes(given: Any) -> dict[str, str]:
    """From a mapping, anything else with named columns, or pairs."""
    with suppress(Exception):
        given = rows.columns_of(given) or given
    value = rows.plain(given)
    if isinstance(value, dict):  # NaN means missing, as in every other argument
        value = {name: item for name, item in value.items() if item != "NaN"}
    if isinstance(value, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in value):
        value = {str(rows.plain_to_text(pair[0])): pair[1] for pair in value}
    if not isinstance(value, dict | None):
        warn_once("attributes has no names, and is kept as one attribute, 'value'")
        value = {"value": value}
    return {name: text for name, item in (value or {}).items() if (text := rows.plain_to_text(item)) is not None}


def raw(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes | bytearray | memoryview):
        return value if value is None else bytes(value)
    text = rows.as_text(value)
    return None if text is None else text.encode(errors="surrogatepass")


def end(word: Any) -> Status | None:
    return _ENDS.get((rows.as_text(word) or "").strip().upper())


def disposition(word: Any) -> Disposition:
    if type(word) is str and word in _DISPOSITIONS:
        return _DISPOSITIONS[word]
    known = _DISPOSITIONS.get((rows.as_text(word) or "REJECTED").strip().upper())
    if not known:
        warn_once("disposition is not REJECTED, FLAGGED or RESOLVED; the row counts as rejected")
    return known or "REJECTED"
