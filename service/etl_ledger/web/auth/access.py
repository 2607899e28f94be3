"""Who may ask for what. Rejected rows are personal data, so every request passes here first."""

import base64
import hmac
import ipaddress
import re
import time
from fnmatch import fnmatchcase
from typing import NamedTuple

from pydantic import SecretStr
from starlette.requests import Request

from etl_ledger.settings import Settings
from etl_ledger.web.api import ingest

PUBLIC = ("/metrics", "/healthz", "/readyz")
COOKIE = "etl_ledger_session"
SESSION_SECONDS = 7 * 86_400

_SIGNING_IN = ("/login", "/static/console.css", "/static/console.js", "/static/icon.svg")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+?)\.?)(?::\d+)?")


class Refusal(NamedTuple):
    status: int
    detail: str


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _host_name(host: str) -> str:
    found = _HOST.fullmatch(host.lower())
    return (found[1] or found[2]) if found else ""


def is_token(given: str | None, token: SecretStr | None) -> bool:
    # A secret that was made with `echo` ends in a newline, which no header can carry.
    wanted = token.get_secret_value().strip() if token else ""
    return bool(given and wanted) and hmac.compare_digest(_bytes(given or "").strip(), _bytes(wanted))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Access:
    def __init__(self, settings: Settings) -> None:
        self.token, self._ingest_token = settings.token, settings.ingest_token
        self._local = is_loopback(settings.http_host)
        self._hosts = [_host_name(host) or host.lower().partition(":")[0] for host in settings.allowed_hosts]

    def refusal(self, request: Request) -> Refusal | None:
        if request.scope["path"] in PUBLIC:
            return None
        if not self._knows_host(_host_name(request.headers.get("host", ""))):
            return Refusal(400, "this service does not answer to that host name; add it to ETL_LEDGER_ALLOWED_HOSTS")
        if _is_cross_site(request):
            return Refusal(403, "a page of another site may not make this request")
        return self._lacks_token(request)

    def _knows_host(self, name: str) -> bool:
        """On loopback this stops a site that points its name at 127.0.0.1 (DNS rebinding). Elsewhere the token does."""
        if is_loopback(name) or not (self._local or self._hosts):
            return True
        return any(fnmatchcase(name, pattern) for pattern in self._hosts)

    def _lacks_token(self, request: Request) -> Refusal | None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        bearer = given if scheme.lower() == "bearer" else None
        path = request.scope["path"]
        publishing = request.method == "POST" and path in ingest.PATHS
        if is_token(bearer, self._ingest_token):
            return None if publishing else Refusal(403, "the ingest token may only publish events")
        if is_token(bearer, self.token) or self.signed_in(request) is not None:
            return None
        if self.token and path in _SIGNING_IN:
            return None
        if self.token or (publishing and self._ingest_token):
            return Refusal(401, "send a valid token, as the header `Authorization: Bearer <token>`")
        if not self._local:
            return Refusal(403, "off loopback only /metrics and the probes are open; set ETL_LEDGER_TOKEN for the rest")
        return None

    def session_for(self, name: str) -> str:
        """A cookie that any replica can check, that does not hold the token, and that a new token ends."""
        claim = f"{int(time.time()) + SESSION_SECONDS}.{base64.urlsafe_b64encode(_bytes(name)).decode().rstrip('=')}"
        return f"{claim}.{self._signature(claim)}"

    def signed_in(self, request: Request) -> str | None:
        """The name that was given at login, which may be empty; or None."""
        claim, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
        if not (self.token and hmac.compare_digest(_bytes(signature), _bytes(self._signature(claim)))):
            return None
        expires, _, name = claim.partition(".")
        return base64.urlsafe_b64decode(name + "==").decode() if int(expires) > time.time() else None

    def _signature(self, claim: str) -> str:
        assert self.token
        return hmac.new(_bytes(self.token.get_secret_value()), _bytes(f"session {claim}"), "sha256").hexdigest()


def _is_cross_site(request: Request) -> bool:
    """By the headers that browsers add. Other clients send neither, and no web site can make them send a request."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        follows_link = request.method == "GET" and headers.get("sec-fetch-mode") == "navigate"
        return site not in ("same-origin", "none") and not follows_link
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
