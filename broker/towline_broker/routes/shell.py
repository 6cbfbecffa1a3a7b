"""The dashboard's files. They hold nothing of anyone's, so they need no token."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, Request
from starlette.responses import Response

from towline_core.errors import NotFoundError

router = APIRouter(tags=["dashboard"])

_FOLDER = Path(__file__).parents[1] / "dashboard" / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    *("default-src 'none'", "script-src 'self'", "style-src 'self'", "img-src 'self'", "connect-src 'self'"),
    *("base-uri 'none'", "form-action 'none'", "frame-ancestors 'none'"),
    # With no policy allowed, the browser refuses to parse any string as markup or code.
    *("require-trusted-types-for 'script'", "trusted-types 'none'"),
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class _File(NamedTuple):
    content: bytes
    media_type: str
    tag: str


@router.get("/")
@router.head("/", include_in_schema=False)
async def page(request: Request) -> Response:
    """The dashboard."""
    return await static_file(request, "index.html")


@router.get("/static/{name:path}")
@router.head("/static/{name:path}", include_in_schema=False)
async def static_file(request: Request, name: str) -> Response:
    """A script, style sheet or icon of the dashboard."""
    file = _files().get(name)
    if file is None:
        raise NotFoundError("the dashboard has no such file", fix="Reload the page.")
    headers = {**_HEADERS, "ETag": file.tag}
    if request.headers.get("if-none-match") == file.tag:
        return Response(status_code=304, headers=headers)
    return Response(file.content, headers=headers, media_type=file.media_type)


@cache
def _files() -> dict[str, _File]:
    """All at once, so that no request names a path on the disk."""
    contents = {path: path.read_bytes() for path in _FOLDER.rglob("*") if path.suffix in _TYPES}
    return {
        path.relative_to(_FOLDER).as_posix(): _File(data, _TYPES[path.suffix], f'"{hashlib.sha256(data).hexdigest()}"')
        for path, data in contents.items()
    }
