from headwater.cluster.confluence import Confluence
from headwater.engine.links.parcels import Jump, Parcel


def test_one_workers_clock_jumps_between_the_parcels_before_and_after_it():
    confluence, jump = Confluence(2, {}, True, False), Jump(5, {"meters": []}, ["a"])
    for lane, parcel in [
        (0, Parcel(rejected=[[1]])),
        (0, Parcel(jump=jump)),
        (0, Parcel(rejected=[[2]])),
        (1, Parcel()),
    ]:
        confluence.add(lane, parcel, 1)
    assert [own.jump or own.rejected for own in confluence.release() if own.jump or own.rejected] == [
        [[1]],
        jump,
        [[2]],
    ]
