"""The facts as RDF, in the W3C's vocabularies SOSA and OWL-Time."""

import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from headwater.core.errors import HeadwaterError, needs_extra
from headwater.core.keys import KEYLESS
from headwater.graph.facts import CENTRE, Facts

with needs_extra("graph"):
    import pyoxigraph as ox

PREFIXES = {
    "hw": "urn:headwater:terms:",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "sosa": "http://www.w3.org/ns/sosa/",
    "time": "http://www.w3.org/2006/time#",
    "xsd": "http://www.w3.org/2001/XMLSchema#",
}
_XSD = PREFIXES["xsd"]


def _term(name: str) -> ox.NamedNode:
    prefix, _, local = name.partition(":")
    return ox.NamedNode(PREFIXES[prefix] + local)


def _thing(kind: str, *names: object) -> ox.NamedNode:
    return ox.NamedNode(":".join(["urn:headwater", kind, *(quote(str(name), safe="") for name in names)]))


def _about(subject: ox.NamedNode, *classes: str, **values: Any) -> Iterator[ox.Triple]:
    """Each keyword is a property, with its colon written as a double underscore. None and empty lists say nothing."""
    yield from (ox.Triple(subject, _term("rdf:type"), _term(name)) for name in classes)
    for name, value in values.items():
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            yield ox.Triple(subject, _term(name.replace("__", ":", 1)), _object(item))


def _object(value: Any) -> ox.NamedNode | ox.Literal:
    if isinstance(value, datetime):
        return ox.Literal(value.isoformat().replace("+00:00", "Z"), datatype=_term("xsd:dateTime"))
    return value if isinstance(value, ox.NamedNode | ox.Literal) else ox.Literal(value)


def triples(facts: Facts) -> Iterator[ox.Triple]:
    for name in sorted({name for names in facts.sensors.values() for name in names}):
        yield from _about(_thing("property", name), "sosa:ObservableProperty", rdfs__label=name)
    for key in sorted({*facts.sensors, *facts.attributes, *facts.events["key"]}):
        yield from _device(key, facts)
    for cluster in facts.clusters.iter_rows(named=True):
        yield from _cluster(cluster)
    for step in facts.events["step"].unique().sort():
        yield from _about(_thing("procedure", step), "sosa:Procedure", rdfs__label=step)
    for event in facts.events.iter_rows(named=True):
        yield from _event(event)


def _device(key: str, facts: Facts) -> Iterator[ox.Triple]:
    device, names = _thing("device", key), facts.sensors.get(key, ())
    sensors = [_thing("sensor", key, name) for name in names]
    kind = ["hw:Fleet"] if key == KEYLESS and not names else ["hw:Device", "sosa:Platform"]
    yield from _about(device, *kind, "sosa:FeatureOfInterest", rdfs__label=key, sosa__hosts=sensors)
    for name, value in facts.attributes.get(key, {}).items():
        yield ox.Triple(device, _term(f"hw:{quote(name, safe='')}"), _attribute(value))
    for name, sensor in zip(names, sensors, strict=True):
        observed = _thing("property", name)
        yield from _about(sensor, "sosa:Sensor", rdfs__label=name, sosa__isHostedBy=device, sosa__observes=observed)


def _attribute(text: str) -> ox.Literal:
    """A number, if it is written plainly as one. A code such as 007 stays text."""
    number = re.fullmatch(r"-?(?:0|[1-9][0-9]{0,14})(\.[0-9]+)?", text)
    return ox.Literal(
        text, datatype=_term("xsd:string" if not number else "xsd:decimal" if number[1] else "xsd:integer")
    )


