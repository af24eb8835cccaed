"""The scripts and styles. An address names its file's content, so browsers keep it for good."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from headwater import report
from headwater.net.posts import RefusalError

_COLORS = Path(report.__file__).with_name("assets") / "colors.css"
FILES = {path.name: path for path in (*Path(__file__).with_name("static").iterdir(), _COLORS)}

router = APIRouter()


@cache
def address_of(name: str) -> str:
    return f"/app/-/static/{name}?{hashlib.sha256(FILES[name].read_bytes()).hexdigest()[:10]}"


@router.get("/app/-/static/{name}")
def static(name: str) -> FileResponse:
    if name not in FILES:
        raise RefusalError(404, "there is no such file")
    return FileResponse(FILES[name], headers={"Cache-Control": "private, max-age=31536000, immutable"})
