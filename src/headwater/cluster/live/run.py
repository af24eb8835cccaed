"""A live run on a cluster is an ordinary one of the centre's steps and sinks, which also keeps the workers going."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from contextvars import copy_context

from headwater.cluster.connection import connected
from headwater.cluster.live.carrier import Carrier
from headwater.cluster.live.coordinator import Coordinator
from headwater.cluster.live.preparing import check_flow, count_partitions, prepare
from headwater.cluster.live.scaling import Scaling
from headwater.cluster.live.tally import Tally
from headwater.cluster.live.task import Task
from headwater.connectors.failures import UnavailableError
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


def live_run(flow: Flow, options: LiveOptions, cluster: Cluster | None) -> LiveRun:
    return ClusterRun(flow, options, cluster) if cluster else LiveRun(flow, options)


class ClusterRun(LiveRun):
    def __init__(self, flow: Flow, options: LiveOptions, cluster: Cluster) -> None:
        check_flow(flow)
        super().__init__(flow, options)
        self._cluster, self._tally = cluster, Tally(1)
        self._failures, self._closing = list[BaseException](), threading.Event()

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
        carrier = Carrier(task, links, arrived)
        threads = [self._keep_on(own.turn, own.close) for own in (coordinator, carrier)]
        threads.append(self._keep_on(lambda: self._look_after_cluster(task, carrier), lambda: None))
        for thread in threads:
            cleanup.callback(thread.join)
        cleanup.enter_context(closing(links))
        cleanup.callback(self._closing.set)
        return intake, saver

    def _keep_on(self, turn: Callable[[], None], close: Callable[[], None]) -> threading.Thread:
        """In a thread. A failure stops the run."""

        def work() -> None:
            try:
                with ExitStack() as cleanup:
                    cleanup.callback(close)
                    while not self._closing.is_set():
                        try:
                            turn()
                        except (UnavailableError, WaitingError):
                            self._closing.wait(1)
            except BaseException as error:
                self._failures.append(error)
                self.options.stop.set()
                self.bell.ring()

        (thread := threading.Thread(target=copy_context().run, args=[work], daemon=True)).start()
        return thread

    def _look_after_cluster(self, task: Task, carrier: Carrier) -> None:
        if task.notes.erased and self._tally.is_running and not carrier.has_old_parcels:
            task.notes.erased = []
            task.notes.write(self.folder)
        if not self._closing.wait(_TOPICS_SECONDS):
            count_partitions(task.flow, task.division, task.notes.partitions)

    def _wait(self, stage: str, problem: bool) -> None:
        self._pause(stage, problem=problem)
        time.sleep(0.1)

    def _figures(self, stage: str, problems: list[str], now: float) -> Status:
        self._tally.add_to(status := super()._figures(stage, problems, now))
        return status
