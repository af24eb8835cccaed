"""Running a flow on live sources, and checking such a run."""

import errno
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from headwater.cluster.live import live_run
from headwater.core.errors import HeadwaterError, quoted
from headwater.core.kernel import compiling_apart
from headwater.flow.cluster import Cluster
from headwater.flow.flow import Flow, FlowLike
from headwater.live.run import LiveOptions, LiveRun
from headwater.live.status import Status
from headwater.store.folder import StateFolder, state_path

if TYPE_CHECKING:
    from headwater.live.verify import Verdict


def run_live(
    flow: FlowLike,
    state: str | os.PathLike[str] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    relearn: bool = False,
    parameters: Mapping[str, Any] = {},
    metrics: int | str | None = None,
    cluster: str | Cluster | None = None,
    stop: threading.Event | None = None,
    show: Callable[[Status], None] = lambda status: None,
) -> Status:
    """Run a flow until its sources end, `stop` is set, or the process gets Ctrl-C or SIGTERM. Then save, and return.

    Args:
        flow: A flow file's path, or its content as a dict.
        state: The folder for the input log, the checkpoints and the store. By default `NAME.state` beside the file.
        inputs: For sources that are not live, a frame or paths to read in place of their own.
        relearn: Learn again from the stored history, late rows and corrections included.
        parameters: Values for the flow's parameters.
        metrics: A port on loopback, or HOST:PORT, at which to serve /metrics and /health.
        cluster: A Ray cluster to run on: its address, "local", or a `Cluster`.
        stop: Another thread can set it.
        show: It is called with the status a few times a second.
    """
    flow, inputs = Flow.of(flow, parameters), inputs or {}
    if not flow.live_sources:
        raise HeadwaterError("the flow has no live source. Run it with hw.run")
    if given := flow.live_sources.keys() & inputs.keys():
        others = quoted(flow.live_sources.keys() - given)
        raise HeadwaterError(f"for a trial on files, give {others} an input too. For a source's past, use `history`")
    with ExitStack() as cleanup:
        folder = state_path(state) if state is not None else _default_folder(flow, cleanup)
        run = live_run(flow, LiveOptions(folder, inputs, relearn, stop or threading.Event(), show), Cluster.of(cluster))
        if metrics is not None:
            from headwater.live.metrics import serving

            cleanup.enter_context(serving(str(metrics), run.status))
        with _stopped_by_signals(run), _full_disk_explained(folder), compiling_apart():
            run.run()
        return run.status()


def verify(state: str | os.PathLike[str]) -> "Verdict":
    """Replay a live run's input log, and compare the results with what its sinks got. The run may be under way."""
    from headwater.live.verify import verify

    return verify(StateFolder(Path(state)))


def _default_folder(flow: Flow, cleanup: ExitStack) -> Path:
    """A filter between pipes needs no lasting state."""
    sources, sinks = ({part.type for part in parts.values()} for parts in (flow.live_sources, flow.sinks))
    if sources == {"stdin"} and sinks and "store" not in sinks:
        return Path(cleanup.enter_context(TemporaryDirectory(prefix="headwater-")))
    if flow.file is None:
        raise HeadwaterError("a live run needs a folder for its `state`")
    return flow.file.with_suffix(".state")


@contextmanager
def _stopped_by_signals(run: LiveRun) -> Iterator[None]:
    """A second signal has its usual effect. The log then makes up for the missing checkpoint."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(*_: Any) -> None:
        restore()
        run.options.stop.set()
        run.bell.ring()

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        restore()


@contextmanager
def _full_disk_explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, HeadwaterError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not any(os.strerror(code) in str(cause) for code in codes):
            raise
        raise OSError(
            f"the disk is full, so the run has stopped. Nothing that it has acknowledged is lost. Make room, and start "
            f"it again with the state in {folder}"
        ) from error
