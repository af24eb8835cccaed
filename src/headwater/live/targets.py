"""Opens what a live run writes to."""

from collections.abc import Collection, Mapping

from headwater.connectors.outlets import MessageSink
from headwater.connectors.protocol import Archive, ArchiveSink
from headwater.connectors.store_sink import StoreSink
from headwater.core.errors import HeadwaterError
from headwater.core.schema import Schema
from headwater.core.times import length_of
from headwater.flow.flow import OWN_TABLES, Flow
from headwater.flow.plan import Plan
from headwater.live.links.past import kept_tables
from headwater.live.outbox import Outbox
from headwater.live.outputs import Targets
from headwater.store.folder import StateFolder
from headwater.store.readings import Readings
from headwater.store.table import Table


def open_readings(flow: Flow, folder: StateFolder) -> dict[str, Readings]:
    return {name: Readings(folder.store / name, retention_of(flow, name)) for name in flow.sources}


def archive_sinks(plan: Plan) -> dict[str, ArchiveSink]:
    """Without those that only set the retention of a table which the run writes anyway."""
    return {
        name: sink
        for name, sink in plan.sinks.items()
        if isinstance(sink, ArchiveSink) and not (isinstance(sink, StoreSink) and name in (*plan.readers, *OWN_TABLES))
    }


def stored_schemas(plan: Plan) -> dict[str, Schema]:
    """By table of the store."""
    inputs = {name: sink.settings.input for name, sink in plan.flow.sinks.items() if sink.type == "store"}
    streams = inputs | {name: name for name in plan.readers}
    return {table: plan.schemas[stream] for table, stream in streams.items() if stream in plan.schemas}


def archive_names(plan: Plan) -> dict[str, str]:
    """By sink, what a checkpoint knows it as."""
    sinks = {name: plan.flow.sinks[name].settings for name in archive_sinks(plan)}
    return {name: f"{name} {settings.model_dump(include={'path', 'format'})}" for name, settings in sinks.items()}


def open_targets(
    plan: Plan, folder: StateFolder, readings: Mapping[str, Readings], known: Collection[str], ends: Mapping[str, int]
) -> tuple[Targets, dict[str, Outbox]]:
    """`known` are the `archive_names` of earlier checkpoints, and `ends` the last one's outboxes' ends."""
    flow, names = plan.flow, archive_names(plan)
    plan.check_targets([], folders=True)
    archives: list[tuple[str, Archive]] = [
        (name, Table(folder.store / name, retention_of(flow, name))) for name in OWN_TABLES
    ]
    for name, archive in archive_sinks(plan).items():
        with flow.blame("sink", name):
            archives.append(
                (flow.sinks[name].settings.input, archive.archive(folder.sinks / name, names[name] not in known))
            )
    outboxes = {
        name: Outbox(name, sink, folder.sinks / name, f"hw-{folder.identity}-to-{name}", ends.get(name))
        for name, sink in plan.sinks.items()
        if isinstance(sink, MessageSink)
    }
    sending = [(flow.sinks[name].settings.input, outbox.sink, outbox.put) for name, outbox in outboxes.items()]
    linked = {
        stream: Table(folder.store / name, retention_of(flow, name)) for stream, name in kept_tables(plan).items()
    }
    return Targets(readings, archives, sending, linked=linked), outboxes


def retention_of(flow: Flow, table: str) -> int | None:
    sink = flow.sinks.get(table)
    retention = (sink.settings.retention if sink and sink.type == "store" else None) or flow.settings.retention
    return length_of(retention) if retention else None


def check_sinks(flow: Flow) -> None:
    """As far as that can be done before the columns are known."""
    context = flow.context()
    for name, sink in flow.sinks.items():
        with flow.blame("sink", name):
            if not issubclass(sink.code, ArchiveSink | MessageSink):
                raise HeadwaterError("this type of sink cannot take the rows of a live run")
            sink.code.check_live(sink.settings, context)
            for source in flow.live_sources.values():
                if source.code(source.settings, context).hears(sink.settings):
                    raise HeadwaterError(f'source "{source.name}" would read what it writes, for ever. Write elsewhere')
