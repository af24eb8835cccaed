"""A link's receiver, and an agent's memory of its orders, without processes."""

import msgspec
import pytest

import headwater as hw
from headwater.core.fence import Fence
from headwater.core.schema import Column, Schema
from headwater.engine.links.parcels import ClockUpdate, Entry, Jump, Parcel, Rows, encode_entry
from headwater.flow.part import Part
from headwater.fog.agent.folders import PartFolder
from headwater.fog.agent.updates import Updates
from headwater.fog.orders import Address, Duty, Machine, Orders
from headwater.fog.privacy import Marks
from headwater.formats.packing import Packed
from headwater.live.links.described import Described, Description
from headwater.live.links.receiving import LinkFeed, Offer
from headwater.live.status import Status
from headwater.store.folder import StateFolder
from headwater.supervisor.job import Job
from headwater.supervisor.supervisor import Standing

EMPTY = encode_entry(Entry(0, []))


def described(type_="number"):
    return Description(0, {"rows": Schema({"load": Column(type=type_)})})


def answer(feed, **offer):
    receipt = feed.offer(Offer("edge", "", **offer))
    if delivery := feed.poll():
        feed.note(delivery.receipt)
    feed.acknowledge()
    return receipt.result(0).next, [
        (len(own.offer.entries), own.repeats) for own in delivery.receipt
    ] if delivery else []


def test_each_entry_is_taken_once_and_only_from_a_sender_that_has_introduced_itself(tmp_path):
    def restarted(position=None):
        return LinkFeed(Part("cloud", ["rows"]), StateFolder(tmp_path), position, lambda: None)

    feed, hello = restarted(), msgspec.json.encode(described())
    assert answer(feed, identity="one", entries=[EMPTY]) == (-1, [])
    assert answer(feed, identity="one", entries=[EMPTY] * 2, description=hello) == (2, [(2, [])])
    assert answer(feed, identity="one", first=1, entries=[EMPTY] * 2) == (3, [(1, [])])
    assert answer(feed, identity="one", first=5, entries=[EMPTY]) == (3, [])
    feed = restarted(feed.position())
    assert answer(feed, identity="two", first=1, entries=[EMPTY]) == (-1, [])
    assert answer(feed, identity="two", first=1, entries=[EMPTY], description=hello) == (2, [(1, ["rows"])])


@pytest.mark.parametrize(
    "parcel",
    [
        Parcel(jump=Jump(2**64 - 1, {})),
        Parcel({"rows": ClockUpdate(2**63 - 1, 0)}),
        Parcel(rows={"rows": Rows(["a"], Packed(10**8), Packed(0), Packed(0), {})}),
        Parcel(rows={"rows": Rows(["a"], Packed(2), Packed(0, 1, b"odd"), Packed(0), {})}),
        Parcel(rejected=[["too", "short"]]),
    ],
)
def test_a_parcel_that_would_stop_the_run_never_gets_into_its_log(parcel, tmp_path):
    feed = LinkFeed(Part("cloud"), StateFolder(tmp_path), None, lambda: None)
    with pytest.raises(hw.HeadwaterError, match="cannot be read"):
        feed.offer(Offer("edge", "", "one", 0, [encode_entry(Entry(0, [parcel]))]))


def test_a_machine_without_speed_is_refused():
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(msgspec.to_builtins(Machine(1, 1, 0, (), "", "", "")), Machine)


@pytest.mark.parametrize(
    ("types", "united"),
    [(["boolean", "number"], "number"), (["text", "number"], "number"), (["text", "text", "integer"], "text")],
)
def test_no_one_site_decides_a_columns_type(types, united, tmp_path):
    known = Described(Part("cloud", ["rows"], fleet=list("abc")), StateFolder(tmp_path))
    for site, type_ in [*zip("abc", types, strict=False), ("gone", "text"), ("gone too", "text")]:
        known.add(site, described(type_))
    assert known.schemas()["rows"].columns["load"].type == united


def ordered(version, marks):
    duties = [
        Duty(Address(1, "home", part), "p", Job(0, "", {}, Fence("", 0)), version, private=part == "edge", marks=marks)
        for part in ("auto", "edge")
    ]
    return Orders("pi", "home", duties, {1: {"edge": "pi", "auto": "pi"}}, {1: "p"}, patience=-1)


def proven(file, marks):
    (updates := Updates(file)).take(ordered(1, marks))
    updates.judge(lambda duty: Standing(duty.job, status=Status(read={"rows": 1}), worker=True))
    return updates


@pytest.mark.parametrize(
    ("marks", "version"),
    [
        (Marks([("rooms", "who")], ["hourly"]), 1),
        (Marks([], []), 1),
        (Marks([("rooms", "who"), ("rooms", "pulse")], ["hourly"]), 2),
        (Marks([("rooms", "")], ["hourly"]), 2),
        (Marks([("rooms", "who")], []), 2),
    ],
)
def test_a_rollback_lets_nothing_private_out_and_says_nothing_private(marks, version, tmp_path):
    updates = proven(tmp_path / "orders", Marks([("rooms", "who")], ["hourly"]))
    updates.take(ordered(2, marks))
    updates.judge(lambda duty: Standing(duty.job, error='"secret" is no time'))
    assert {duty.version for duty in updates.duties()} == {version} and "secret" not in str(updates.failure_of(1))


def test_an_update_that_takes_the_agent_down_twice_is_rolled_back(tmp_path):
    proven(file := tmp_path / "orders", Marks()).take(ordered(2, Marks()))
    assert [Updates(file).duties()[0].version for _ in range(3)] == [2, 1, 1]


def test_a_peers_copy_never_overwrites_a_folder_that_has_run_here(tmp_path):
    folder = PartFolder(tmp_path, "p", Address(1, "home", "edge"))
    folder.path.mkdir(parents=True)
    (folder.path / "rows").write_text("unsent")
    assert folder.age_of_copy() is None and folder.copy("holdings") == {}
    with pytest.raises(hw.HeadwaterError):
        folder.copy("put", "../elsewhere", b"")
    folder.copy("put", "rows", b"theirs")
    folder.copy("commit", {"rows": 0}, ["rows"])
    assert sorted(file.read_text() for file in folder.path.parent.glob("*/rows")) == ["theirs", "unsent"]
    assert folder.age_of_copy() <= 1
