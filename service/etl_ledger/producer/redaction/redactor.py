"""Keep the values of named columns out of everything that leaves the job.

A finished event is redacted in two steps: find the named values, wherever they are; then take their copies out of
every field. So a field is covered unless it is listed here as one that is not.
"""

import hmac
import itertools
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from hashlib import sha256
from typing import Any

from etl_ledger.errors import LedgerError
from etl_ledger.events import rows
from etl_ledger.events.log_once import warn_once
from etl_ledger.events.model import REDACTED, Event, JobStatus, Reject
from etl_ledger.producer.redaction.named_values import NamedValues
from etl_ledger.producer.redaction.secret_values import SHORT, SecretValues, spellings

_REMEMBERED = 5000
_SEARCHED_AT_A_TIME = 20_000
# These fields identify events or control the service, and some are sent before any row is seen.
_NOT_REDACTED = {
    *("event_id", "job", "run_id", "batch_id", "step", "parent_job", "parent_run_id", "owner", "schedule"),
    *("checked_dataset", "status", "disposition", "sql_state"),
}
_SCALARS = {str, int, float, bool, type(None), Decimal, date, datetime}
_MESSAGES = ("message", "stack_trace")
# In these a copy counts only as a whole word: the value "null" must leave the code NULL_SSN alone.
_LABELS = ("code", "field", "dataset", "transformation")
# A surname may be a word of a table's name. Under another name its record would split, and be resolved by a check.
_PLAIN_NAME = re.compile(r"(?:[^\W\d]|[./-]|\d{1,4}+(?![./-]?\d))*+")
_RAW_SEPARATORS = re.compile(r"""[,;|\t\r\n"'\[\]{}:]""")
_SET_SECRET = "set ETL_LEDGER_REDACT_SECRET to a long random text, and keep it the same from run to run"


def hashed(value: str, secret: str) -> str:
    return "hmac:" + hmac.new(secret.encode(), value.encode(errors="surrogatepass"), sha256).hexdigest()[:32]


class Redactor:
    def __init__(self, columns: Iterable[Any], secret: str | None) -> None:
        self._named = NamedValues(columns)
        self.columns = self._named.columns
        self._secret = secret
        self._of_run: set[str] = set()
        self._recent: deque[tuple[str, ...]] = deque(maxlen=_REMEMBERED)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy for another machine has the run's own values, but no rows."""
        return Redactor, (self.columns, self._secret), {"_of_run": self._of_run}

    def also(self, columns: Iterable[Any]) -> None:
        """Redact these too from now on."""
        self._named = NamedValues([*self.columns, *columns])
        self.columns = self._named.columns

    def check_key(self, names: Iterable[str]) -> None:
        """Raises LedgerError. It is for a command, which can refuse before it has sent anything."""
        if not self._secret and (name := next(filter(self._named.is_named, names), None)):
            raise LedgerError(f"the key column {name!r} is redacted, so it is sent as a keyed hash: {_SET_SECRET}")

    def absent_from(self, names: Iterable[str]) -> list[str]:
        """The columns to redact that none of these names would match."""
        names = list(names)
        return [column for column in sorted(self.columns) if not any(map(NamedValues([column]).is_named, names))]

    def remember(self, attributes: Any, texts: Mapping[str, str]) -> None:
        """The named values among a run's attributes are kept out of all of its events."""
        found = SecretValues()
        self._named.mask(dict(texts), found)
        self._search(None, [attributes], found)
        self._of_run |= found.texts

    def remember_row(self, row: Mapping[str, Any]) -> None:
        """A status may quote it, as it may a row that was rejected."""
        found = SecretValues()
        self._named.mask(rows.plain(row), found)
        self._remember_lately(found)

    def _remember_lately(self, found: SecretValues) -> None:
        self._recent.append(tuple(text[:1000] for text in itertools.islice(found.texts, 100) if len(text) >= SHORT))

    def inherit(self, parent: "Redactor") -> None:
        """A child run may quote the rows of its parent, and the other way round."""
        self._of_run |= parent._of_run
        self._recent = parent._recent

    def follow(self, error: BaseException) -> None:
        """The error is leaving this run, and may end others that redact nothing themselves."""
        _followed.append((id(error), self))

    def redact_reject(self, event: Reject, row: Any, columns: Mapping[Any, Any] | None, given: Any) -> None:
        """Fill in the event's record from the row's columns, and take the named values out of all of it.

        `given` holds the objects that the event's other texts were made from.
        """
        line = (event.raw or b"")[:100_000].decode(errors="replace")
        key, event.key, event.raw = event.key, {}, None
        fields = _fields(event)
        try:
            found = SecretValues(self._of_run)
            fields = self._mask(fields | {"record": rows.plain(columns)}, found)
            self._search(None if _is_flat(row) else [row, columns], given, found)
            self._named.mask([key, line], found)
            if line:  # it has no columns to go by, so any part of it may be a secret
                parts = SecretValues(part.strip() for part in _RAW_SEPARATORS.split(line))
                fields["errors"] = _scrub_messages(fields["errors"], parts)
                if columns is None:
                    fields |= {name: _scrub(fields.get(name), parts) for name in ("source_position", "attributes")}
            about_them = [self._named.is_subject_of(error) for error in fields["errors"]]
            fields = _scrub_fields(fields, found, about_them)
            fields["record"] = None if columns is None else rows.plain_to_json(fields["record"])
            fields["key"] = self._key(key, found)
        except RecursionError:
            warn_once("a row is nested too deeply to be redacted, so only its errors' codes are sent")
            errors = [error | {"message": None} for error in event.errors]
            fields = {"errors": errors, "attributes": {}, "source": None, "source_position": None, "truncated": True}
        else:
            self._remember_lately(found)
        for name, value in fields.items():
            setattr(event, name, value)

    def redact_status(self, event: JobStatus, errors: Sequence[BaseException] = ()) -> None:
        """Also takes out the values of the rows rejected lately, and of any row or variable in the failing frames."""
        found = SecretValues(self._of_run)
        fields = self._mask(_fields(event), found)
        said = "\n".join(filter(None, [event.message, event.stack_trace]))
        found.add([*self._named.blamed_values(said), *self._named.unconverted_values(said)])
        if text := "\n".join(filter(None, [said, event.log_url, *event.attributes, *event.attributes.values()])):
            recent = itertools.chain.from_iterable(self._recent.copy())
            near = (spelt for value in self._near(errors) for spelt in spellings(rows.plain(value)))
            candidates = itertools.chain(recent, near)
            # A frame may hold millions of values, so only those that the event has are kept.
            while some := list(itertools.islice(candidates, _SEARCHED_AT_A_TIME)):
                found.add(SecretValues(some).found_in(text))
        for name, value in _scrub_fields(fields, found).items():
            setattr(event, name, value)

    def _search(self, row: Any, given: Any, found: SecretValues) -> None:
        """An object's text may show a value and not its name, and bytes have become base64."""
        given = [value for value in given or () if not _is_flat(value)]  # those are in the event as they are
        if row is None and not given:
            return
        for value in self._named.search([row, given]):
            found.add(spellings(rows.plain(value)))
        self._named.mask(given := rows.plain(given), found)
        for value in _bytes_in(given):
            if _scrub(self._named.mask(value, found), found) != value:
                found.add([rows.plain_to_text(value) or ""])

    def _near(self, errors: Iterable[BaseException]) -> Iterator[Any]:
        for error in errors:
            yield from self._named.search([error.args, vars(error)])
            trace, variables = error.__traceback__, []
            while trace:
                variables.append(dict(trace.tb_frame.f_locals))
                trace = trace.tb_next
            yield from self._named.search(variables[::-1])

    def _mask(self, fields: dict[str, Any], found: SecretValues) -> dict[str, Any]:
        """The event's own field names are no columns, though a column may be called `source` or `message`."""
        masked = {name: self._named.mask(value, found) for name, value in fields.items() if name != "errors"}
        if "errors" in fields:
            masked["errors"] = [
                {part: self._named.mask(text, found) for part, text in error.items()} for error in fields["errors"]
            ]
            for error in fields["errors"]:
                found.add(self._named.blamed_values(error["message"] or ""))
        return masked

    def _key(self, key: Mapping[str, str | None], found: SecretValues) -> dict[str, str | None]:
        """A redacted column, or a copy of one, is hashed, so that the row keeps its identity."""
        secret = [
            name
            for name, value in key.items()
            if value and (self._named.is_named(name) or found.scrub(self._named.mask_text(value, found)) != value)
        ]
        if secret and not self._secret:  # what is left of the key would lump different rows together
            warn_once(f"a key holds a redacted value, so its rejects have no key and no bad record: {_SET_SECRET}")
            return {}
        return {
            _scrub_name(name, found): hashed(value or "", self._secret or "") if name in secret else value
            for name, value in key.items()
        }


