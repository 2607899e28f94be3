"""Events as JSON text, with each row's column order and number spelling kept."""

import json
import re
import sys
from typing import Any

import msgspec
from msgspec.structs import asdict

from etl_ledger.errors import InvalidEvent
from etl_ledger.events.model import NOT_ON_THE_WIRE, Event


class Number(str):
    """A JSON number as it was spelt."""


class Verbatim(str):
    """A JSON object or array as it was sent."""


# Not strict: a bad row may hold NaN or a bare control character, and is no reason to refuse its event.
_decoder = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=Number, strict=False)
_SPACE = re.compile(r"[ \t\r\n]*")
# Decoded, each value takes a hundred bytes or so, though it may be written in two.
MAX_VALUES = 500_000
# One emoji has Python hold a whole text at four bytes a character, and decoding makes several copies.
MAX_TEXT_BYTES = 12_000_000
_FOUR_BYTES = re.compile(rb"[\xf0-\xf4][\x80-\xbf]{3}")  # a character in UTF-8
_CONTINUATIONS = bytes(range(0x80, 0xC0))
_MARK = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[\[\]{},]', re.DOTALL)


def check_size(text: str, *, list_of_events: bool = False) -> None:
    """Raises InvalidEvent, before anything is decoded, if one of the events is too large for that."""
    _check_memory(sys.getsizeof(text))
    if sum(map(text.count, "[{,")) <= MAX_VALUES:
        return
    outside = int(list_of_events and text.startswith("[", skip_space(text, 0)))
    depth = values = 0
    for match in _MARK.finditer(text):
        mark = text[match.start()]
        depth += (mark in "[{") - (mark in "]}")
        values = values + (mark in "[{,") if depth > outside else 0
        if values > MAX_VALUES:
            raise InvalidEvent("too_large", f"over {MAX_VALUES:,} JSON values would be decoded at once")


def _check_memory(size: int) -> None:
    if size > MAX_TEXT_BYTES:
        raise InvalidEvent("too_large", f"the text would take over {MAX_TEXT_BYTES:,} bytes of memory")


def skip_space(text: str, at: int) -> int:
    return _SPACE.match(text, at).end()  # type: ignore[union-attr]  # it matches the empty string


def _expect(text: str, at: int, mark: str) -> int:
    if not text.startswith(mark, at):
        raise json.JSONDecodeError(f"Expecting '{mark}'", text, at)
    return skip_space(text, at + 1)


def read_object(text: str, at: int = 0) -> tuple[dict[str, Any], int]:
    """The fields of the JSON object that starts at `at`, and where the next thing starts."""
    fields: dict[str, Any] = {}
    try:
        at = _expect(text, skip_space(text, at), "{")
        while not text.startswith("}", at):
            if fields:
                at = _expect(text, at, ",")
            _expect(text, at, '"')
            name, at = _decoder.raw_decode(text, at)
            start = _expect(text, skip_space(text, at), ":")
            value, at = _decoder.raw_decode(text, start)
            if name == "record" and isinstance(value, dict | list):
                del value  # before its text is copied, since it may be large
                value = Verbatim(text[start:at])
            fields[name] = value
            at = skip_space(text, at)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidEvent("undecodable", f"not a JSON object: {error.msg} ({where})") from None
    except RecursionError:
        raise InvalidEvent("undecodable", "the JSON is nested too deeply") from None
    return fields, skip_space(text, at + 1)


def read_utf8_object(latin1: str, at: int) -> tuple[dict[str, Any], int]:
    """As `read_object`, from UTF-8 that was decoded as Latin-1, so that only this object's text is widened."""
    end = read_object(latin1, at)[1]
    data = latin1[at:end].encode("latin-1")
    if _FOUR_BYTES.search(data):  # refuse it before it is widened
        _check_memory(4 * len(data.translate(None, _CONTINUATIONS)))
    text = data.decode(errors="surrogateescape")
    del data
    check_size(text)
    return read_object(text)[0], end


def read_only_object(text: str) -> dict[str, Any]:
    fields, end = read_object(text)
    if end != len(text):
        raise InvalidEvent("undecodable", "more follows the JSON object; send one event a message")
    return fields


def to_json(event: Event) -> str:
    """One line that reads back as the same event. Fields that are null or empty are left out."""
    fields = {name: value for name, value in asdict(event).items() if value not in (None, {}, [])}
    for name in NOT_ON_THE_WIRE:
        fields.pop(name, None)
    return msgspec.json.encode(fields).decode()