def _cluster(row: dict[str, Any]) -> Iterator[ox.Triple]:
    key, number = row["key"], row["cluster"]
    centres = {
        name.removesuffix(CENTRE): value for name, value in row.items() if name.endswith(CENTRE) and value is not None
    }
    yield from _about(
        _thing("cluster", key, number),
        "hw:Cluster",
        "sosa:Sample",
        sosa__isSampleOf=_thing("device", key),
        hw__number=number,
        hw__size=row["size"],
        hw__squaredError=row["sse"],
        hw__seenAt=row["time"],
        hw__centre=[_thing("centre", key, number, name) for name in centres],
    )
    for name, value in centres.items():
        yield from _about(_thing("centre", key, number, name), hw__property=_thing("property", name), rdf__value=value)


def _event(row: dict[str, Any]) -> Iterator[ox.Triple]:
    key, span, sensors = row["key"], _thing("span", row["id"]), [row["sensor"]] if row["sensor"] else []
    yield from _about(
        _thing("event", row["id"]),
        "hw:Event",
        "sosa:Observation",
        sosa__hasFeatureOfInterest=_thing("device", key),
        sosa__madeBySensor=[_thing("sensor", key, name) for name in sensors],
        sosa__observedProperty=[_thing("property", name) for name in sensors],
        sosa__usedProcedure=_thing("procedure", row["step"]),
        sosa__phenomenonTime=span,
        sosa__hasSimpleResult=row["kind"],
        rdfs__comment=row["detail"],
        hw__kind=row["kind"],
        hw__score=row["score"],
        hw__start=row["start"],
        hw__end=row["end"],
        hw__nearestCluster=row["cluster"] and _thing("cluster", key, row["cluster"]),
    )
    ends = {name: _thing("moment", row["id"], name) for name in ("start", "end") if row[name]}
    yield from _about(span, "time:Interval", time__hasBeginning=ends["start"], time__hasEnd=ends.get("end"))
    for name, moment in ends.items():
        stamp = ox.Literal(row[name].isoformat(), datatype=_term("xsd:dateTimeStamp"))
        yield from _about(moment, "time:Instant", time__inXSDDateTimeStamp=stamp)


def turtle(facts: Facts) -> bytes:
    return ox.serialize(triples(facts), format=ox.RdfFormat.TURTLE, prefixes=PREFIXES) or b""


def ask(graph: Facts | Path, sparql: str) -> pl.DataFrame:
    """The variables of a SELECT; `answer` for an ASK; or else `subject`, `predicate` and `object`."""
    store = ox.Store()
    try:
        if isinstance(graph, Path):
            store.bulk_load(path=graph, format=ox.RdfFormat.TURTLE)
        else:
            store.bulk_extend(ox.Quad(*triple) for triple in triples(graph))
    except (SyntaxError, OSError) as error:
        raise HeadwaterError(f"{graph} cannot be read as Turtle: {error}") from None
    try:
        answer = store.query(sparql, prefixes=PREFIXES)
        if isinstance(answer, ox.QueryBoolean):
            return pl.DataFrame({"answer": [bool(answer)]})
        solved = isinstance(answer, ox.QuerySolutions)
        names = [variable.value for variable in answer.variables] if solved else ["subject", "predicate", "object"]  # type: ignore[union-attr]
        rows = [tuple(row) for row in answer]
    except (SyntaxError, OSError, RuntimeError) as error:
        raise HeadwaterError(f"the query cannot be run: {' '.join(str(error).split())[:300]}") from None
    return pl.DataFrame([_column(name, [row[place] for row in rows]) for place, name in enumerate(names)])


def _column(name: str, terms: list[Any]) -> pl.Series:
    """Of numbers, moments or truth values if all its terms are such; else of text."""
    texts = pl.Series(name, [None if term is None else getattr(term, "value", str(term)) for term in terms], pl.String)
    types = {
        getattr(term, "datatype", _term("xsd:string")).value.removeprefix(_XSD) for term in terms if term is not None
    }
    if types and types <= {"integer", "decimal", "double", "float"}:
        return texts.cast(pl.Int64 if types == {"integer"} else pl.Float64, strict=False)
    if types and types <= {"dateTime", "dateTimeStamp"}:
        return texts.str.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False)
    return texts == "true" if types == {"boolean"} else texts
