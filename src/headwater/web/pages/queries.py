"""SQL and SPARQL."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import Field

from headwater.server.access import Asking, Caller
from headwater.server.answers import Format, frame_of
from headwater.server.contents import Contents
from headwater.server.routes import results
from headwater.server.shapes import Body, Name
from headwater.web.forms import Text
from headwater.web.rendering import page, piece

_SHOWN = 200
_SPARQL = """select ?device ?kind ?start where {
  ?event hw:kind ?kind; hw:start ?start; sosa:hasFeatureOfInterest/rdfs:label ?device
}
order by desc(?start) limit 100"""

router = APIRouter(prefix="/app/{org}/query")


class Asked(Body):
    query: str = Field(max_length=100_000)
    run: str = ""
    """For SPARQL."""
    download: bool = False


@router.get("")
def asking(caller: Asking, org: Name, language: Literal["sql", "sparql"] = "sql", run: Text = "") -> Response:
    runs = sorted(caller.items(caller.org(org, "read"), "run"), key=lambda own: own.content["kind"] != "pipeline")
    tables = {own.name: Contents.of(caller, own).kinds for own in runs}
    first = next((f'"{name}"."{table}"' for name, own in tables.items() for table in own), "")
    example = _SPARQL if language == "sparql" else first and f"select *\nfrom {first}\nlimit 100"
    return page(caller, org, "query", language=language, run=run, tables=tables, example=example)


@router.post("", response_model=None)
def answer(caller: Asking, org: Name, asked: Asked) -> Response | dict[str, str]:
    if asked.download:
        return _answer(caller, org, asked, "csv")
    rows = frame_of(_answer(caller, org, asked, "arrow"))
    return {"html": piece("pieces/answer", rows=rows.head(_SHOWN), count=rows.height)}


def _answer(caller: Caller, org: str, asked: Asked, format: Format) -> Response:
    question = results.Question(query=asked.query, format=format)
    return (
        results.results_sparql(caller, org, asked.run, question)
        if asked.run
        else results.results_sql(caller, org, question)
    )
