"""Dead letters, for the API and the console."""

import base64
from typing import Any

from sqlalchemy import Connection

from etl_ledger.store import tables
from etl_ledger.store.db import sizes
from etl_ledger.store.queries import find_dead_letters
from etl_ledger.store.queries.not_found import NotFound
from etl_ledger.store.queries.paging import PAGE_SIZE, Id, page_of, place_of


def listing(conn: Connection, reason: str | None, cursor: str | None, limit: int = PAGE_SIZE) -> dict[str, Any]:
    found = find_dead_letters.listing(conn, reason=reason, before=place_of(cursor, Id), limit=limit + 1)
    page = page_of(found, limit, lambda letter: letter.id)
    return {
        "items": [row._asdict() for row in page.items],
        "next": page.next,
        "waiting": find_dead_letters.waiting(conn),
    }


def one(conn: Connection, letter_id: int) -> dict[str, Any]:
    letter = sizes.row_by_id(conn, list(tables.dead_letters.c), letter_id)
    if letter is None:
        raise NotFound(f"there is no dead letter {letter_id}; it may have been retried or purged")
    return letter._asdict() | {"headers": [(name, value and base64.b64decode(value)) for name, value in letter.headers]}


def readable(data: bytes | None, most: int = 16_384) -> str:
    """Its start: as text if it is text, or else as a hex dump."""
    start = (data or b"")[:most]
    text = start.decode(errors="replace").removesuffix("\ufffd" if len(start) == most else "")
    if "\ufffd" not in text and "".join(text.split()).isprintable():
        return text
    lines = ((at, start[at : at + 16]) for at in range(0, len(start), 16))
    return "\n".join(
        f"{at:04x}  {line.hex(' '):<47}  {''.join(chr(byte) if 32 <= byte < 127 else '.' for byte in line)}"
        for at, line in lines
    )
