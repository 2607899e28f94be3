"""What a form has done, said once on the page that follows it.

It travels in a cookie, which reaches any replica, which no link can set, and which that page deletes.
"""

import base64
from typing import Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response

COOKIE = "etl_ledger_notice"
Tone = Literal["good", "warn"]

_SECONDS = 60
_MOST_BYTES = 1200  # of its text: a browser drops a cookie of over 4 kB
_MOST_INCIDENTS = 50


class Notice(msgspec.Struct, frozen=True):
    """`newer` has the ids of incidents that the person has yet to see."""

    path: str
    text: str
    tone: Tone
    newer: list[int]


def send(response: Response, notice: Notice) -> None:
    text = notice.text.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore")
    short = msgspec.structs.replace(notice, text=text, newer=notice.newer[:_MOST_INCIDENTS])
    value = base64.urlsafe_b64encode(msgspec.msgpack.encode(short)).decode().rstrip("=")
    response.set_cookie(COOKIE, value, _SECONDS, httponly=True, samesite="lax")


def waiting(request: Request) -> Notice | None:
    """Only on the page that it is for, since another tab may load first."""
    try:
        notice = msgspec.msgpack.decode(base64.urlsafe_b64decode(request.cookies.get(COOKIE, "") + "=="), type=Notice)
    except (ValueError, msgspec.DecodeError):
        return None
    return notice if notice.path == request.scope["path"] else None
