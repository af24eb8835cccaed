import os

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture
def small_batches(monkeypatch):
    """Makes a few thousand rows take the paths of a few hundred million: spills, many blocks, several threads."""

    def shrink(batch_cells=3000):
        monkeypatch.setattr("headwater.engine.replay.BATCH_CELLS", batch_cells)
        monkeypatch.setattr("headwater.engine.replay.BLOCK_CELLS", 7000)
        monkeypatch.setattr("headwater.engine.engine._SMALLEST_PART", 2)
        monkeypatch.setattr("headwater.store.spool.MEMORY", 30_000)
        monkeypatch.setattr("headwater.formats.files.CHUNK_CELLS", 900)

    return shrink
