"""The schema registry, through confluent-kafka's client, which is imported only where one is set."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from etl_ledger.errors import InvalidEvent, Unavailable
from etl_ledger.events.codec.avro import HEADERS, SCHEMA_TEXT
from etl_ledger.events.codec.container import MAX_RECORD_BYTES
from etl_ledger.events.codec.registered import SchemaId
from etl_ledger.events.model import Kind
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)

MAX_REFERENCES = 100  # of one schema, at any depth
_NOT_FOUND = (40401, 40402, 40403)  # a subject, a version, a schema
_NOT_READ = {"PROTOBUF": "Protobuf", "JSON": "JSON Schema"}
_WILL_NOT_REGISTER = {
    403: "these credentials may not read or register it",
    409: "the subject holds a schema that ours is not compatible with",
    422: "the subject is read-only, or the schema is refused",
}
_REFUSAL_SECONDS = 30  # how long the registry's refusal of an id is believed
_MOST_REMEMBERED = 1000


class Registry:
    def __init__(self, url: str, timeout: float) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient

        # Its HTTP library logs every request at INFO.
        for name in ("httpx", "httpx2"):
            logging.getLogger(name).setLevel(logging.WARNING)
        parts = urlsplit(url)
        address = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        config: dict[str, Any] = {"url": address, "timeout": timeout, "max.retries": 0}
        if parts.username:
            config["basic.auth.user.info"] = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        self._client = SchemaRegistryClient.new_client(config)
        self._last_good_id: SchemaId | None = None

    @classmethod
    def of(cls, settings: ProducerSettings, timeout: float = 5) -> "Registry | None":
        url = settings.schema_registry_url
        return cls(url.get_secret_value(), timeout) if url else None

    def schema_texts(self, schema_id: SchemaId) -> list[str]:
        """As registered.SchemaById.

        Raises InvalidEvent if the trouble is with this one id, and Unavailable if it is with the registry.
        """
        if isinstance(schema_id, int) and not 0 < schema_id < 2**31:
            raise InvalidEvent("unknown_schema", f"{schema_id} is not a schema id")
        schema = self._ask(f"schema {schema_id}", partial(self._by_id, schema_id))
        self._last_good_id = schema_id
        if other := _NOT_READ.get(schema.schema_type):
            raise InvalidEvent("undecodable", f"schema {schema_id} is {other}; send Avro, or JSON with no framing")
        texts = [schema.schema_str or ""]
        self._add_references(schema, texts, set())
        return texts

    def _by_id(self, schema_id: SchemaId) -> Any:
        client = self._client
        return client.get_schema(schema_id) if isinstance(schema_id, int) else client.get_schema_by_guid(str(schema_id))

    def _add_references(self, schema: Any, texts: list[str], asked: set[tuple[str, int]]) -> None:
        for reference in schema.references or ():
            if (version := (reference.subject, reference.version)) in asked:
                continue
            asked.add(version)
            if len(asked) > MAX_REFERENCES:
                raise InvalidEvent("too_large", f"the schema refers to over {MAX_REFERENCES} others")
            # A version that has been deleted still serves the schemas that refer to it.
            call = partial(self._client.get_version, *version, deleted=True)
            other = self._ask("version {1} of the referenced subject {0}".format(*version), call).schema
            self._add_references(other, texts, asked)
            texts.append(other.schema_str or "")
            if sum(map(len, texts)) > MAX_RECORD_BYTES:
                raise InvalidEvent("too_large", f"with its references the schema is over {MAX_RECORD_BYTES} bytes")

    def _ask(self, what: str, call: Callable[[], Any]) -> Any:
        registry_answers = False
        while True:
            try:
                return call()
            except Exception as error:
                status = getattr(error, "http_status_code", None)
                if getattr(error, "error_code", None) in _NOT_FOUND:
                    detail = f"the registry has no {what}, or hides it from these credentials"
                    raise InvalidEvent("unknown_schema", detail) from None
                if status in (None, 401, 408, 429, 502, 503, 504):
                    raise _outage(error) from None
                if registry_answers:
                    raise InvalidEvent("unknown_schema", f"the registry answers {status} for {what}") from None
            # Registries answer 403, 404 or 500 for one id, and so does a proxy for all. Ask for something else.
            self.check()
            registry_answers = True

    def header(self, kind: Kind, topic: str) -> bytes:
        """The five bytes of Confluent framing. The schema is looked up, and registered if it is not there.

        Where the registry will not have it, the header of single-object encoding, which the service reads too.
        """
        from confluent_kafka.schema_registry import Schema

        subject, schema = f"{topic}-value", Schema(SCHEMA_TEXT[kind], "AVRO")
        try:
            try:
                schema_id = self._client.lookup_schema(subject, schema).schema_id
            except Exception as error:
                if getattr(error, "http_status_code", None) != 404:
                    raise
                schema_id = self._client.register_schema(subject, schema)
            return b"\0" + int(schema_id or 0).to_bytes(4)
        except Exception as error:
            status = getattr(error, "http_status_code", 0)
            if status not in _WILL_NOT_REGISTER:
                raise _outage(error) from None
        log.warning(
            "etl-ledger: the schema registry answered %d for the subject %s: %s. Events are sent without a schema id,"
            " and the service stores them all the same",
            *(status, subject, _WILL_NOT_REGISTER[status]),
        )
        return HEADERS[kind]

    def check(self) -> None:
        """Raises Unavailable unless it answers. Credentials that may read schemas may not be able to list subjects."""
        try:
            if self._last_good_id:
                self._client.clear_caches()  # type: ignore[no-untyped-call]
                with suppress(Exception):  # that schema may have been deleted since
                    self._by_id(self._last_good_id)
                    return
            self._client.get_subjects()
        except Exception as error:
            raise _outage(error) from None


class Schemas:
    """Schemas by id, each asked for once and in another thread, so that a registry that hangs holds up no caller."""

    def __init__(self, registry: Registry, wait_seconds: float | None) -> None:
        self._registry, self._wait_seconds = registry, wait_seconds
        self._asker = ThreadPoolExecutor(1, thread_name_prefix="registry")
        self._asked: dict[SchemaId, tuple[Future[list[str]], float]] = {}
        self._answered: dict[SchemaId, list[str]] = {}  # a Future takes a lock each time that it is asked
        self._warned_at = -60.0

    def texts(self, schema_id: SchemaId) -> list[str]:
        """As Registry.schema_texts. It also raises Unavailable until the answer has come."""
        if texts := self._answered.get(schema_id):
            return texts
        now = time.monotonic()
        if schema_id not in self._asked:
            if len(self._asked) >= _MOST_REMEMBERED:
                self._asked.clear()
                self._answered.clear()
            self._asked[schema_id] = self._asker.submit(self._registry.schema_texts, schema_id), now
            wait([self._asked[schema_id][0]], self._wait_seconds)
        answer, asked_at = self._asked[schema_id]
        if not answer.done():
            raise Unavailable("the schema registry has not answered yet")
        if (fault := answer.exception()) is None:
            return self._answered.setdefault(schema_id, answer.result())
        refused = isinstance(fault, InvalidEvent)
        if not refused or now - asked_at > _REFUSAL_SECONDS:
            del self._asked[schema_id]
        if not refused and now - self._warned_at >= 60:
            self._warned_at = now
            log.warning("%s. Partitions whose next message has a new schema id wait for it", fault)
        raise fault.with_traceback(None)


def _outage(error: Exception) -> Unavailable:
    status = getattr(error, "http_status_code", None)
    cause = f"answered {status}" if status else f"cannot be reached ({type(error).__name__})"
    what = "the user and password in " if status in (401, 403) else ""
    return Unavailable(f"the schema registry {cause}; check {what}ETL_LEDGER_SCHEMA_REGISTRY_URL")
