"""Parcels between engines: what they keep exactly, how sites are joined, and what they leave out."""

import numpy as np
import polars as pl
import pytest
from chain import Piece, pass_on, pieces
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from sample import DAY, HOUR, START

from headwater.core.times import to_moment
from headwater.engine.links.parcels import decode_entry, without_device
from headwater.flow.flow import Flow
from headwater.fog.cutting import cut
from headwater.formats.packing import pack_floats, pack_ints, unpack_floats, unpack_ints

SECOND = HOUR / 3600


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.lists(st.floats() | st.integers(-(10**6), 10**6).map(lambda n: n / 100)),
    st.lists(st.integers(-(2**63), 2**63 - 1)),
)
def test_packing_loses_no_bit(floats, ints):
    values = np.array([np.nan if value != value else value for value in floats], float)
    assert unpack_floats(pack_floats(values), len(values)).tobytes() == values.tobytes()
    assert unpack_ints(pack_ints(np.array(ints, np.int64)), len(ints)).tolist() == ints


def flow(source=(), top=(), **steps):
    return Flow.of({"sources": {"rows": {"type": "input", **dict(source)}}, "steps": steps, **dict(top)})


def rows(hour, keys=("a",), **columns):
    table = pl.DataFrame({"key": keys, "time": START + hour * HOUR, "load": float(hour)} | columns)
    return {"rows": table}


class Fleet:
    """Two sites with one meter each, and their sum in the cloud."""

    def __init__(self, names=("north", "south")):
        summed = flow(sum={"type": "combine", "input": "rows", "wait": "1h", "place": "cloud"})
        self.sites = {site: pieces(summed, rows(0), fleet=list(names))[0] for site in names}
        self.cloud, self.now = pieces(summed, rows(0), fleet=list(names))[1], START + 3 * HOUR
        for hour in range(4):
            self.report(hour, *names)

    def report(self, hour, *sites, behind=False):
        for site in sites:
            self.sites[site].push(rows(hour), START + hour * HOUR)
            self.cloud.take(self.sites[site].entry(), site, self.now, behind)

    def idle(self, length, *sites):
        for _ in range(int(length / (5 * SECOND))):
            self.now += 5 * SECOND
            for site in sites:
                if site == "south":
                    self.sites[site].tick(self.now)
                site = site.replace("stuck", "south")  # it is heard, but its clocks stand still
                self.cloud.take(self.sites[site].entry(), site, self.now)
            self.cloud.tick(self.now)

    def sums(self):
        return self.cloud["sum"].select("load", "missing").rows()


def test_sites_that_catch_up_one_after_the_other_are_joined_whole():
    fleet = Fleet()
    fleet.now += DAY  # the server was down
    for site in ("north", "south"):
        for hour in range(4, 28):
            fleet.report(hour, site)
    assert fleet.sums() == [(2.0 * hour, 0) for hour in range(28)]
    assert fleet.cloud["rows"]["key"].unique().sort().to_list() == ["north/a", "south/a"]


@pytest.mark.parametrize("heard", [["north"], ["north", "stuck"]], ids=["offline", "without its broker"])
def test_a_join_waits_for_a_site_up_to_its_wait_and_marks_it_as_missing(heard):
    fleet = Fleet()
    fleet.now += 3 * HOUR
    for hour in (4, 5, 6):
        fleet.report(hour, "north")
    fleet.idle(0.9 * HOUR, *heard)
    assert len(fleet.sums()) == 4
    fleet.idle(0.2 * HOUR, *heard)
    assert fleet.sums()[4:] == [(None, 1), (None, 1)]
    for hour in (4, 5, 6):
        fleet.report(hour, "south", behind=hour < 6)
    assert fleet.sums()[6:] == [(12.0, 0)]


def test_a_site_whose_clock_is_fast_makes_no_other_late():
    fleet = Fleet()
    for hour in (4, 5, 6):
        fleet.report(hour, "north")
    for hour in (4, 5, 6):
        fleet.idle(HOUR, "north", "south")
        fleet.report(hour + 3, "north")
        fleet.report(hour, "south")
    assert fleet.sums() == [(2.0 * hour, 0) for hour in range(7)]


def test_rows_go_down_to_their_own_site_and_to_no_other():
    sources = {"rows": {"type": "input"}, "orders": {"type": "input", "place": "cloud"}}
    placed = Flow.of({"sources": sources, "steps": {"valves": {"type": "select", "input": "orders", "place": "edge"}}})
    part = Flow.of(cut(placed).document(placed.document, "cloud", 1, ["north", "south"]))
    cloud = Piece(part, {"orders": rows(0)["rows"]})
    cloud.push({"orders": rows(0, ["north/valve", "gone/valve", "tariff"])["rows"]}, START)
    cloud.engine.exits[0].seal_all()
    sent = {lane.site: sorted(lane.parcels[0].rows["orders"].keys) for lane in cloud.engine.exits[0].lanes}
    assert sent == {"north": ["tariff", "valve"], "south": ["tariff"]}


