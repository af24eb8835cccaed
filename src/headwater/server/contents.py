"""What a run's tables hold: readings, forecasts or events."""

from dataclasses import dataclass
from pathlib import Path

from headwater.graph.facts import EVENT_COLUMNS
from headwater.server.access import Caller
from headwater.server.jobs import actuals_of, components
from headwater.server.tables import Item
from headwater.store import news


@dataclass(frozen=True)
class Contents:
    folder: Path
    kinds: dict[str, dict[str, str]]
    """By table and column."""
    readings: list[str]
    """Those of its sources or, if it has none here, of the steps that give plain rows."""
    forecasts: list[str]
    totals: list[str]
    """The forecasts that are of a period's total."""
    events: list[str]
    """Without those that a `shortlist` has sifted."""

    @classmethod
    def of(cls, caller: Caller, run: Item) -> "Contents":
        state, parts = caller.platform.state_of(run), list(components(caller.version(run).content["document"]))
        kinds = {table: own["kinds"] for table, own in (news.description(state.news) or {}).items()}
        steps = {name: own for role, name, own in parts if role == "step"}
        made_by = {name: name for name in steps} | {name: own["input"] for role, name, own in parts if role == "sink"}
        types = {table: steps[step]["type"] for table, step in made_by.items() if step in steps}
        lists = [steps[made_by[table]] for table in kinds if types.get(table) == "shortlist"]
        named = [own.get(setting, []) for own in lists for setting in ("input", "others")]
        sifted = {name for some in named for name in ([some] if isinstance(some, str) else some)}
        forecasts = [table for table, own in kinds.items() if own.keys() >= {"forecast", "lower", "upper"}]
        events = [table for table, own in kinds.items() if {"key", *own} >= EVENT_COLUMNS.keys()]
        others = [table for table in kinds if table not in (*forecasts, *map(actuals_of, forecasts), *events)]
        return cls(
            state.store,
            kinds,
            [name for role, name, _ in parts if role == "source" and name in others] or others,
            forecasts,
            [table for table in forecasts if types.get(table) == "period_end"],
            [table for table in events if made_by.get(table) not in sifted],
        )

    def actuals(self, forecasts: str) -> str | None:
        return actuals_of(forecasts) if actuals_of(forecasts) in self.kinds else None
