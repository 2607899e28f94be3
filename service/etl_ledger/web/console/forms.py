"""What the console's forms post to. Each leads back to a page, so that reloading repeats nothing."""

import logging
import re
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import Field

from etl_ledger.consumer.dead_letters import retry_each
from etl_ledger.errors import LedgerError
from etl_ledger.events.validity import clean_text
from etl_ledger.reports import rows
from etl_ledger.store.admin import decisions
from etl_ledger.store.queries.paging import MAX_ID
from etl_ledger.web.auth.access import COOKIE, SESSION_SECONDS, Access, is_token
from etl_ledger.web.params import Actor, Db
from etl_ledger.web.render import link, page

log = logging.getLogger(__name__)

router = APIRouter(include_in_schema=False)

MAX_LOGIN_BYTES = 16_384

Given = Annotated[str, Form()]
Note = Annotated[str, Form(max_length=2000)]


def _back(address: str, done: str | None = None, count: int = 1) -> Response:
    """Only ever to a page of the console."""
    own = address if re.fullmatch(r"/[a-z-]*(\?[!-~]*)?", address) else "/"
    return RedirectResponse(f"{own}{'&' if '?' in own else '?'}done={done}&count={count}" if done else own, 303)


@router.post("/run/acknowledge")
def acknowledge(db: Db, actor: Actor, job: str, run_id: str, note: Note = "") -> Response:
    decisions.acknowledge(db, clean_text(job), clean_text(run_id), note, actor)
    return _back(link("/run", job=job, run_id=run_id), "acknowledge")


@router.post("/records/decide")
def decide(
    db: Db,
    actor: Actor,
    verdict: Annotated[decisions.Verdict, Form()],
    id: Annotated[list[str] | None, Form()] = None,
    note: Note = "",
    back: Given = "/records",
) -> Response:
    if not id:
        raise LedgerError("tick at least one record")
    return _back(back, verdict, decisions.decide_records(db, list(map(rows.record_id, id)), verdict, note, actor))


@router.post("/dead-letters/retry")
def retry(
    db: Db, actor: Actor, id: Annotated[list[Annotated[int, Field(ge=1, le=MAX_ID)]] | None, Form()] = None
) -> Response:
    if not id:
        raise LedgerError("tick at least one dead letter")
    failed = [letter_id for letter_id, fault in retry_each(db, dict.fromkeys(id), actor) if fault]
    if not failed:
        return _back("/dead-letters", "stored", len(id))
    return _back(link("/dead-letter", id=failed) if len(id) == 1 else "/dead-letters", "unreadable", len(failed))


@router.get("/login")
def login_page(request: Request) -> Response:
    return page(request, "login", back="/", wrong=False) if request.app.state.access.token else _back("/")


@router.post("/login")
async def login(request: Request) -> Response:
    # Anyone may post here, so the body is read by hand, up to a limit.
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_LOGIN_BYTES:
            raise HTTPException(413, "that is too long for a login")
    form = dict(parse_qsl(body.decode(errors="replace")))
    access: Access = request.app.state.access
    if not is_token(form.get("token"), access.token):
        log.warning("refused a login from %s", request.client.host if request.client else "an unknown address")
        return page(request, "login", status=401, back=form.get("back", "/"), wrong=True)
    response = _back(form.get("back", "/"))
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    session = access.session_for(clean_text(form.get("name", "").strip()[:100]))
    # Lax, since a link in an alert must open its page.
    response.set_cookie(COOKIE, session, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


@router.post("/logout")
def logout() -> Response:
    response = _back("/login")
    response.delete_cookie(COOKIE)
    return response
