"""From a state folder and a flow, which may have been edited, to a processor that is as far as the checkpoint."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Protocol

import msgspec

from headwater.connectors.failures import UnavailableError
from headwater.connectors.live import Delivery, Feed
from headwater.core.errors import HeadwaterError, quoted
from headwater.core.fence import Fence
from headwater.core.schema import Schema
from headwater.flow.flow import Flow
from headwater.flow.part import LINKS
from headwater.flow.plan import Plan
from headwater.formats.layout import TableLayout
from headwater.live.history import Past, learn, stored_columns
from headwater.live.intake import Bell, Intake, note_receipt, open_feeds, positions
from headwater.live.links.past import learn_linked
from headwater.live.links.receiving import LinkFeed
from headwater.live.links.sending import Announce, Departures, describe
from headwater.live.outputs import Outputs
from headwater.live.processor import Processor, Recall
from headwater.live.records import Arrival, End, Record, Replies, Tick, read_records
from headwater.live.saving import Saver
from headwater.live.survey import Survey, WaitingError
from headwater.live.targets import open_readings, open_targets
from headwater.store.checkpoint import Checkpoint
from headwater.store.folder import StateFolder
from headwater.store.log import Log
from headwater.store.news import News

_SHAPE = {"key", "time", "issued", "layout", "value", "interval", "stamp"}
"""A source's settings that decide its layout."""

logger = logging.getLogger("headwater")


class Pause(Protocol):
    def __call__(self, stage: str, wait: float = 0, urgent_only: bool = True, problem: bool = False) -> list[Record]:
        """During long work: keep the sources' messages coming into the log, and stop if asked to."""


def saved_flow(about: Mapping[str, Any], fence: Fence | None = None) -> Flow:
    return Flow(about["flow"], Path(about["folder"]), fence=fence).storing_by_default()


def saved_plan(flow: Flow, about: Mapping[str, Any], folder: StateFolder) -> Plan:
    context = flow.context(folder.path)
    context.loaded |= about.get("loaded", {})
    layouts = {name: TableLayout(**about["layouts"][name]) for name in flow.sources}
    return Plan(flow, layouts, context, msgspec.convert(about.get("linked", {}), dict[str, Schema]))


def lasting_layouts(flow: Flow, about: Mapping[str, Any]) -> dict[str, TableLayout]:
    """Those of a checkpoint that no edit has changed."""

    def shape(document: Mapping[str, Any], name: str) -> dict[str, Any]:
        return {setting: value for setting, value in document["sources"].get(name, {}).items() if setting in _SHAPE}

    return {
        name: TableLayout(**layout)
        for name, layout in about.get("layouts", {}).items()
        if name in flow.sources and shape(flow.document, name) == shape(about["flow"], name)
    }


def is_informed(flow: Flow, about: Mapping[str, Any]) -> bool:
    """Whether what the sources know of their rows is as it was at a checkpoint of this flow."""
    layouts = {name: TableLayout(**about["layouts"][name]) for name in flow.live_sources}
    return all(
        own.code(own.settings, flow.context()).informed(layouts[name]) == layouts[name]
        for name, own in flow.live_sources.items()
    )


def links_of(feeds: Mapping[str, Feed]) -> LinkFeed | None:
    return feed if isinstance(feed := feeds.get(LINKS), LinkFeed) else None


def recall_from(feeds: Mapping[str, Feed], pause: Callable[[str], Any]) -> Recall:
    def recall(source: str, receipt: Any) -> Delivery:
        while True:
            try:
                return feeds[source].recall(receipt)
            except UnavailableError as error:
                pause(f'waiting to read messages of "{source}" again: {error}')
                time.sleep(0.2)

    return recall


