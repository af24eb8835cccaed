"""Forecasts for a fleet in one call."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from headwater.api.read import warn_of_results
from headwater.api.run import forecast_report, run_options, write_outputs
from headwater.api.shortcut import Found, Request, Shortcut, given
from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError, SettingError, quoted, suggest
from headwater.core.times import DAY, length_of, to_datetime
from headwater.engine.backtest import Options
from headwater.engine.intake import given_pieces
from headwater.engine.results import Results
from headwater.flow.cluster import Cluster
from headwater.formats.frames import by_key
from headwater.formats.settings import ReadingSettings
from headwater.formats.values import as_key
from headwater.operators.learn.schedule import MOST_STEPS
from headwater.report.scores import Scores
from headwater.report.summary import counted

_USEFUL = ["temperature", "humidity", "wind_speed", "cloud_cover", "precipitation"]
_SERVICES = {"open_meteo": [*_USEFUL, "radiation"], "met_norway": _USEFUL, "bright_sky": [*_USEFUL, "radiation"]}


@dataclass
class ForecastRequest(Request):
    target: str | None = None
    horizon: str | None = None
    every: str | None = None
    at: str | None = None
    for_: str | None = None
    total: bool = False
    step: str | None = None
    with_: Any = ()
    with_delay: str | None = None
    ahead: Any = ()
    weather: str | Mapping[str, Any] | None = None
    contact: str | None = None
    until: str | None = None
    quantiles: Any = ()
    model: Any = None
    per: str | None = None
    features: Any = None
    top: int | None = None


def forecast(
    readings: Any,
    *,
    out: str | os.PathLike[str] | None = None,
    state: str | os.PathLike[str] | None = None,
    relearn: bool = False,
    threads: int | None = None,
    cluster: str | Cluster | None = None,
    **options: Any,
) -> pl.DataFrame:
    """Backtest and forecast every device, as `headwater forecast` does.

    Args:
        readings: A Polars or pandas frame, a path or pattern, or a list of paths.
        out: A folder for the forecasts, the rejected rows, the flow and the report.
        state: A folder in which to keep what was learned, and from which to go on.
        relearn: Start over from the history in that folder.
        threads: By default, one for each core.
        cluster: A Ray cluster to run on: its address, "local", or a `Cluster`.
        options: The command's other options, such as `horizon="24h"`, `with_=[weather]`, `for_="tomorrow"` or
            `kind={"kwh": "counter"}`.

    Returns:
        The columns key, issued, time, forecast, mean, lower, upper and actual, sorted by the first three.
    """
    run = run_options(state, cluster, relearn=relearn, threads=threads)
    results, name, _ = run_forecast(readings, ForecastRequest.of(options), None if out is None else path_of(out), run)
    warn_of_results(results, out)
    return by_key(results[name])[0]


def run_forecast(
    readings: Any, request: ForecastRequest, out: Path | None, options: Options, credit: str = ""
) -> tuple[Results, str, Scores | None]:
    """The results, the name of the forecasts among them and, if a report was written, its figures."""
    shortcut = Shortcut(readings, request, out, options)
    settings = forecast_settings(shortcut, request) | {
        "quantiles": _listed(request.quantiles),
        "features": _listed(request.features),
    }
    settings |= {name: getattr(request, name) for name in ("model", "per", "top")}
    if request.until:
        for name in sorted(given(**settings).keys() & {"horizon", "for", "model", "per", "features", "top"}):
            raise HeadwaterError(f"`until` has a model and a horizon of its own. Leave out `{name}`")
    shortcut.add_step("forecasts", "period_end" if request.until else "forecast", until=request.until, **settings)
    if request.total:
        shortcut.add_step("with-total", "total")
    with shortcut.running(forecasts=shortcut.last) as results:
        _check_every_device(results, shortcut.last)
        if out is None:
            return results, shortcut.last, None
        scores, write_report = forecast_report(results, credit)
    write_outputs(results, options, {out / "report.html": write_report, **shortcut.flow_file(results)})
    return results, shortcut.last, scores


def forecast_settings(shortcut: Shortcut, request: ForecastRequest) -> dict[str, Any]:
    """Add all that comes before a forecast step, and give its settings of what to forecast, when and with what."""
    sides = []
    _choose_target(shortcut, request)
    for role, tables, settings in (
        ("covariates", request.with_, given(delay=request.with_delay)),
        ("ahead", request.ahead, {"known_ahead": True}),
    ):
        for number, table in enumerate(tables if isinstance(tables, list | tuple) else [tables], 1):
            sides.append(_add_side(shortcut, role if number == 1 else f"{role}-{number}", table, settings))
    sides += _add_weather(shortcut, request) if request.weather else []
    if request.step:
        shortcut.add_step("resampled", "resample", every=request.step, columns=request.target and [request.target])
    schedule = {"horizon": request.horizon, "every": request.every, "at": request.at, "for": request.for_}
    return {"target": request.target, **schedule, "with": sides}


def _add_weather(shortcut: Shortcut, request: ForecastRequest) -> list[Any]:
    """The entries in `with` of a service's forecasts and, where it keeps no past ones, of its observations."""
    given_source = request.weather if isinstance(request.weather, Mapping) else {"type": request.weather}
    service = str(given_source.get("type")).replace("-", "_")
    if service not in _SERVICES:
        raise HeadwaterError(f'`weather` cannot be "{service}". {suggest(service, _SERVICES)}')
    if not (request.location or "location" in given_source):
        raise HeadwaterError("`weather` needs a `location`, like 52.2,0.1, which is then sent to the service")
    first, last = map(to_datetime, shortcut.times()[[0, -1]])
    source, past = {**given_source, "type": service, **given(contact=request.contact)}, {"since": first.date()}
    past |= {"until": last.date() + timedelta(days=15)} if last < datetime.now(UTC) - timedelta(days=30) else {}
    sources = {"weather": source}
    if service == "open_meteo":
        reach = length_of(request.horizon or ("2d" if request.for_ else "1d"))
        sources["weather"] = past | {"days_ahead": min(-(-reach // DAY), 6)} | source
    elif service == "bright_sky":
        sources["observed"] = past | {"observed": True, "delay": "1h"} | source
    if service != "open_meteo":
        shortcut.notes.append(
            f"{service} keeps no past forecasts, so the model learns their effect only over runs with a state."
        )
    for name, settings in sources.items():
        shortcut.add_import(name, settings)
    return [{"input": name, "columns": _SERVICES[service]} for name in sources]


def _listed(value: Any) -> Any:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


def _choose_target(shortcut: Shortcut, request: ForecastRequest) -> None:
    """A table of several numbers and no key has a column for each device, unless one is the target."""
    found = shortcut.readings
    layout, numbers = found.layout, [name for name, type_ in found.layout.types.items() if type_ != "text"]
    if not numbers:
        raise HeadwaterError(f"{found.where}: {quoted(layout.types)} holds text, so there are no numbers to forecast")
    if layout.issued:
        raise HeadwaterError(
            f'{found.where}: "{layout.issued}" makes it a table of forecasts. If it is not, name that in `ignore`'
        )
    found.settings.update(
        given(ignore=[*found.reading.ignore, *(name for name in layout.types if name not in numbers)])
    )
    numbers = [request.target] if request.target in numbers else layout.schema(found.reading).measures
    target, own = request.target or numbers[0], [request.target or numbers[0]]
    if layout.wide or (len(numbers) > 1 and not (layout.key or request.target or "layout" in request.reading)):
        target, own = request.target or found.reading.value, numbers
        if not layout.wide:
            shortcut.notes.append(
                f"Each column was taken as a device: {quoted(numbers, 3)}. Name a target to forecast one."
            )
        if len(set(request.kind.values())) > 1 or (request.kind and set(request.kind) < set(numbers)):
            raise HeadwaterError("the columns of a wide table share one kind, given as value=KIND. Or name a target")
        request.kind = dict.fromkeys([target] * bool(request.kind), next(iter(request.kind.values()), ""))
        found.settings.update(layout="wide", **given(value=request.target))
    shortcut.declare_kinds({target: own}, ", and its use is forecast")


def _add_side(shortcut: Shortcut, name: str, table: Any, settings: dict[str, Any]) -> Any:
    """Its entry in `with`. A table keyed by a column that the table of devices has too is reached through that."""
    reading, devices = shortcut.request.reading, shortcut.request.devices
    settings = settings | given(missing=reading.get("missing"))
    try:
        found = _read_like_the_readings(shortcut, name, table, settings)
    except SettingError as error:
        advice = "That setting belongs in a flow file; or give the columns the names key, time and issued"
        raise HeadwaterError(f"{error}. {advice}".replace("`", '"')) from None
    layout = found.layout
    key, ignore = layout.key, [*layout.ignore, *(name for name, type_ in layout.types.items() if type_ == "text")]
    if name not in shortcut.stored and key and key != ["key"] and _has_one_key(found):
        key, ignore = [], [*ignore, *key]  # one station's weather, with its name in a column, is meant for all
    found.settings.update(given(key=key, ignore=ignore))
    if (
        devices
        and len(key) == 1
        and key != ["key"]
        and key[0] in given_pieces(devices, ReadingSettings(lines="1-"))[0].head(1)
    ):
        return {"input": name, "via": key[0]}
    return name


def _read_like_the_readings(shortcut: Shortcut, name: str, table: Any, settings: dict[str, Any]) -> Found:
    """Where it leaves a doubt that an option has settled for them."""
    try:
        return shortcut.add_source(name, table, settings)
    except SettingError as error:
        if (
            error.setting in settings
            or error.setting not in {"time_format", "decimal"} & shortcut.request.reading.keys()
        ):
            raise
        return _read_like_the_readings(
            shortcut, name, table, settings | {error.setting: shortcut.request.reading[error.setting]}
        )


def _has_one_key(found: Found) -> bool:
    firsts = {name: as_key(found.pieces[0].head(1)[name]).first() for name in found.layout.key}
    chunks = (chunk for piece in found.pieces for chunk in piece.chunks())
    return all((as_key(chunk[name]) == first).all() for chunk in chunks for name, first in firsts.items())


def _check_every_device(results: Results, step: str) -> None:
    schema, latest = results.schema(step), results.scan(step).group_by("key").agg(pl.max("issued")).collect()
    if not latest.height:
        raise HeadwaterError(
            "no device could be forecast. Each needs two or more readings, and a horizon of between one and "
            f"{MOST_STEPS:,} of its steps. For very frequent readings, give a longer `step`"
        )
    if schema.total and schema.total not in latest["key"]:
        raise HeadwaterError(
            "there is no total, because the devices' steps or stamps differ. Give them one with `step`"
        )
    slack = timedelta(days=0 if schema.in_step else 1)
    current = latest.filter(pl.col("issued") >= pl.max("issued") - slack)["key"]
    if left_out := sorted({*latest["key"], *results.devices["readings"]} - {*current, schema.total}):
        results.notes.append(
            f"The latest issue lacks {counted(len(left_out), 'device')}, silent for over 14 days by then or with too "
            f"few readings: {quoted(left_out, 5)}."
        )
