"""Answer with msgspec structs, and describe those same structs in /openapi.json. FastAPI alone knows only pydantic."""

from collections.abc import Callable, Sequence
from functools import wraps
from types import UnionType
from typing import Any, get_args

import msgspec
from fastapi import APIRouter, FastAPI, Response

from etl_ledger.web.render import Download, as_json

Handler = Callable[..., msgspec.Struct | Response]

_schemas: dict[str, Any] = {}


class Error(msgspec.Struct, frozen=True):
    """What is wrong, and what to do about it."""

    detail: str


def json_content(kind: type[msgspec.Struct]) -> dict[str, Any]:
    """OpenAPI's `content` for a response of this type."""
    (schema,), components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
    _schemas.update(components)
    return {"application/json": {"schema": schema}}


def route(
    router: APIRouter, method: str, path: str, tag: str, *, files: Sequence[str] = ()
) -> Callable[[Handler], Handler]:
    """Add a call, described by its handler's return type. `files` are the media types of its downloads, if any."""

    def add(handler: Handler) -> Handler:
        @wraps(handler)
        def endpoint(**arguments: Any) -> Response:
            answer = handler(**arguments)
            return answer if isinstance(answer, Response) else as_json(answer)

        returned = handler.__annotations__["return"]
        content: dict[str, Any] = {media_type: {} for media_type in files}
        for kind in get_args(returned) if isinstance(returned, UnionType) else [returned]:
            if kind is not Download:
                content |= json_content(kind)
        router.add_api_route(
            path,
            endpoint,
            methods=[method],
            tags=[tag],
            response_model=None,
            response_class=Response,
            responses={
                200: {"content": content},
                "default": {"description": "An error.", "content": json_content(Error)},
            },
        )
        return handler

    return add


def add_schemas(app: FastAPI) -> None:
    """Have /openapi.json include the types that its responses refer to."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        description = generate()
        description.setdefault("components", {}).setdefault("schemas", {}).update(_schemas)
        return description

    app.openapi = openapi  # type: ignore[method-assign]
