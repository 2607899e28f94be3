"""Dead letters, for the API and the console."""

from sqlalchemy import Connection

from etl_ledger.errors import NotFound
from etl_ledger.store.queries import find_dead_letters
from etl_ledger.store.queries.paging import PAGE_SIZE, Page
from etl_ledger.store.queries.results import (
    DeadLetterSummary,
    StoredDeadLetter,
)

SHOWN_BYTES = 16_384


class DeadLetterPage(Page[DeadLetterSummary], frozen=True):
    """`waiting` counts all dead letters by reason, whatever the filter."""

    waiting: dict[str, int]


def listing(conn: Connection, reason: str | None, cursor: str | None, limit: int = PAGE_SIZE) -> DeadLetterPage:
    found = find_dead_letters.page(conn, reason, cursor, limit)
    return DeadLetterPage(found.items, found.next, find_dead_letters.waiting(conn))


def one(conn: Connection, id_: int) -> StoredDeadLetter:
    if found := find_dead_letters.get(conn, id_):
        return found
    raise NotFound(f"there is no dead letter {id_}; it may have been retried or purged")


def readable(data: bytes | None, most: int = SHOWN_BYTES) -> str:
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
