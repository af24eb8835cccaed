"""A live run on Kafka, with its partitions spread over Ray's actors."""

from headwater.flow.cluster import Cluster
from headwater.flow.flow import Flow
from headwater.live.run import LiveOptions, LiveRun


def live_run(flow: Flow, options: LiveOptions, cluster: Cluster | None) -> LiveRun:
    if not cluster:
        return LiveRun(flow, options)
    from headwater.cluster.live.run import ClusterRun  # a gateway would miss its 6 MB

    return ClusterRun(flow, options, cluster)
