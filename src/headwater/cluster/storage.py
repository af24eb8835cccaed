"""Makes sure that a run's storage is the same place for every node."""

import socket
from importlib.metadata import version
from pathlib import Path

from headwater.connectors.failures import RefusedError
from headwater.core.errors import HeadwaterError
from headwater.store.staging import check_writable, write_durably

_SIGN = "version"


def claim(storage: Path) -> None:
    check_writable(storage / _SIGN)
    write_durably(storage / _SIGN, version("headwater").encode())


def is_claimed(storage: Path) -> bool:
    return (storage / _SIGN).is_file()


def require(storage: Path) -> None:
    """On a worker."""
    node = f"the node {socket.gethostname()}"
    if not is_claimed(storage):
        raise RefusedError(f"{node} does not see {storage}. Name a `storage` that all nodes share")
    if (wanted := (storage / _SIGN).read_bytes().decode()) != version("headwater"):
        raise HeadwaterError(f"{node} has headwater {version('headwater')}. Install {wanted} on all nodes")
