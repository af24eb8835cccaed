"""A live run on a cluster is an ordinary one of the centre's steps and sinks, which also keeps the workers going."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from contextvars import copy_context

from headwater.cluster.connection import connected
from headwater.cluster.division import CENTRE
from headwater.cluster.live.carrier import Carrier
from headwater.cluster.live.coordinator import Coordinator
from headwater.cluster.live.preparing import check_flow, count_partitions, prepare
from headwater.cluster.live.scaling import Scaling
from headwater.cluster.live.tally import Tally
from headwater.cluster.live.task import Task
from headwater.connectors.failures import UnavailableError
from headwater.core.errors import HeadwaterError
from headwater.engine.driver import share_a_clock
from headwater.flow.cluster import Cluster
from headwater.flow.flow import Flow
from headwater.live.intake import Intake
from headwater.live.links.described import Described, Description
from headwater.live.run import LiveOptions, LiveRun
from headwater.live.saving import Saver
from headwater.live.startup import links_of
from headwater.live.status import Status
from headwater.live.survey import WaitingError

_TOPICS_SECONDS = 5


class ClusterRun(LiveRun):
    def __init__(self, flow: Flow, options: LiveOptions, cluster: Cluster) -> None:
        check_flow(flow)
        super().__init__(flow, options)
        self._cluster, self._tally = cluster, Tally(1)
        self._failures, self._closing = list[BaseException](), threading.Event()
        self._carrier: Carrier | None = None
        self._carrying: threading.Thread | None = None

    def run(self) -> None:
        super().run()
        if self._failures:
            raise self._failures[0]
        self._report("stopped")

    def _start(self, cleanup: ExitStack) -> tuple[Intake, Saver]:
        ray = cleanup.enter_context(connected(self._cluster))
        task = prepare(self.flow, self._cluster, self.folder, self.options.relearn, self._wait)
        arrived = share_a_clock({name: source.settings for name, source in self.flow.sources.items()})
        self.flow = task.division.central_flow(self.flow, self.flow.sinks.keys() - set(task.sinks), arrived)
        assert self.flow.part
        Described(self.flow.part, self.folder).add("", Description(0, task.division.linked))
        intake, saver = super()._start(cleanup)
        links = links_of(intake.feeds)
        assert links
        partitions, self._tally = task.notes.partitions, Tally(task.notes.partitions)
        low, high = (min(bound, partitions) for bound in self._cluster.bounds(partitions))
        coordinator = Coordinator(ray, task, Scaling(low, high, self._cluster.patience), self._tally)
        carrier = self._carrier = Carrier(task, links, arrived)
        steering = self._in_thread(lambda: self._steer(coordinator))
        carrying = self._carrying = self._in_thread(lambda: self._carry(carrier, steering))
        watching = self._in_thread(lambda: self._repeat(lambda: self._look_after_cluster(task, carrier, high)))
        for thread in (steering, carrying, watching):
            cleanup.callback(thread.join)
        cleanup.enter_context(closing(links))
        cleanup.callback(self._closing.set)
        return intake, saver

    def _is_to_stop(self) -> bool:
        """The workers stop first, so that the centre gets their last results."""
        return bool(self._failures) or not (self._carrying and self._carrying.is_alive())

    def _steer(self, coordinator: Coordinator) -> None:
        with closing(coordinator):
            self._repeat(coordinator.turn, self.options.stop.is_set)

    def _carry(self, carrier: Carrier, steering: threading.Thread) -> None:
        with closing(carrier), suppress(UnavailableError):
            self._repeat(carrier.turn, lambda: not steering.is_alive())
            if not self._closing.is_set():
                carrier.finish()

    def _repeat(self, turn: Callable[[], None], until: Callable[[], bool] = lambda: False) -> None:
        while not (self._closing.is_set() or until()):
            try:
                turn()
            except (UnavailableError, WaitingError):
                self._closing.wait(1)

    def _in_thread(self, work: Callable[[], None]) -> threading.Thread:
        """A failure stops the run."""

        def guarded() -> None:
            try:
                work()
            except BaseException as error:
                self._failures.append(error)
                self.options.stop.set()

        (thread := threading.Thread(target=copy_context().run, args=[guarded], daemon=True)).start()
        return thread

    def _look_after_cluster(self, task: Task, carrier: Carrier, workers: int) -> None:
        if task.notes.erased and self._tally.is_running and not carrier.has_old_parcels:
            task.notes.erased = []
            task.notes.write(self.folder)
        if task.flow.fence and self._tally.memory > task.flow.fence.memory * workers:
            raise HeadwaterError(
                f"its state needs {self._tally.memory / 1e6:,.1f} MB, over its `memory` of "
                f"{task.flow.fence.memory / 1e6:,g} MB for each of {workers} workers"
            )
        if not self._closing.wait(_TOPICS_SECONDS):
            count_partitions(task.flow, task.division, task.notes.partitions)

    def _wait(self, stage: str, problem: bool) -> None:
        self._pause(stage, problem=problem)
        time.sleep(0.1)

    def _figures(self, stage: str, problems: list[str], now: float) -> Status:
        self._tally.add_to(status := super()._figures(stage, problems, now))
        status.behind += [CENTRE] * bool(self._carrier and self._carrier.is_behind)
        if self._status.stage != "running":  # its partitions bring their devices with them
            self._devices_at_start = status.devices
        return status
