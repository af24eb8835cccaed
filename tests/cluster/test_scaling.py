from hypothesis import given
from hypothesis import strategies as st

from headwater.cluster.live.scaling import Scaling, balance


def sizes(lags, busy, bounds=(1, 8), size=None):
    """After each minute, in which each worker reads 1,000 messages a second."""
    scaling, read, used, found = Scaling(*bounds, patience=60), 0, 0.0, []
    scaling.size = size or scaling.size
    for second, lag in enumerate(lags):
        read, used = read + 1000 * scaling.size, used + busy
        scaling.observe(second, lag, read, used)
        found.append(scaling.size)
    return found[61::61]


def test_a_lasting_backlog_doubles_the_workers_up_to_their_bound():
    assert sizes([10**6] * 250, busy=1, bounds=(1, 6)) == [2, 4, 6, 6]


def test_a_backlog_that_is_soon_gone_or_tiny_adds_none():
    assert sizes([100_000 - 1000 * second for second in range(100)], busy=1) == [1]
    assert sizes([500] * 200, busy=1) == [1, 1, 1]


def test_a_worker_goes_after_a_long_calm_and_not_between_bursts():
    assert sizes([0] * 2500, busy=0.1, size=3)[18:41:10] == [3, 2, 2]
    assert set(sizes([0] * 2500, busy=1.5, size=3)) == {3}
    assert min(sizes([10**6 * (second % 900 < 130) for second in range(3600)], busy=0.1, bounds=(1, 3), size=3)) == 3


@given(st.integers(1, 40), st.lists(st.integers(1, 9), min_size=2, max_size=2))
def test_shards_are_evened_out_and_only_the_surplus_moves(shards, counts):
    wanted = []
    for count in counts:
        wanted = (wanted + [set() for _ in range(count)])[:count]
        before = [set(own) for own in wanted]
        for _ in range(2):
            balance(wanted, set(range(shards)).difference(*wanted), shards)
        assert sorted(shard for own in wanted for shard in own) == list(range(shards))
        assert max(map(len, wanted)) - min(map(len, wanted)) <= 1
        assert all(own >= old or own <= old for own, old in zip(wanted, before, strict=True))
