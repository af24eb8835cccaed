"""Starts or joins Ray."""

import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any
from unittest.mock import patch

from headwater.core.errors import HeadwaterError, needs_extra
from headwater.engine.workers import usable_cores
from headwater.flow.cluster import LOCAL, Cluster

_DEFAULTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
_OBJECT_STORE = 200 * 2**20  # rows never go through it


@contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Gives the module `ray`. A connection that the program has made itself is used, and left open."""
    local = cluster.address == LOCAL
    for name, value in (
        _DEFAULTS | (_ON_LOOPBACK | {"RAY_AUTH_TOKEN": secrets.token_hex(32)} if local else {})
    ).items():
        os.environ.setdefault(name, value)
    with needs_extra("cluster"):
        import ray

    if ray.is_initialized():
        yield ray
        return
    cores = usable_cores()
    own = {"num_cpus": max(cores, cluster.bounds(cores)[1]), "object_store_memory": _OBJECT_STORE}
    try:
        with _explained(cluster.address), _keeping_signals(), without_usage_reporter():
            options: dict[str, Any] = own | {"include_dashboard": False} if local else {}
            ray.init(cluster.address, log_to_driver=False, logging_level=logging.CRITICAL, **options)
        yield ray
    finally:
        ray.shutdown()


def on_one_core(**variables: str) -> dict[str, Any]:
    """The options of a task or an actor."""
    variables |= {"POLARS_MAX_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return {"num_cpus": 1, "scheduling_strategy": "SPREAD", "runtime_env": {"env_vars": variables}}


def without_usage_reporter() -> AbstractContextManager[Any]:
    """Around the start of a head. Even with statistics off, that process would ask clouds' metadata addresses."""
    return patch("ray._private.node.Node.start_api_server")


def cause_of(error: BaseException) -> str:
    """Of Ray's long messages, the line that says most."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return next((line for line in reversed(lines) if "Error: " in line), lines[0] if lines else type(error).__name__)


def work_in(folder: str) -> None:
    """On a worker: let relative paths mean what they do where the run was started, if that folder is shared."""
    with suppress(OSError):
        os.chdir(folder)


@contextmanager
def _explained(address: str) -> Iterator[None]:
    try:
        if address != LOCAL:  # Ray would try for minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), 10).close()
        yield
    except Exception as error:
        advice = ". Run this on one of its nodes, with its token in RAY_AUTH_TOKEN" * (address != LOCAL)
        advice += ". Name a shorter folder in RAY_TMPDIR" * ("AF_UNIX" in str(error))
        raise HeadwaterError(
            f"the cluster at {address} cannot be used: {cause_of(error).rstrip('.')}{advice}"
        ) from None


@contextmanager
def _keeping_signals() -> Iterator[None]:
    """Ray would exit at SIGTERM, where a live run saves first."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
