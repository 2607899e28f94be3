"""What each page watches, to learn that it is out of date."""

from starlette.requests import Request

from etl_ledger.reports.freshness import Subject, Watch

_SUBJECTS: dict[str, Subject] = {
    **dict.fromkeys(("/", "/incidents", "/incident", "/job", "/batch", "/runs", "/run"), "runs"),
    **dict.fromkeys(("/rejects", "/records"), "rows"),
    **dict.fromkeys(("/dead-letters", "/dead-letter"), "dead-letters"),
}


def of_page(request: Request) -> Watch | None:
    """None if it is not a page. A page with no subject still learns when Kafka is out."""
    path, given = request.scope["path"], request.query_params
    if request.method != "GET" or path.startswith("/api/"):
        return None
    id_ = given.get("id", "") if path == "/incident" else ""
    incident = int(id_) if id_.isdecimal() and len(id_) < 19 else None
    return Watch(_SUBJECTS.get(path), given.get("name" if path == "/job" else "job") or None, incident)
