"""Pipelines whose steps run on the server's Ray cluster."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from headwater.core.errors import HeadwaterError
from headwater.flow.cluster import Cluster
from headwater.net.posts import RefusalError
from headwater.server.shapes import Limits
from headwater.server.tables import Org
from headwater.supervisor.job import Job

_THEIRS = ("RAY_", "AWS_")


def check_wanted(cluster: Cluster | None, org: Org, wanted: Mapping[str, Any]) -> None:
    if not cluster:
        raise RefusalError(409, "`workers` needs a cluster, and this server was started without one")
    if wanted["site"] or wanted["label"]:
        raise HeadwaterError("a pipeline with gateways cannot have `workers`")
    if Cluster(workers=wanted["workers"]).bounds(1)[1] > (most := Limits(**org.limits).workers):
        raise RefusalError(403, f"`workers` can be {most} at most. An administrator can raise that")


def placed(job: Job, cluster: Cluster | None, workers: int | str) -> Job:
    """A process has one connection to Ray, so the job gets its own. That alone is told the cluster's keys."""
    if not cluster:
        raise HeadwaterError("it runs on a cluster. Start the server with --cluster")
    environment = {name: value for name, value in os.environ.items() if name.startswith(_THEIRS)}
    if (token := Path.home() / ".ray/auth_token").exists():
        environment.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
    own = Cluster(cluster.address, workers, cluster.storage, cluster.patience)
    return replace(job, pool=f"cluster {job.id}", cluster=own, environment=environment)
