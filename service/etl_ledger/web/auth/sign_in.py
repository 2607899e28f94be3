"""Signing in to the console with the token, and signing out."""

import logging
from urllib.parse import parse_qsl

from fastapi import APIRouter, HTTPException, Request, Response

from etl_ledger.events.sanitize import clean_text
from etl_ledger.web.auth.access import COOKIE, SESSION_SECONDS, Access, is_token
from etl_ledger.web.render import page, redirect_back

log = logging.getLogger(__name__)

router = APIRouter(include_in_schema=False)

MAX_LOGIN_BYTES = 16_384


@router.get("/login")
def login_page(request: Request) -> Response:
    return page(request, "login", back="/", wrong=False) if request.app.state.access.token else redirect_back("/")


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
    response = redirect_back(form.get("back", "/"))
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
    session = access.session_for(clean_text(form.get("name", "").strip()[:100]))
    # Lax, since a link in an alert must open its page.
    response.set_cookie(COOKIE, session, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
    return response


@router.post("/logout")
def logout() -> Response:
    response = redirect_back("/login")
    response.delete_cookie(COOKIE)
    return response