# By id, since an exception takes no weak reference. An id that is used again only redacts more.
_followed: deque[tuple[int, Redactor]] = deque(maxlen=32)


def redactors_following(errors: Iterable[BaseException]) -> list[Redactor]:
    ids = set(map(id, errors))
    return [redactor for id_, redactor in _followed.copy() if id_ in ids]


def _is_flat(value: Any) -> bool:
    items = value.values() if type(value) is dict else value if type(value) is list else [value]
    return _SCALARS.issuperset(map(type, items))


def _bytes_in(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _bytes_in(item)


def _fields(event: Event) -> dict[str, Any]:
    values = ((name, getattr(event, name)) for name in event.__struct_fields__ if name not in _NOT_REDACTED)
    return {name: value for name, value in values if isinstance(value, str | dict | list)}


def _scrub_fields(fields: Mapping[str, Any], found: SecretValues, about_them: Sequence[bool] = ()) -> dict[str, Any]:
    """`about_them` says of each error whether it is about a named column."""

    def scrub(name: str, value: Any, about: bool = False) -> Any:
        if name == "errors":
            errors = zip(value, about_them, strict=True)
            return [{part: scrub(part, text, about) for part, text in error.items()} for error, about in errors]
        if name == "dataset" and _PLAIN_NAME.fullmatch(value):
            return value
        if value and name in _MESSAGES:
            return found.scrub_message(value, about_them=about)
        if value and name in _LABELS:
            return found.scrub(value, whole_words=True)
        return _scrub(value, found)

    return {name: scrub(name, value) for name, value in fields.items()}


def _scrub_messages(errors: Iterable[dict[str, Any]], found: SecretValues) -> list[dict[str, Any]]:
    return [error | {"message": error["message"] and found.scrub_message(error["message"])} for error in errors]


def _scrub(value: Any, found: SecretValues) -> Any:
    """Another column may repeat the secret: in a note, as a number, in bytes, or as the name of an entry."""
    if isinstance(value, str):
        return value if value == REDACTED else found.scrub(value)
    if isinstance(value, dict):
        return {_scrub_name(name, found): _scrub(item, found) for name, item in value.items()}
    if isinstance(value, list):
        return [_scrub(item, found) for item in value]
    if isinstance(value, bytes):
        return found.scrub(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if value is None or isinstance(value, bool):
        return value
    text = rows.plain_to_text(value) or ""
    return value if found.scrub(text) == text else REDACTED


def _scrub_name(name: str, found: SecretValues) -> str:
    """The value "mail" must leave the column email_address alone."""
    return found.scrub(name, whole_words=name.replace("_", "").isalpha())
