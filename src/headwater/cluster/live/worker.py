"""The actor. It runs each of its shards in a thread."""

import gc
import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace

from headwater.cluster.connection import work_in
from headwater.cluster.live.shard import Shard, Turns
from headwater.cluster.live.task import Answer, Report, Task
from headwater.cluster.storage import require
from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.core.errors import HeadwaterError
from headwater.core.kernel import compiling_apart
from headwater.live.memory import give_back

_RETRY_SECONDS = 2


class _Lines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines = deque[tuple[int, str]](maxlen=1000)

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append((record.levelno, record.getMessage()))


class Worker:
    def __init__(self, task: Task) -> None:
        gc.set_threshold(200_000)
        work_in(task.folder)
        self._task, self._turns, self._log, self._used = task, Turns(), _Lines(), time.process_time()
        self._shards: dict[int, tuple[Shard, Future[Report]]] = {}
        self._lasting, self._freeing = ExitStack(), 0
        self._lasting.enter_context(compiling_apart())
        logging.getLogger("headwater").addHandler(self._log)

    def steer(self, wanted: Collection[int], front: int | None) -> Answer:
        """Open and close shards. One that has failed says so, and is opened again only if it is then still wanted."""
        for number in set(wanted) - self._shards.keys():
            self._shards[number] = Shard(self._task, number, self._turns), Future()
            threading.Thread(target=self._run, args=self._shards[number], daemon=True).start()
        reports = {}
        for number, (shard, ended) in list(self._shards.items()):
            shard.front = front
            if number not in wanted:
                shard.stop.set()
                shard.bell.ring()
            reports[number] = self._shards.pop(number)[1].result() if ended.done() else shard.report()
        if any(report.ended for report in reports.values()):
            self._freeing = 2
        elif self._freeing:  # a shard's state hangs in cycles, which its thread holds for a moment longer
            self._freeing -= 1
            gc.collect()
            give_back()
        before, self._used, lines = self._used, time.process_time(), self._log.lines
        return Answer(reports, [lines.popleft() for _ in range(len(lines))], self._used - before)

    def _run(self, shard: Shard, ended: Future[Report]) -> None:
        problems, failure, refused = [], None, False
        try:
            require(self._task.storage)
            shard.run()
        except (UnavailableError, OSError) as error:
            problems, refused = [str(error)], isinstance(error, RefusedError)
            time.sleep(_RETRY_SECONDS)
        except HeadwaterError as error:
            failure = str(error)
        except Exception:
            failure = f"a worker has failed: {traceback.format_exc()}"
        report = shard.report()
        report.status = replace(report.status, stage="stopped", problems=problems, behind=[], lag=0)
        report.ended, report.failure, report.refused = True, failure, refused
        shard.bell.close()
        ended.set_result(report)
