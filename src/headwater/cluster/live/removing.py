"""Takes a device, or a whole run that has stopped, off the cluster."""

from headwater.cluster.live.task import Notes, broker_of, own_topics
from headwater.connectors.kafka.client import ANSWER_SECONDS
from headwater.flow.flow import Flow
from headwater.store.folder import StateFolder


def ask_to_erase(folder: StateFolder, key: str) -> None:
    """The shards forget it when the run next starts."""
    notes = Notes.read(folder)
    notes.erased, notes.erasures = [*notes.erased, key], notes.erasures + 1
    notes.write(folder)


def delete_topics(flow: Flow, folder: StateFolder) -> None:
    broker = broker_of(flow)
    with broker.explaining(admin := broker.client("admin.AdminClient", {}, {})):
        topics = admin.list_topics(timeout=ANSWER_SECONDS).topics.keys() & set(own_topics(folder.identity))
        for answer in admin.delete_topics(list(topics), request_timeout=ANSWER_SECONDS).values() if topics else ():
            answer.result()