class Startup:
    def __init__(
        self,
        folder: StateFolder,
        log: Log,
        pause: Pause,
        cleanup: ExitStack,
        news: News | None,
        announce: Announce = lambda lanes: None,
    ) -> None:
        self.announce = announce
        self.folder, self.log, self.pause, self.cleanup, self.news = folder, log, pause, cleanup, news

    def resume(
        self, flow: Flow, saved: Checkpoint, feeds: Mapping[str, Feed], cleanup: ExitStack | None = None
    ) -> Saver:
        """With the flow that was saved."""
        saver = self._open(saved_plan(flow, saved.about, self.folder), saved.about, feeds, cleanup or self.cleanup)
        saver.processor.engine.restore(saved.arrays)
        saver.processor.load(*saved)
        return saver

    def retire(self, saved: Checkpoint, bell: Bell, fence: Fence | None) -> Checkpoint:
        """Before an edit: the log beyond the checkpoint belongs to the flow as it was, and may have gone out."""
        position, end = saved.about["position"], self.log.end
        while position < end and not saved.about.get("retired"):
            with ExitStack() as cleanup:
                try:
                    flow = saved_flow(saved.about, fence)
                    feeds = open_feeds(flow, self.folder, saved.about["feeds"], bell, cleanup)
                    saver = self.resume(flow, saved, feeds, cleanup)
                except HeadwaterError as error:
                    raise HeadwaterError(
                        f"the last run was cut short, and its flow is needed to finish it: {error}"
                    ) from error
                try:
                    for number, record, presents in read_records(self.log.folder, position):
                        if number < end:
                            note_receipt(flow, feeds, record)
                            saver.processor.replay(number, record, presents)
                            saver.processor.write_if_full()
                except HeadwaterError:  # perhaps the reason for the edit. The new flow takes over at that record
                    end = number
                    continue
                saver.save(max(saved.about["now"], record.now), retired=True, feeds=positions(flow, feeds))
            return self.folder.checkpoints.newest() or saved
        if not saved.about.get("retired"):
            saved.about["retired"] = True
            self.folder.checkpoints.add(saved)
        return saved

    def begin(self, intake: Intake, past: Past, saved: Checkpoint | None, position: int, relearn: bool) -> Saver:
        """With a new or an edited flow."""
        flow = intake.flow
        about: dict[str, Any] = saved.about if saved else {"position": position}
        if not saved:
            past.adopt(self.folder)
        plan = self._survey(intake, past, about)
        saver = self._open(plan, about, intake.feeds, self.cleanup)
        past.store(saver.processor, saver.readings, self.pause)
        prints, before = plan.fingerprints(past.versions), about.get("fingerprints", {})
        processor, nodes = saver.processor, saver.processor.engine.graph.nodes
        lasting = {node.name for node in nodes if node.operator.state_depends_on is not None or not relearn}
        kept = {name for name in lasting if prints[name] == before.get(name)}
        changed = [node.name for node in nodes if node.layout and node.name not in kept]
        if saved and changed and not relearn:
            logger.warning(
                f"the flow or its input has changed, so {quoted(changed)} will learn again from the stored history. "
                + (
                    f"{quoted(sorted(kept & flow.steps.keys()))} will keep its state"
                    if kept & flow.steps.keys()
                    else ""
                )
            )
        for gone in about.get("layouts", {}).keys() - flow.sources.keys():
            history = f"history: {{store: {self.folder.path}, table: {gone}}}"
            logger.warning(f'source "{gone}" is gone. If it was renamed, learn from its rows with `{history}`')
        if changed:
            processor.outputs.muted = saved is not None  # what was issued stands
            # What is looked up must be there before the rows that ask for it.
            links_first = any(side in plan.linked for source in plan.readers for side in plan.sides(source))
            for from_links in (links_first, not links_first):
                if from_links:
                    learn_linked(processor.engine, self.folder, self.pause)
                else:
                    learn(processor, saver.readings, self.pause)
        if saved:
            if changed:
                processor.engine.catch_up(
                    saved.arrays, [name for name in flow.sources if prints[name] == before.get(name)]
                )
            processor.engine.restore(saved.arrays, kept)
            processor.load(*saved)
        processor.outputs.muted = False
        saver.about |= {"flow": flow.document, "folder": str(flow.folder.resolve()), "retired": False}
        saver.save(
            intake.clock.now,
            new_flow=True,
            fingerprints=prints,
            loaded=plan.context.loaded,
            pasts=past.versions,
            feeds=positions(flow, intake.feeds),
        )
        return saver

    def _open(self, plan: Plan, about: dict[str, Any], feeds: Mapping[str, Feed], cleanup: ExitStack) -> Saver:
        readings = open_readings(plan.flow, self.folder)
        targets, outboxes = open_targets(
            plan, self.folder, readings, about.get("archives", ()), about.get("outboxes", {})
        )
        for outbox in outboxes.values():
            cleanup.callback(outbox.close)
        plan.context.outside = Replies(self.log.folder, about["position"], self.log.append)
        processor = Processor(
            plan, Outputs(plan, targets._replace(news=self.news)), recall_from(feeds, self.pause), about["position"]
        )
        if part := plan.flow.part:
            describe(plan, self.folder, self.announce)
            departures = Departures(part, processor.engine, processor.outputs, self.folder, self.announce)
            processor.departures = cleanup.enter_context(closing(departures))
        return Saver(self.folder, self.log, processor, readings, outboxes, dict(about))

    def _survey(self, intake: Intake, past: Past, about: Mapping[str, Any]) -> Plan:
        flow, known = intake.flow, past.layouts()
        for name, layout in lasting_layouts(flow, about).items():
            if name in flow.live_sources or name not in known:
                known[name] = layout
        for name in flow.sources.keys() - known.keys() - flow.live_sources.keys():
            raise flow.located(
                HeadwaterError(f"it has no rows. Give it some, as with --input {name}=FILE"), "source", name
            )
        stored = {name: stored_columns(self.folder.store / name) for name in flow.sources}
        survey, recall = Survey(flow, self.folder.path, known, stored), recall_from(intake.feeds, self.pause)
        records: Iterator[Record] = (record for _, record, _ in read_records(self.log.folder, about["position"]))
        said, faulty, ticks, news, ended = "starting", False, 0, True, False
        links, described = links_of(intake.feeds), 0
        while True:
            if links and links.news != described:
                news, described = True, links.news
            # A device may send each column on its own, so the steps are built a tick or two after the first message.
            if news and (ticks >= 2 or not survey.findings or ended):
                try:
                    plan = self._with_links(survey, links) if links else survey.plan()
                    break
                except HeadwaterError as error:
                    if ended:
                        raise
                    faulty = not isinstance(error, WaitingError)
                    if str(error) != said:
                        outlook = ". Messages are logged until the steps can be built" * faulty
                        logger.log(
                            logging.WARNING if faulty else logging.INFO,
                            f"{str(error).rstrip('.')}{outlook}".replace("?.", "?"),
                        )
                    said, news = str(error), False
            for record in records:
                ticks += isinstance(record, Tick) and bool(survey.findings)
                if isinstance(record, Arrival) and record.source in flow.live_sources:
                    delivery = recall(record.source, record.delivery.receipt) if record.to_recall else record.delivery
                    survey.look_at(record.source, delivery, record.now)
                    news = True
                elif isinstance(record, End) and intake.ended:
                    news = ended = True
                if news and ticks >= 2:
                    break
            else:
                records = iter(self.pause(said, wait=1, urgent_only=False, problem=faulty))
        for name, finding in survey.findings.items():
            logger.info(f'source "{name}" has {finding}')
        return plan

    def _with_links(self, survey: Survey, links: LinkFeed) -> Plan:
        """Other parts may need to know some of this one's columns before they can say theirs."""
        with suppress(HeadwaterError):
            describe(survey.plan(links.described.schemas(current=True)), self.folder, self.announce)
        plan = survey.plan(links.described.schemas())
        if lacking := [stream for stream in links.described.part.receives if stream not in plan.linked]:
            raise WaitingError(f"waiting for the part of the flow that makes {quoted(lacking)}")
        return plan
