"""The HTTP ways in. They publish to Kafka, and answer only once Kafka has acknowledged."""

import asyncio
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import ClientDisconnect

from etl_ledger.adapters import openlineage, submitted
from etl_ledger.errors import InvalidEvent, Unavailable
from etl_ledger.events.fit import encode_within
from etl_ledger.events.model import Event, JobStatus, Kind, Reject
from etl_ledger.events.validity import check
from etl_ledger.kafka.link import Link
from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.settings import Settings
from etl_ledger.web.ingest_openapi import describe

PATHS = ("/api/v1/rejects", "/api/v1/job-status", "/api/v1/lineage")

MAX_BODY_BYTES = 10 * 2**20
MAX_ITEMS = 50_000
ACKNOWLEDGE_SECONDS = 10
UPLOAD_SECONDS = 60
AT_ONCE = 8  # bodies in memory; further requests wait their turn

Reader = Callable[[str], Iterator[Event | None]]  # None for an item that is skipped


class _Refusal(Exception):
    def __init__(self, status: int, detail: str, **more: Any) -> None:
        retry = {"Retry-After": "5"} if status == 503 else None
        # The detail may name an unknown field that is not valid Unicode.
        self.response = JSONResponse({"detail": detail.encode(errors="replace").decode(), **more}, status, retry)


def _too_large() -> _Refusal:
    return _Refusal(413, f"the body is over {MAX_BODY_BYTES} bytes or {MAX_ITEMS} items; send it in parts")


async def _body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip"):
        raise _Refusal(415, "Content-Encoding must be gzip, or absent")
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise _too_large()
    except (TimeoutError, ClientDisconnect):
        raise _Refusal(408, f"the body did not arrive within {UPLOAD_SECONDS} s") from None
    return await run_in_threadpool(_gunzip, bytes(body)) if encoding == "gzip" else bytes(body)


def _gunzip(data: bytes) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise _Refusal(400, "the body is not whole gzip, though Content-Encoding says so") from None
    if len(body) > MAX_BODY_BYTES:
        raise _too_large()
    return body


def _events(kind: Kind, text: str) -> Iterator[Event]:
    return (submitted.to_event(kind, fields) for fields in submitted.objects(text))


def _lineage(text: str) -> Iterator[Event | None]:
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        raise InvalidEvent("undecodable", "the body is not JSON") from None
    for item in document if isinstance(document, list) else [document]:
        if event := openlineage.to_status(item):
            check(event, datetime.now(UTC))
        yield event


def router(settings: Settings, metrics: ServiceMetrics) -> APIRouter:
    link = Link(settings)
    turn = asyncio.Semaphore(AT_ONCE)

    def publish(read: Reader, body: bytes) -> dict[str, int]:
        """All of the items or, if one is invalid, none."""
        nonlocal link
        if not body.strip():
            raise _Refusal(400, "the body is empty; send a JSON object, an array or JSON lines")
        values, items = [], 0
        try:
            for event in read(body.decode("utf-8-sig", errors="surrogateescape")):
                if (items := items + 1) > MAX_ITEMS:
                    raise _too_large()
                if event:
                    values.append(encode_within(event, link.max_bytes))
        except InvalidEvent as fault:
            status = 400 if fault.reason == "undecodable" else 422
            raise _Refusal(status, f"item {items + 1}: {fault}; nothing was published", item=items + 1) from None
        try:
            link.deliver(values, ACKNOWLEDGE_SECONDS)
        except Unavailable:
            link = Link(settings)  # after a broker's restart, a client may never try to connect again
            detail = "Kafka has not acknowledged; send again, which is safe for events with event_id and occurred_at"
            raise _Refusal(503, detail) from None
        metrics.events.labels("skipped").inc(items - len(values))
        return {"accepted": len(values), "skipped": items - len(values)}

    def endpoint(read: Reader) -> Callable[[Request], Any]:
        async def post(request: Request) -> JSONResponse:
            try:
                async with turn:
                    return JSONResponse(await run_in_threadpool(publish, read, await _body(request)))
            except _Refusal as refusal:
                return refusal.response

        return post

    routes = APIRouter(tags=["Publish"])
    kinds: tuple[Kind | None, ...] = (Reject, JobStatus, None)
    for path, kind in zip(PATHS, kinds, strict=True):
        read = partial(_events, kind) if kind else _lineage
        routes.add_api_route(path, endpoint(read), methods=["POST"], **describe(kind))
    return routes
