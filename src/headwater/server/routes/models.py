"""An organisation's model store, which its pipelines' `save` and `load` use."""

import tempfile
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.responses import FileResponse

from headwater.core.errors import HeadwaterError
from headwater.net.posts import RefusalError
from headwater.server.access import Asking, Caller
from headwater.server.shapes import Name, Number, Right
from headwater.store.models import ModelStore

ModelName = Annotated[str, Path(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}$")]
BYTES: dict[str, Any] = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

router = APIRouter()


async def body_of(request: Request) -> bytes:
    return await request.body()


def _store(caller: Caller, org: str, right: Right) -> ModelStore:
    return ModelStore(caller.platform.folder_of(caller.org(org, right).id).models)


def _find(store: ModelStore, name: str, version: int) -> Any:
    try:
        return store.file(*store.find(f"{name}@{version}"))
    except HeadwaterError as error:
        raise RefusalError(404, str(error)) from None


@router.get("/orgs/{org}/models")
def models_list(caller: Asking, org: Name) -> list[dict[str, Any]]:
    """Each version of each model, with its scores."""
    return caller.errand(60, "models", str(_store(caller, org, "read").folder))


@router.get("/orgs/{org}/models/{name}/{version}", response_class=Response, responses={200: BYTES})
def models_download(caller: Asking, org: Name, name: ModelName, version: Number) -> Response:
    """A version's file."""
    return FileResponse(_find(_store(caller, org, "read"), name, version), media_type="application/octet-stream")


@router.post("/orgs/{org}/models/{name}", status_code=201, openapi_extra={"requestBody": BYTES})
def models_upload(
    caller: Asking, org: Name, name: ModelName, content: Annotated[bytes, Depends(body_of)]
) -> dict[str, int]:
    """For administrators: add a file from a model store as a new version. Kernels trust its contents."""
    store = _store(caller, org, "manage")
    caller.as_admin()
    with (
        caller.changing(caller.org(org, "manage"), "upload model", name),
        tempfile.NamedTemporaryFile(dir=caller.platform.scratch) as file,
    ):
        file.write(content)
        file.flush()
        return {"version": caller.errand(60, "add_model", str(store.folder), name, file.name)}


@router.delete("/orgs/{org}/models/{name}/{version}", status_code=204)
def models_delete(caller: Asking, org: Name, name: ModelName, version: Number) -> None:
    """Delete a version. A pipeline that has loaded it cannot start again until it is updated."""
    with caller.changing(caller.org(org, "edit"), "delete model", f"{name}@{version}"):
        _find(_store(caller, org, "edit"), name, version).unlink()
