"""The schema registry, through confluent-kafka's client, which is imported only where one is set."""

import logging
from typing import Any
from urllib.parse import unquote, urlsplit

from etl_ledger.errors import InvalidEvent, Unavailable
from etl_ledger.events.avro import SCHEMA_TEXT
from etl_ledger.events.model import Kind
from etl_ledger.settings import ProducerSettings

_NO_SUCH_SCHEMA = 40403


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
        self._schemas: dict[int, str] = {}

    @classmethod
    def of(cls, settings: ProducerSettings, timeout: float = 5) -> "Registry | None":
        url = settings.schema_registry_url
        return cls(url.get_secret_value(), timeout) if url else None

    def schema_text(self, schema_id: int) -> str:
        """Only the registry's own "no such schema" blames the message; a proxy's 404 or a 401 is an outage."""
        if schema_id not in self._schemas:
            if not 0 < schema_id < 2**31:  # a registry would answer these with a plain 404 for ever
                raise InvalidEvent("unknown_schema", f"{schema_id} is not a schema id")
            try:
                self._schemas[schema_id] = self._client.get_schema(schema_id).schema_str or ""
            except Exception as error:
                if getattr(error, "error_code", None) == _NO_SUCH_SCHEMA:
                    raise InvalidEvent("unknown_schema", f"the registry has no schema {schema_id}") from None
                raise _outage(error) from None
        return self._schemas[schema_id]

    def header(self, kind: Kind, topic: str) -> bytes:
        """The five bytes of Confluent framing. The schema is looked up, and registered if it is not there."""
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
            raise _outage(error) from None

    def check(self) -> None:
        try:
            self._client.get_subjects()
        except Exception as error:
            raise _outage(error) from None


def _outage(error: Exception) -> Unavailable:
    status = getattr(error, "http_status_code", None)
    cause = f"answered {status}" if status else f"cannot be reached ({type(error).__name__})"
    return Unavailable(f"the schema registry {cause}; check ETL_LEDGER_SCHEMA_REGISTRY_URL")