def test_what_a_receiver_cannot_use_is_rejected_with_its_values():
    copied = flow(copy={"type": "select", "input": "rows", "place": "cloud"})
    other = flow(twin={"type": "select", "input": "rows"}, copy={"type": "select", "input": "twin", "place": "cloud"})
    _, cloud = pieces(copied, rows(0))
    for placed, table in ((copied, rows(1, load=["broken"])), (other, rows(2))):
        edge, _ = pieces(placed, table)
        edge.push(table, START + DAY)
        cloud.take(edge.entry())
    assert pl.concat(cloud.engine.entrance.rejected).select("key", "reason", "detail").rows() == [
        ("a", "other type than at most sites", "load=broken"),
        ("a", '"twin" is no longer taken here', "load=2.0"),
    ]


def test_a_sender_that_starts_over_repeats_no_row():
    copied = flow(copy={"type": "select", "input": "rows", "place": "cloud"})
    (first, cloud), (second, _) = pieces(copied, rows(0)), pieces(copied, rows(0))
    for sender, hours in ((first, range(5)), (second, range(3, 8))):
        cloud.engine.entrance.start_over("", ["rows"])
        for hour in hours:
            sender.push(rows(hour), START + hour * HOUR)
        cloud.take(sender.entry())
    assert cloud["copy"]["load"].to_list() == list(range(8))


@pytest.mark.parametrize("shared", [True, False])
def test_a_device_that_is_forgotten_is_forgotten_beyond_the_link_too(shared):
    steps = {"daily": {"type": "resample", "input": "rows", "every": "30d", "place": "cloud"}}
    steps |= {"count": {"type": "window", "input": "rows", "over": "30d", "stats": "count", "place": "cloud"}}
    placed = flow({"arrived": "at"} if shared else {}, {"forget_after": "2d"}, **steps)
    whole, chain = Piece(placed, rows(0, at=START), shared), pieces(placed, rows(0, at=START), shared)
    for hour in range(0, 240, 6):
        for piece in (whole, chain[0]):
            at = START + hour * HOUR
            piece.push(rows(hour, ["a", "b"] if not 20 < hour < 200 else ["a"], **{"at": at} if shared else {}), at)
            piece.tick(at + SECOND)
        pass_on(chain)
    assert whole["count"].filter(key="b")["load_count_30d"].max() < 8
    for name in steps:
        assert_frame_equal(chain[1][name], whole[name])


def test_a_jump_of_the_gateways_clock_is_no_silence_in_the_cloud():
    placed = flow(quiet={"type": "threshold", "input": "rows", "silence": "3h", "place": "cloud"})
    edge, cloud = chain = pieces(placed, rows(0))
    for hour in range(3):
        edge.push(rows(hour), START + hour * HOUR)
        edge.tick(START + hour * HOUR + SECOND)
    edge.engine.jump(to_moment(START + DAY) - to_moment(START))
    for later, events in ((1, 0), (4, 1)):
        edge.tick(START + DAY + (2 + later) * HOUR)
        pass_on(chain)
        assert cloud["quiet"].height == events


def test_a_released_step_takes_no_name_stamp_or_hidden_reading_along():
    steps = {
        "sum": {"type": "combine", "input": "rows"},
        "ahead": {"type": "forecast", "input": "sum", "target": "load", "released": True},
    }
    placed = flow({"private": True}, timed={"type": "latency", "input": "ahead", "place": "cloud"}, **steps)
    edge, _ = pieces(placed, rows(0))
    for hour in range(60):
        edge.push(rows(hour, ["bedroom", "bath"]), START + hour * HOUR)
    entry = edge.entry()
    assert b"bedroom" not in entry
    assert list(decode_entry(entry).parcels[0].rows["ahead"].columns) == ["forecast", "mean", "lower", "upper"]


def test_a_device_can_be_erased_from_a_link():
    placed, sample = flow(copy={"type": "select", "input": "rows", "place": "cloud"}), rows(0, ["a"], said=["x"])
    edge, cloud = pieces(placed, sample)
    edge.push(rows(1, ["anna", "bert"], said=["her word", "his word"]), START + HOUR)
    cloud.take(entry := without_device("anna", edge.entry()))
    assert b"anna" not in entry and b"her word" not in entry
    assert cloud["copy"].select("key", "said").rows() == [("bert", "his word")]
