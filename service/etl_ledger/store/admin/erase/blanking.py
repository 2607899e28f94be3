"""What an event looks like once its key is erased, whether it is stored already or has just arrived."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import msgspec

from etl_ledger.store import keys
from etl_ledger.store.admin.erase.mentions import Erasure, Search, Words
from etl_ledger.store.keys import Key

BLANK: dict[str, Any] = dict.fromkeys(("record", "raw", "original", "source_position", "key_hash"))
BLANK |= {"record_key": "{}", "attributes": '{"erased": "true"}'}
ORIGIN = ("source", "transformation")


def errors_rest_without_messages(errors_start: str, errors_rest: str) -> str:
    errors = [error | {"message": None} for error in msgspec.json.decode(errors_start + errors_rest)]
    return msgspec.json.encode(errors).decode().removeprefix(errors_start)


def own_search(key: Key, job: str, run_id: str) -> Search:
    """A search for the text of an event that has this key. There, any one of its values counts as a mention."""
    return Search([Erasure(b"", datetime.now(UTC), Words.of(key, job), {keys.run_digest(job, run_id)})])


def origin_without(search: Search, origin: Any) -> dict[str, Any]:
    return {name: search.scrubbed(getattr(origin, name), origin.job, origin.run_id, None) for name in ORIGIN}


def event_id_without(search: Search, event: Any) -> str:
    """A job may make an event's id from the key. A digest hides it, and a repeated event still gets the same id."""
    quoted = search.scrubbed(event.event_id, event.job, event.run_id, None) != event.event_id
    return digested_event_id(event.event_id) if quoted else str(event.event_id)


def digested_event_id(event_id: str) -> str:
    return f"erased-{keys.digest(event_id).hex()}"


def around_value(dead_letter: Any, headers: Iterable[bytes]) -> bytes:
    return b"\n".join([dead_letter.key or b"", *headers, dead_letter.detail.encode(errors="replace")])
