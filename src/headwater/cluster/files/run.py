"""Hands out the tasks, runs the centre, and gathers the results."""

import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np

from headwater.cluster.confluence import Confluence
from headwater.cluster.connection import connected
from headwater.cluster.division import Division, maker_of
from headwater.cluster.files import tasks
from headwater.cluster.files.pool import Pool
from headwater.cluster.files.tasks import Played, Share, Split, Work
from headwater.cluster.storage import claim
from headwater.connectors.file_sink import FileSink
from headwater.core.bucket import path_of
from headwater.core.errors import HeadwaterError
from headwater.engine.backtest import Backtest, Options
from headwater.engine.engine import Engine
from headwater.engine.intake import given_paths
from headwater.engine.ledger import Ledger
from headwater.engine.links.parcels import decode_entry
from headwater.engine.replay import Ends
from headwater.engine.results import Results
from headwater.flow.cluster import LOCAL, Cluster
from headwater.flow.flow import Flow
from headwater.formats.writing import write_table
from headwater.store.spool import Spool
from headwater.store.staging import remove_folder

MOST_DEVICES = 10_000
"""Of a shard, whose state a worker holds in memory."""
_BUCKET_BYTES, _MOST_BUCKETS = 64 * 2**20, 256


@contextmanager
def backtest_on(cluster: Cluster, flow: Flow, options: Options) -> Iterator[Results]:
    """The workers stay for the block, in which they may score the results."""
    if options.state or options.threads:
        raise HeadwaterError("on a cluster, a run on files takes neither `state` nor `threads`. Leave that out")
    if len(set(cluster.bounds(1))) > 1:
        raise HeadwaterError("only a live run follows the lag. Give `workers` as one number")
    storage = _storage(cluster, flow) / f".headwater-{uuid.uuid4().hex[:12]}"
    backtest = Backtest(flow, options, None, storage)
    options.progress("Starting the workers", None)
    with connected(cluster) as ray:
        claim(storage)
        weakref.finalize(backtest.ledger, remove_folder, storage)
        workers = cluster.bounds(max(int(ray.cluster_resources().get("CPU", 1)), 1))[1]
        alone = backtest.results.mapping
        yield _Run(backtest, Pool(ray, workers, storage, options.progress)).run()
        backtest.results.mapping = alone


def _storage(cluster: Cluster, flow: Flow) -> Path:
    if cluster.storage:
        return path_of(cluster.storage)
    if cluster.address == LOCAL:
        return Path(gettempdir())
    for sink in (sink for sink in flow.sinks.values() if sink.type == "file"):
        return flow.context().path(sink.settings.path, or_bucket=True).parent
    raise HeadwaterError("the workers need a folder or an s3:// address that all of them reach. Name it as `storage`")


def _mapped(pool: Pool, function: Callable[[Any], Any], spool: Spool) -> Iterator[Any]:
    return pool.each("Scoring", tasks.apply, [(function, spool.folder / part) for part in spool.parts])


