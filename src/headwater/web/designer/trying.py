"""Has a sandbox check a draft, or run it on samples."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from headwater.connectors.stream_source import READINGS
from headwater.core.errors import HeadwaterError
from headwater.flow.parameters import bound
from headwater.server.access import Caller
from headwater.server.contents import Contents
from headwater.server.deploying import check_stream, devices_for
from headwater.server.jobs import job_of, refuse_variables, tables_of
from headwater.server.tables import Item, Org
from headwater.store.table import parts_of
from headwater.web.designer.outline import id_of, nodes_in, upstream

SIMULATED = "simulated"

_BLAMED = re.compile(r'(source|step|sink) "(.+?)": (.*)', re.DOTALL)
_CHECK_SECONDS, _RUN_SECONDS = 60, 300
_MOST_ROUNDS = 20
_DEAD_END = "its results are not kept. Once a flow has a `store` sink, each step to be kept needs one"


@dataclass
class Findings:
    problems: dict[str, str] = field(default_factory=dict)
    """By box; under "" for the whole flow."""
    columns: dict[str, list[str]] = field(default_factory=dict)


class Trying:
    def __init__(self, caller: Caller, org: Org, name: str, document: Any, sample: str) -> None:
        """`sample` is an upload or `SIMULATED`, for the sources that have no stored rows."""
        self._caller, self._org, self._name, self._sample = caller, org, name, sample
        self._run = caller.find(org, "run", name)
        given = caller.version(self._run).content["wanted"].get("parameters", {}) if self._run else {}
        declared = document.get("parameters") if isinstance(document, dict) else None
        self._document = bound(document, {own: value for own, value in given.items() if own in (declared or ())})
        self._nodes = nodes_in(self._document)

    def check(self) -> Findings:
        """A faulty box is left out with all that follow it, so that the others can still be checked."""
        found, left = Findings(), set(self._nodes)
        for _ in range(_MOST_ROUNDS):
            if not any(self._nodes[id].role == "source" for id in left):
                found.problems = found.problems or {"": "a flow starts with a source. Add one from the palette"}
                break
            try:
                found.columns = self._ask(_CHECK_SECONDS, "check_draft", left)
                found.problems = dict.fromkeys(self._dead_ends(), _DEAD_END) | found.problems
                break
            except HeadwaterError as error:
                for line in str(error).splitlines():
                    blamed = _BLAMED.match(line)
                    id = id_of(blamed[1], blamed[2]) if blamed else ""
                    found.problems[id if id in left else ""] = _advised(blamed[3]) if blamed and id in left else line
                if "" in found.problems:
                    break
                left = {id for id in left if not upstream(self._nodes, id) & found.problems.keys()}
        return found

    def preview(self, stream: str) -> tuple[bytes, list[str]]:
        if (id := stream.partition(".")[0]) not in self._nodes:
            raise HeadwaterError("wire it to a source or a step first")
        return self._ask(_RUN_SECONDS, "preview_draft", upstream(self._nodes, id), stream)

    def backtest(self, report: str) -> list[tuple[str, str]]:
        return self._ask(_RUN_SECONDS, "backtest_draft", self._nodes, report)

    def _dead_ends(self) -> list[str]:
        read = {stream.partition(".")[0] for node in self._nodes.values() for _, stream in node.reads()}
        if not any((node.role, node.settings.get("type")) == ("sink", "store") for node in self._nodes.values()):
            return []
        return [id for id, node in self._nodes.items() if node.role == "step" and id not in read]

    def _ask(self, seconds: float, errand: str, kept: Collection[str], *arguments: Any) -> Any:
        caller, org, document, samples = self._caller, self._org, dict(self._document), dict[str, Any]()
        for node in self._nodes.values():
            if node.id not in kept:
                section = f"{node.role}s"
                document[section] = {name: own for name, own in document[section].items() if name != node.name}
                continue
            try:
                refuse_variables(node.settings)
                samples |= self._sample_of(node.name, node.settings) if node.role == "source" else {}
            except HeadwaterError as error:
                raise HeadwaterError(f'{node.role} "{node.name}": {error}') from None
        run = Item(
            id=0,
            name=self._name,
            content={"kind": "pipeline", "devices": devices_for(caller, org, "pipeline", document)},
        )
        job = job_of(caller.db, org, caller.platform.folder_of(org.id), run, {"document": document, "memory": 10**9})
        at_edge = any(node.settings.get("place") == "edge" for node in self._nodes.values())
        if errand == "check_draft" and (at_edge or (self._run and "places" in self._run.content)):
            job.fence = replace(job.fence, addresses=["*"])  # a check connects nowhere, and gateways have no such limit
        return caller.errand(seconds, errand, job, samples, *arguments)

    def _sample_of(self, source: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        caller, run, table = self._caller, self._run, source
        if settings.get("type") == "stream" and settings.get("name"):
            check_stream(caller, self._org, self._name, stream := str(settings["name"]))
            run, table = caller.item(self._org, "run", stream.partition(".")[0]), stream.partition(".")[2] or READINGS
        if run and table in tables_of(caller.version(run).content["document"]):
            if not parts_of(folder := caller.platform.state_of(run).store / table):
                caller.platform.freshen([run])
            if parts_of(folder):
                return {source: {"table": str(folder), "kinds": Contents.of(caller, run).kinds.get(table, {})}}
        if self._sample in ("", SIMULATED):
            return {source: {"table": None}} if self._sample else {}
        return {source: {"table": str(caller.platform.trials.find(self._org.id, self._sample).rows)}}


def _advised(problem: str) -> str:
    return problem + ". If a gateway is to reach it, set `place` to edge" * ("is not allowed" in problem)
