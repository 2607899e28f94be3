"""A rejected row's values as text, for pages, tables and exports."""

import msgspec

from etl_ledger.events.codec.json_form import Number
from etl_ledger.reports import formatting
from etl_ledger.store.queries.results import (
    StoredReject,
)

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_text = msgspec.json.Decoder(str).decode


def column_names(record: str | msgspec.Raw) -> list[str]:
    return list(_fields(record))


def columns(record: str | msgspec.Raw) -> dict[str, str | None]:
    """Each value as text: a string as itself, and anything else as it was spelt. A number is a `Number`."""
    found: dict[str, str | None] = {}
    for name, raw in _fields(record).items():
        spelt = bytes(raw)
        if spelt[0] == ord('"'):
            found[name] = _text(spelt)
        elif spelt[0] in b"-0123456789":
            found[name] = Number(spelt.decode())
        else:
            found[name] = None if spelt == b"null" else spelt.decode()
    return found


def raw_text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")


def is_erased(reject: StoredReject) -> bool:
    return reject.attributes.get("erased") == "true" and not reject.record_key


def label(reject: StoredReject) -> str:
    """What to call a reject: its key, or else the start of its row."""
    if is_erased(reject):
        return "(erased)"
    row = bytes(reject.record) if reject.record else reject.raw
    start = (raw_text(row and row[:400]) or "").rstrip("\r\n")
    return formatting.shown_key(reject.record_key) or formatting.shown_value(start, 80) or "(no row)"
