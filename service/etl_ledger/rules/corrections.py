"""A person's changes to a rejected row. A value that nobody changes keeps its JSON, byte for byte."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from enum import StrEnum
from typing import Literal, get_args

import msgspec

from etl_ledger.events.key_text import number_text
from etl_ledger.events.model import CUT, REDACTED
from etl_ledger.events.rows import UNPRINTABLE, fold, on_one_line

Row = dict[str, bytes]  # each value as it is spelt in JSON

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_NULL = b"null"
_MOST_NAMED = 10

_json = msgspec.json.Encoder().encode
_columns = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class CorrectionState(StrEnum):
    # In a preview.
    DRAFT = "draft"
    REFUSED = "refused"
    REPEATED = "repeated"  # the same row waits already
    # Sent back.
    WAITING = "waiting"
    TAKEN = "taken"
    # Over.
    LOADED = "loaded"
    REJECTED = "rejected"
    UNCLEAR = "unclear"  # its repair succeeded, and did not show whether it loaded this row
    WITHDRAWN = "withdrawn"


IN_PREVIEW = (CorrectionState.DRAFT, CorrectionState.REFUSED, CorrectionState.REPEATED)
UNDER_WAY = (CorrectionState.WAITING, CorrectionState.TAKEN)
SentState = Literal["waiting", "taken", "loaded", "rejected", "unclear", "withdrawn"]
SENT: tuple[str, ...] = get_args(SentState)


class CannotGoBack(Exception):
    """Tell the person. The message may name columns, and quotes no value."""


class Change(msgspec.Struct, frozen=True):
    """Text is given as itself, and any other value as its JSON. `becomes_text` marks a value that was no text."""

    column: str
    before: str | None
    after: str | None
    becomes_text: bool = False


def read(record: str | None) -> Row:
    return {name: bytes(value) for name, value in _columns(record).items()} if record else {}


def write(row: Row) -> str:
    return _json({name: msgspec.Raw(value) for name, value in row.items()}).decode()


def _is_text(value: bytes) -> bool:
    return value.startswith(b'"')


def text_of(value: bytes | None) -> str | None:
    if value is None or value == _NULL:
        return None
    return msgspec.json.decode(value, type=str) if _is_text(value) else value.decode()


def redacted(row: Row) -> list[str]:
    return [name for name, value in row.items() if REDACTED.encode() in value]


def missing(row: Row, *, truncated: bool) -> list[str]:
    """The columns whose true values the ledger was never given."""
    marks = (REDACTED.encode(), UNPRINTABLE.encode())
    return [
        name
        for name, value in row.items()
        if any(mark in value for mark in marks) or (truncated and (text_of(value) or "").endswith(CUT))
    ]


def hide(row: Row, hidden: Collection[str]) -> Row:
    return {name: _json(REDACTED) if name in hidden else value for name, value in row.items()}


def column_for(name: str, columns: Collection[str]) -> str | None:
    """The one that a person means, in whatever letter case they type it."""
    if name in columns:
        return name
    alike = {column for column in columns if fold(column) == fold(name)}
    if len(alike) > 1:
        raise CannotGoBack(f"{name!r} could be {listed(sorted(alike))}")
    return min(alike, default=None)


def spelt(column: str, text: str | None, like: bytes | None) -> bytes:
    """A typed value as JSON, of the same type as `like` if it can be."""
    if text is None:
        return _NULL
    if like is None or like == _NULL or _is_text(like):
        return _json(text)
    bare = text.strip()
    if not bare:
        return _NULL
    if like[:1] in b"{[":
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(bare, type=msgspec.Raw)
            return on_one_line(bare).encode()
        raise CannotGoBack(f"{column!r} holds JSON, and its new value is not valid JSON")
    if like in (b"true", b"false"):
        return bare.lower().encode() if bare.lower() in ("true", "false") else _json(text)
    if re.fullmatch(r"-?[0-9.]+,[0-9,.]+", bare):
        raise CannotGoBack(f"{column!r} holds a number: write it with a decimal point, and with no comma")
    return bare.encode() if _NUMBER.fullmatch(bare) else _json(text)


def changes(before: Row, after: Row, hidden: Collection[str]) -> list[Change]:
    """What a job redacts is not shown, though a person has given it."""
    return [
        Change(name, REDACTED, REDACTED)
        if name in hidden
        else Change(name, text_of(old), text_of(new), _is_text(new) and old not in (None, _NULL) and not _is_text(old))
        for name, new in after.items()
        if (old := before.get(name)) != new or name in hidden
    ]


def key_in(row: Row, key: Mapping[str, str | None], hidden: Collection[str]) -> dict[str, str | None]:
    """The key under which a job would report the row, which differs from its record's if a person has corrected it."""
    values = {fold(name): value for name, value in row.items() if name not in hidden}
    found = dict(key)
    for name in key:
        if value := values.get(fold(name)):
            text = text_of(value)
            found[name] = text if text is None or _is_text(value) else number_text(text)
    return found


def same_key(one: Mapping[str, str | None], other: Mapping[str, str | None]) -> bool:
    """Of two keys with the same values in some order. Another tool may have other names for its columns."""
    first, second = ({fold(name): value for name, value in key.items() if value} for key in (one, other))
    return first == second or first.keys() != second.keys()


def same_cells(one: Row, other: Row) -> bool:
    """As they would be after a CSV file."""
    first, second = (
        {fold(name): text for name, value in row.items() if (text := text_of(value))} for row in (one, other)
    )
    return first == second


def listed(columns: Iterable[str]) -> str:
    names = [repr(name[:100]) for name in columns]
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
