"""The web application."""

from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from etl_ledger.metrics.service import ServiceMetrics
from etl_ledger.store.database import Database
from etl_ledger.web.probes import Probes


def create_app(db: Database, metrics: ServiceMetrics, probes: Probes, *, banner: str | None = None) -> FastAPI:
    """`banner` is shown on every page of the console."""
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(title="etl-ledger", version=version("etl-ledger"), docs_url=None, redoc_url=None)

    @app.get("/metrics", include_in_schema=False)
    def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # Not in the pool of threads, which slow requests may have used up.
    @app.get("/healthz", include_in_schema=False)
    async def healthz() -> Response:
        return _probe(probes.liveness())

    @app.get("/readyz", include_in_schema=False)
    async def readyz() -> Response:
        return _probe(probes.readiness())

    return app


def _probe(problem: str | None) -> Response:
    return PlainTextResponse(f"{problem or 'ok'}\n", 503 if problem else 200)
