"""A report is one file that opens offline: a template and a script of the same name, inside `page.html`."""

from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from headwater.engine.results import Results
from headwater.report import summary

LONGEST_NAME = 100


def write_page(path: Path, kind: str, results: Results, data: dict[str, Any], **values: Any) -> None:
    """`data` is for the script, and `values` for the template."""
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    environment = Environment(
        loader=FunctionLoader(_asset), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.globals |= {"percent": summary.percent, "compared": summary.compared, "counted": summary.counted}
    zone = results.ledger.plan.context.timezone
    page = environment.get_template(f"{kind}.html").render(
        kind=kind,
        title=results.ledger.plan.flow.title,
        zone=ZoneInfo(zone),
        local=lambda stamp: f"{stamp.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M}",
        rows_read=results.rows_read,
        notes=results.notes,
        credits=results.ledger.plan.flow.credits(),
        data={"zone": zone, **data},
        style=_asset("colors.css") + _asset("page.css"),
        script=_asset("page.js") + _asset(f"{kind}.js"),
        plotly=_plotly(),
        **values,
    )
    path.write_text(page, encoding="utf-8")


def shortened(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME // 2]}…{name[-LONGEST_NAME // 2 :]}"


def _asset(name: str) -> str:
    return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def _plotly() -> str:
    """The script that the package ships. Importing the package is not needed, and would take time."""
    origin = getattr(find_spec("plotly"), "origin", "")
    return (Path(origin).parent / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
