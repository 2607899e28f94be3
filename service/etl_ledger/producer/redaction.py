"""Keep the values of named columns out of everything that leaves the job."""

import hmac
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.events import rows
from etl_ledger.events.model import Reject
from etl_ledger.events.rows import fold

REDACTED = "[redacted]"
# A value this short is looked for only as a word of its own, or it would blot out half of every message.
_SHORT = 4
_REMEMBERED = 5000
_MAX_DEPTH = 6


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple | set):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def spellings(value: Any) -> set[str]:
    """How a value may be written in a message: as text, as Python quotes it, or trimmed."""
    found: set[str] = set()
    for leaf in _leaves(value):
        text = leaf.decode(errors="replace") if isinstance(leaf, bytes) else str(leaf)
        quoted = repr(leaf).removeprefix("b")[1:-1] if isinstance(leaf, str | bytes) else repr(leaf)
        found.update((text, text.strip(), quoted, rows.as_text(leaf) or ""))
    return {text for text in found if text.strip()}


def scrub(text: str, secrets: Iterable[str], shortest: int = 1) -> str:
    folded = text.casefold()
    present = [secret for secret in secrets if len(secret) >= shortest and secret.casefold() in folded]
    if not present:
        return text
    patterns = (
        re.escape(secret) if len(secret) >= _SHORT else rf"(?<!\w){re.escape(secret)}(?!\w)"
        for secret in sorted(present, key=len, reverse=True)
    )
    return re.sub("|".join(patterns), REDACTED, text, flags=re.IGNORECASE)


def hashed(value: str, secret: str) -> str:
    return "hmac:" + hmac.new(secret.encode(), value.encode(errors="surrogatepass"), sha256).hexdigest()[:32]


class Redactor:
    """Columns are matched in any letter case, with any separators, and at any depth."""

    def __init__(self, columns: Iterable[str], secret: str | None) -> None:
        self.columns = frozenset(map(fold, columns))
        self._secret = secret
        self._recent: deque[str] = deque(maxlen=_REMEMBERED)

    def check_key(self, names: Iterable[str]) -> None:
        if not self._secret and (name := next((n for n in names if fold(n) in self.columns), None)):
            raise LedgerError(
                f"the key column {name!r} is redacted, so it is sent as a keyed hash:"
                " set ETL_LEDGER_REDACT_SECRET to a long random text, and keep it the same from run to run"
            )

    def apply(self, event: Reject, columns: Mapping[Any, Any] | None) -> None:
        """Fill in the event's record from `columns`, and take the secrets out of the rest of it."""
        secrets: set[str] = set()
        if columns is not None:
            masked = self._mask(columns, secrets)
        # With no columns to go by, any part of the raw bytes may be a secret.
        line = (event.raw or b"")[:100_000].decode(errors="replace")
        parts = {part.strip() for part in re.split(r"""[,;|\t\r\n"'\[\]{}:]""", line)} - {""}
        self.check_key(event.key)
        whole_key = dict(event.key)
        for name, value in whole_key.items():
            if value and fold(name) in self.columns:
                secrets |= spellings(value)
                event.key[name] = hashed(value, self._secret or "")
            elif value and scrub(value, secrets, _SHORT) != value:  # a copy of a secret, under another name
                event.key[name] = hashed(value, self._secret) if self._secret else None
        if any(value and not event.key[name] for name, value in whole_key.items()):
            event.key = {}  # what is left of it would lump different rows together
        if columns is not None:
            event.record = rows.to_json(_scrub_copies(masked, secrets))
        event.raw = None
        for error in event.errors:
            error["message"] = error["message"] and scrub(error["message"], secrets | parts)
        event.attributes = {
            name: REDACTED if fold(name) in self.columns else scrub(text, secrets, _SHORT)
            for name, text in event.attributes.items()
        }
        self._recent.extend(secret[:1000] for secret in secrets if len(secret) >= _SHORT)

    def _mask(self, value: Any, secrets: set[str]) -> Any:
        if isinstance(value, list | tuple | set) and not hasattr(value, "_asdict"):
            return [self._mask(item, secrets) for item in value]
        if (columns := rows.nested_columns(value)) is None:
            return value
        masked = {}
        for name, item in columns.items():
            # csv.DictReader puts a ragged line's extra values under None, and any of them may be the secret.
            if item is not None and (name is None or fold(name) in self.columns):
                secrets |= spellings(item)
                item = REDACTED
            masked[name] = self._mask(item, secrets)
        return masked

    def secrets_near(self, errors: Iterable[BaseException]) -> set[str]:
        """The values of the rows rejected lately, and of any row or variable in the failing frames."""
        secrets = set(self._recent.copy())
        seen: set[int] = set()
        for error in errors:
            self._search([error.args, getattr(error, "params", None)], secrets, seen, 0)
            trace = error.__traceback__
            while trace:
                self._search(dict(trace.tb_frame.f_locals), secrets, set(), 0)
                trace = trace.tb_next
        return secrets

    def _search(self, value: Any, secrets: set[str], seen: set[int], depth: int) -> None:
        if depth > _MAX_DEPTH or id(value) in seen or len(seen) > 200_000 or isinstance(value, str | bytes | type):
            return
        if type(value).__name__ in ("module", "function") or isinstance(value, int | float | None):
            return
        seen.add(id(value))
        try:
            if isinstance(value, list | tuple) and not hasattr(value, "_asdict"):
                items: Iterable[tuple[Any, Any]] = enumerate(value)
            else:
                items = list((rows.columns_of(value) or {}).items())
            # Near the top first, so that a large list cannot use up the search before the row in hand is seen.
            others = []
            for name, item in items:
                if isinstance(name, str) and fold(name) in self.columns:
                    secrets |= spellings(item.to_list() if hasattr(item, "to_list") else item)
                else:
                    others.append(item)
        except Exception:  # any object may be among a frame's variables
            return
        for item in sorted(others, key=lambda item: isinstance(item, list | tuple)):
            self._search(item, secrets, seen, depth + 1)


def _scrub_copies(value: Any, secrets: set[str]) -> Any:
    """Another column may repeat the secret, as a note or an address does."""
    if isinstance(value, dict):
        return {name: _scrub_copies(item, secrets) for name, item in value.items()}
    if isinstance(value, list):
        return [_scrub_copies(item, secrets) for item in value]
    return scrub(value, secrets, _SHORT) if isinstance(value, str) and value != REDACTED else value
