"""Runs tasks on Ray, so many at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from headwater.cluster.connection import cause_of, on_one_core, work_in
from headwater.cluster.storage import require
from headwater.core.errors import HeadwaterError

T = TypeVar("T")

# Each batch would hand its memory back to the system and fault it in again, which takes a tenth of the time.
_KEEPING_MEMORY = {
    "_RJEM_MALLOC_CONF": "dirty_decay_ms:10000",
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
}


@dataclass
class Pool:
    ray: Any
    workers: int
    storage: Path
    progress: Callable[[str, float | None], None]

    def each(self, stage: str, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> Iterator[T]:
        """The results in order."""
        ray, results, running, given = self.ray, dict[int, T](), dict[Any, int](), 0
        remote, waiting = ray.remote(**on_one_core(**_KEEPING_MEMORY))(_on_worker), deque(enumerate(calls))
        while waiting or running:
            while waiting and len(running) < self.workers:
                number, arguments = waiting.popleft()
                running[remote.remote(str(Path.cwd()), self.storage, function, *arguments)] = number
            self.progress(stage, (given + len(results)) / len(calls))
            for done in ray.wait(list(running), timeout=1)[0]:
                try:
                    result = results[running.pop(done)] = ray.get(done)
                except ray.exceptions.RayError as error:
                    raise HeadwaterError(f"a worker has failed: {cause_of(error)}") from error
                if isinstance(result, Exception):
                    raise result
            while given in results:
                yield results.pop(given)
                given += 1


def _on_worker(folder: str, storage: Path, function: Callable[..., T], *arguments: Any) -> T | Exception:
    """What the user can mend comes back as it is, without Ray's traceback."""
    work_in(folder)
    try:
        require(storage)
        return function(*arguments)
    except (HeadwaterError, OSError) as error:
        return HeadwaterError(str(error))
