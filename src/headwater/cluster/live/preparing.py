"""What a live run settles before it has workers: the columns, the division, the partitions and its own topics."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict

import msgspec

from headwater.cluster.division import Division, maker_of
from headwater.cluster.live.task import Notes, Task, broker_of, own_topics
from headwater.cluster.storage import claim, is_claimed
from headwater.connectors.failures import RefusedError, UnavailableError
from headwater.connectors.kafka.client import ANSWER_SECONDS, KafkaSettings
from headwater.connectors.kafka.client import Cluster as Broker
from headwater.core.errors import HeadwaterError, SettingError, quoted
from headwater.core.times import wall_clock
from headwater.flow.cluster import Cluster
from headwater.flow.flow import Flow
from headwater.flow.plan import Plan
from headwater.live.startup import lasting_layouts
from headwater.live.survey import Survey, WaitingError
from headwater.store.folder import StateFolder

MOST_PARTITIONS = 4096
_KEPT_UNTIL_DELETED = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_CONNECTION = set(KafkaSettings.model_fields) - {"options"}

Pause = Callable[[str, bool], None]
"""Wait a moment, with a stage to show and whether that is a problem."""

logger = logging.getLogger("headwater")


def check_flow(flow: Flow) -> None:
    for name, source in flow.sources.items():
        with flow.blame("source", name):
            if source.type != "kafka":
                raise SettingError("type", "on a cluster, a live run reads only Kafka. Send these rows to a topic")
            if source.settings.history:
                raise SettingError("history", "a cluster learns from the topic's past. Replay the history into that")


def prepare(flow: Flow, cluster: Cluster, folder: StateFolder, relearn: bool, pause: Pause) -> Task:
    notes, storage = Notes.read(folder), cluster.folder_for(folder.path) / folder.identity
    if not folder.cluster.exists() and (folder.checkpoints.paths() or folder.about()):
        raise HeadwaterError(f"{folder.path} is of a run without a cluster. Use another folder")
    if notes.partitions and not is_claimed(storage):
        raise HeadwaterError(
            f"this run's checkpoints are not in {storage}. Name the `storage` that it had, or copy them"
        )
    claim(storage)
    plan = _survey(flow, folder, notes, relearn, pause)
    sinks = _direct_sinks(flow, Division.of(plan))
    division = Division.of(plan, [sink.settings.input for name, sink in flow.sinks.items() if name not in sinks])
    shared = {name: name in division.shared for name in flow.sources}
    if turned := [name for name in shared if notes.shared.get(name, shared[name]) != shared[name]]:
        raise HeadwaterError(
            f"the edit changes whether {quoted(turned)} is split by device or read whole, as with `via`. "
            "Give that source a new name, or start with a new state folder"
        )
    while True:
        try:
            partitions = count_partitions(flow, division, notes.partitions)
            _make_topics(broker_of(flow), folder.identity, partitions, anew=not notes.partitions)
            break
        except (UnavailableError, WaitingError) as error:
            if isinstance(error, RefusedError):
                raise
            pause(str(error), True)
    layouts = msgspec.json.decode(msgspec.json.encode({name: asdict(r.layout) for name, r in plan.readers.items()}))
    notes.partitions, notes.flow, notes.layouts, notes.loaded = partitions, flow.document, layouts, plan.context.loaded
    notes.relearns, notes.shared = notes.relearns + relearn, shared
    notes.write(folder)
    return Task(flow, division, sinks, notes, folder.identity, storage, folder.path)


def count_partitions(flow: Flow, division: Division, before: int) -> int:
    """A device must be in the same one of every topic, and stay there."""
    counts: dict[str, int] = {}
    for name, source in flow.sources.items():
        if name not in division.shared:
            broker, made = Broker(source.settings, flow.context()), source.code(source.settings, flow.context())
            with broker.explaining(admin := broker.client("admin.AdminClient", {}, {})):
                topics = admin.list_topics(timeout=ANSWER_SECONDS).topics
            if not (
                own := {topic: len(t.partitions) for topic, t in topics.items() if made.reads(topic) and t.partitions}
            ):
                raise WaitingError(f'waiting for a topic that "{name}" reads')
            counts |= own
    said = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
    if before and set(counts.values() or [1]) != {before}:
        raise HeadwaterError(
            f"the run has {before} partitions, but {said or 'no source has keys now'}. Devices would change their "
            "workers without their state, so start with a new state folder"
        )
    if len(set(counts.values())) > 1:
        raise HeadwaterError(f"on a cluster, all topics of devices need the same number of partitions, but {said}")
    if (count := max(counts.values(), default=1)) > MOST_PARTITIONS:
        raise HeadwaterError(f"a run can have {MOST_PARTITIONS:,} partitions at most, but {said}")
    return count


def _survey(flow: Flow, folder: StateFolder, notes: Notes, relearn: bool, pause: Pause) -> Plan:
    known = lasting_layouts(flow, {"flow": notes.flow, "layouts": notes.layouts})
    survey, said = Survey(flow, folder.path, known, {}, {} if relearn else notes.loaded), ""
    with ExitStack() as cleanup:
        feeds = {}
        for name, source in flow.sources.items():
            with flow.blame("source", name):
                made = source.code(source.settings.model_copy(update={"group": None}), flow.context())
                feeds[name] = cleanup.enter_context(closing(made.feed("hw-survey", None, lambda: None)))
        while True:
            # A declared layout serves only a source that has been looked at, and has no messages.
            if all(name in known or name in survey.findings or not feed.behind() for name, feed in feeds.items()):
                try:
                    plan = survey.plan()
                    break
                except WaitingError as error:
                    if str(error) != said:
                        logger.info(said := str(error))
            problems = [f'source "{name}": {feed.problem}' for name, feed in feeds.items() if feed.problem]
            pause(problems[0] if problems else said or "starting", bool(problems))
            for name, feed in feeds.items():
                with flow.blame("source", name):
                    while name not in survey.findings and (delivery := feed.poll()):
                        feed.note(delivery.receipt)
                        survey.look_at(name, delivery, wall_clock())
    for name, finding in survey.findings.items():
        logger.info(f'source "{name}" has {finding}')
    return plan


def _direct_sinks(flow: Flow, division: Division) -> list[str]:
    """A transaction has one producer, on the broker that has the log."""
    first = next(iter(flow.sources.values())).settings.model_dump(include=_CONNECTION)
    sinks = {
        name: sink.settings
        for name, sink in flow.sinks.items()
        if sink.type == "kafka" and sink.settings.model_dump(include=_CONNECTION) == first
        if maker_of(sink.settings.input) not in (*division.central, "rejected")
    }
    return [name for name, own in sinks.items() if own.options == next(iter(sinks.values())).options]


def _make_topics(broker: Broker, identity: str, partitions: int, anew: bool) -> None:
    library, deadline = broker.library, time.monotonic() + ANSWER_SECONDS
    with broker.explaining(admin := broker.client("admin.AdminClient", {}, {})):
        missing = set(own_topics(identity)) - admin.list_topics(timeout=ANSWER_SECONDS).topics.keys()
        if missing and not anew:
            raise HeadwaterError(
                f"the run's topic {min(missing)} is gone from {broker.address}. Use a new state folder"
            )
        topics = [library.admin.NewTopic(name, partitions, -1, config=_KEPT_UNTIL_DELETED) for name in missing]
        for answer in admin.create_topics(topics, request_timeout=ANSWER_SECONDS).values() if missing else ():
            answer.result()
        while missing - admin.list_topics(timeout=ANSWER_SECONDS).topics.keys() and time.monotonic() < deadline:
            time.sleep(0.05)
