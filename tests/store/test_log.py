from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headwater as hw
from headwater.store.log import Cursor, Log, read_log


def filled(folder, entries):
    with closing(Log(folder)) as log:
        for entry in entries:
            log.append(entry)


@given(st.lists(st.binary(max_size=30), min_size=1, max_size=6), st.integers(1, 200), st.booleans())
def test_a_torn_end_costs_only_the_entries_that_it_touches(tmp_path_factory, entries, lost, zeros):
    folder = tmp_path_factory.mktemp("log")
    filled(folder, entries)
    (file,) = folder.iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:-lost] + bytes(lost * zeros))
    filled(folder, [b"next"])
    *kept, last = [entry for _, entry in read_log(folder, 0)]
    assert (kept, last) == (entries[: len(kept)], b"next")
    assert len(kept) == len(entries) or sum(8 + len(entry) for entry in entries[: len(kept) + 1]) > len(whole) - lost


def test_segments_are_followed_pruned_and_rewound(tmp_path, monkeypatch):
    monkeypatch.setattr("headwater.store.log.SEGMENT_BYTES", 40)
    with closing(Log(tmp_path)) as log, closing(Cursor(log, 0)) as cursor:
        for number in range(20):
            assert log.append(b"%04d" % number) == number
            assert (cursor.take(log.end), cursor.take(log.end)) == (b"%04d" % number, None)
        log.prune(9)
        assert [number for number, _ in read_log(tmp_path, 0)] == list(range(8, 20))
        log.rewind(10)
        log.append(b"anew")
        assert list(read_log(tmp_path, 9)) == [(9, b"0009"), (10, b"anew")]


def test_damage_before_the_last_segment_is_no_torn_end(tmp_path, monkeypatch):
    monkeypatch.setattr("headwater.store.log.SEGMENT_BYTES", 40)
    filled(tmp_path, [b"1234"] * 10)
    first = min(tmp_path.iterdir())
    first.write_bytes(first.read_bytes().replace(b"1234", b"1235", 1))
    with pytest.raises(hw.HeadwaterError, match="damaged"):
        list(read_log(tmp_path, 0))