class _Run:
    def __init__(self, backtest: Backtest, pool: Pool) -> None:
        self.backtest, self.plan, self.ledger, self.results = backtest, backtest.plan, backtest.ledger, backtest.results
        self._pool, workers, storage = pool, pool.workers, pool.storage
        self.results.mapping = partial(_mapped, pool)
        plan, division = self.plan, Division.of(self.plan)
        self._paths = {name: self._files_of(name) for name in plan.readers}
        size = sum(path.stat().st_size for name in plan.readers.keys() - division.shared for path in self._paths[name])
        buckets = workers * max(1, min(size // _BUCKET_BYTES, _MOST_BUCKETS) // workers)
        layouts = {name: reader.layout for name, reader in plan.readers.items()}
        buckets = buckets if plan.readers.keys() - division.shared else 1
        self.work = Work(plan.flow, layouts, plan.context.loaded, division, self.results.streams, storage, buckets)
        self._shared_work = pool.ray.put(self.work)

    def run(self) -> Results:
        splits = self._split()
        last = {
            name: max(lasts) for name, own in splits.items() if (lasts := [s.last for s in own if s.last is not None])
        }
        if not last:
            raise self.backtest.nothing_read()
        ends = Ends.of(self.plan, last)
        calls = [(self._shared_work, shard, ends) for shard in self._shards(splits)]
        played = list(self._pool.each("Running", tasks.play, calls))
        for own in played:
            for stream, parts in own.results.items():
                self.ledger.results[stream].parts += parts
            for name, keys in own.devices.items():
                self.results.devices.setdefault(name, set()).update(keys)
        self.backtest.check_inferred_keys()
        remarks = [remark for own in played for remark in own.remarks]
        self.results.notes += list(dict.fromkeys(remarks))[: max(len(own.remarks) for own in played)]
        if self.work.division.central:
            self._run_centre(played)
        self._write_parts()
        return self.results

    def _files_of(self, source: str) -> list[Path]:
        """None, if its rows are frames or come from elsewhere. Then this process splits them."""
        inputs = self.backtest.options.inputs
        from_files = given_paths(inputs[source]) if source in inputs else self.plan.flow.sources[source].type == "file"
        return list(dict.fromkeys(piece.path for piece in self.backtest.pieces[source] if from_files and piece.path))

    def _split(self) -> dict[str, list[Split]]:
        """A task takes files that follow each other, since where they overlap the later one stands."""
        groups = [
            (self._shared_work, name, paths[start : start + size])
            for name, paths in self._paths.items()
            for size in [max(1, len(paths) // (2 * self._pool.workers))]
            for start in range(0, len(paths), size)
        ]
        found = list(zip(groups, self._pool.each("Reading", tasks.split_files, groups), strict=True))
        splits = {}
        for name, history in self.ledger.histories.items():
            own = [split for (_, source, _), split in found if source == name]
            splits[name] = own or [tasks.split(self.work, name, self.backtest.pieces[name])]
            history.count = sum(split.count for split in splits[name])
            history.unusable.parts += [part for split in splits[name] for part in split.unusable]
        return splits

    def _shards(self, splits: dict[str, list[Split]]) -> list[Share]:
        devices = len(np.unique(np.concatenate([split.hashes for own in splits.values() for split in own])))
        count = self.work.buckets * -(-devices // (MOST_DEVICES * self.work.buckets))
        count = count if splits.keys() - self.work.division.shared else 1

        def parts(own: list[Split], number: int) -> list[str]:
            return [part for split in own for part in split.parts[number % len(split.parts)]]

        return [Share(n, count, {name: parts(own, n) for name, own in splits.items()}) for n in range(count)]

    def _run_centre(self, played: list[Played]) -> None:
        work, division = self.work, self.work.division
        plan = work.plan(division.central_flow(work.flow), **division.linked)
        own = [plan.with_actuals(name) for name, stream in work.streams.items() if maker_of(stream) in division.central]
        ledger = Ledger(plan, own, {}, work.storage, None)
        engine, confluence = Engine(plan, "files", ledger.record), Confluence(len(played), plan.linked, True, True)
        for phase in range(3):
            files = [deque(own.parcels[phase]) for own in played]
            total = sum(map(len, files))
            while any(files):
                self._pool.progress("Running the steps that cross keys", 1 - sum(map(len, files)) / total)
                waiting = [number for number, own in enumerate(files) if own]
                for number in [number for number in waiting if confluence.has_room(number)] or waiting:
                    parcels = decode_entry(content := (work.storage / files[number].popleft()).read_bytes()).parcels
                    for parcel in parcels:
                        confluence.add(number, parcel, len(content) // len(parcels))
                ending = phase == 2
                joined = list(confluence.release(everything=not any(files)))
                for parcel in joined:
                    parcel.ending = ending and parcel is joined[-1]
                    engine.cross(parcel)
                engine.prune_texts()
        for stream, spool in ledger.results.items():
            self.ledger.results[stream].parts += spool.spill()
        self.results.notes += engine.remarks() + engine.conclude()

    def _write_parts(self) -> None:
        for name, sink in self.plan.sinks.items():
            stream = self.plan.flow.sinks[name].settings.input
            if isinstance(sink, FileSink) and not sink.value and stream != "rejected":
                rows, storage = self.results.scan(stream), self.work.storage
                parts, columns = self.ledger.results[self.results.streams[stream]].parts, rows.collect_schema().names()
                calls = [(storage / part, columns, sink.format) for part in parts]
                written = list(self._pool.each("Writing", tasks.write_part, calls))
                if not written:
                    written.append(storage / f"{uuid.uuid4().hex}.{sink.format}")
                    write_table(rows, written[0], sink.format)
                self.results.parts[name] = written
