"""`detect` from end to end, and the graph of what it found."""

import polars as pl
import pytest
from sample import DAY, HOUR, START, simulated

import headwater as hw
from headwater.cli import main

ODD = 'm "1" <a>/ö'
SPIKE, CODE = START + 30 * DAY + 3 * HOUR, START + 40 * DAY
EVENTS = """
SELECT ?device ?sensor ?kind ?start WHERE {
  ?event a sosa:Observation; hw:kind ?kind; sosa:madeBySensor ?by;
    sosa:phenomenonTime/time:hasBeginning/time:inXSDDateTimeStamp ?start .
  ?by rdfs:label ?sensor; sosa:isHostedBy [ rdfs:label ?device; hw:site "north" ] .
} ORDER BY ?start
"""


def fleet():
    """One device has a spike in its load and an error code in its heat, and then falls silent."""
    rows = simulated(devices=2, days=50).with_columns(
        pl.col("key").replace("meter-1", ODD), heat=20 + pl.int_range(pl.len()).sin()
    )
    odd, time = pl.col("key") == ODD, pl.col("time")
    return rows.with_columns(
        pl.when(odd & (time == SPIKE)).then(pl.max("load") * 2).otherwise("load").alias("load"),
        pl.when(odd & (time == CODE)).then(-9999).otherwise("heat").alias("heat"),
    ).filter(~odd | (time < START + 47 * DAY))


@pytest.fixture
def detected(tmp_path):
    fleet().write_csv(tmp_path / "rows.csv")
    pl.DataFrame({"key": [ODD, "meter-0"], "site": ["north", "south"]}).write_csv(tmp_path / "devices.csv")
    options = {"devices": "devices.csv", "out": "out", "state": "state"}
    assert not main(
        ["detect", str(tmp_path / "rows.csv"), *(f"--{o}={tmp_path / path}" for o, path in options.items())]
    )
    return tmp_path


def test_each_fault_is_one_row_and_each_reading_has_a_score(detected):
    events = pl.read_parquet(detected / "out/events.parquet").filter(key=ODD).sort("start")
    assert events.select("kind", "start").rows()[:2] == [("spike", SPIKE), ("out of range", CODE)]
    assert events.select("kind", "end").rows()[2:] == [("silent", None)]
    scores = pl.read_parquet(detected / "out/scores.parquet")
    assert scores.height == fleet().height and scores.filter(key=ODD, time=SPIKE)["alarm"].item()
    assert (
        hw.detect(fleet())
        .events.filter(key=ODD)
        .equals(events.select(pl.exclude("time")).select(hw.detect(fleet()).events.columns))
    )


def test_the_flow_that_it_wrote_gives_the_same(detected):
    first = pl.read_parquet(detected / "out/events.parquet")
    assert hw.run(detected / "out/flow.yaml", state=detected / "again")["events"].equals(first)


@pytest.mark.parametrize("source", ["state", "out", "out/graph.ttl"])
def test_the_graph_links_events_to_sensors_devices_and_attributes(detected, source):
    found = hw.sparql(detected / source, EVENTS)
    assert found.rows() == [(ODD, "load", "spike", SPIKE), (ODD, "heat", "out of range", CODE)]
    clusters = "SELECT (MAX(?v) AS ?top) { ?c a hw:Cluster; hw:centre [ hw:property/rdfs:label 'heat'; rdf:value ?v ] }"
    assert 20 < hw.sparql(detected / source, clusters).item() < 21
    assert hw.sparql(detected / source, "ASK { ?e hw:kind 'silent' FILTER NOT EXISTS { ?e hw:end ?end } }").item()


def test_the_commands_query_and_export_it(detected, capsys):
    state = f"--state={detected / 'state'}"
    capsys.readouterr()
    assert not main(["query", state, "--sparql", "SELECT (COUNT(*) AS ?n) { ?d a hw:Device }", "--format=csv"])
    assert capsys.readouterr().out == "n\n2\n"
    assert not main(["graph", state])
    (detected / "copy.ttl").write_text(capsys.readouterr().out, encoding="utf-8")
    assert hw.sparql(detected / "copy.ttl", EVENTS).height == 2
    assert main(["query", state, "--sparql", "DELETE WHERE { ?s ?p ?o }"]) == 2


def test_a_live_runs_events_are_in_its_graph(live, tmp_path):
    (tmp_path / "in").mkdir()
    fleet().write_csv(tmp_path / "in/rows.csv")
    steps = {"odd": {"type": "detect", "input": "rows"}}
    run = live(
        {"devices": {ODD: {"site": "north"}}, "sources": {"rows": {"type": "folder", "path": "in"}}, "steps": steps}
    )
    run.wait(lambda: run.table("odd").height)
    assert (ODD, "load", "spike", SPIKE) in hw.sparql(run.state, EVENTS).rows()


def test_a_counter_is_watched_by_its_rate():
    rows = fleet().filter(key=ODD).select("key", "time", pl.col("load").cum_sum())
    with pytest.warns(UserWarning, match="running total"):
        events = hw.detect(rows.filter(~pl.col("time").is_between(CODE, CODE + 2 * HOUR))).events
    assert events.filter(pl.col("kind") != "silent")["start"].to_list() == [SPIKE]


def test_an_error_code_does_not_take_over_another_sensors_anomaly():
    shifted = pl.col("time") >= CODE - 10 * HOUR
    rows = fleet().filter(key=ODD).with_columns(pl.col("load") + 30 * shifted)
    events = hw.detect(rows).events.filter(pl.col("start").is_between(CODE - 10 * HOUR, CODE))
    assert events.select("sensor", "start").rows() == [("load", CODE - 10 * HOUR), ("heat", CODE)]
