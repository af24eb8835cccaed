"""Waiting for sockets. `select.select` would fail in a process that has over a thousand files open."""

import selectors
from collections.abc import Collection
from typing import Any

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def readable(files: Collection[Any], seconds: float, writing: Collection[Any] = ()) -> list[Any]:
    """Those that can be read. It also returns when one of those that are `writing` has room."""
    with _Selector() as selector:
        for file in set(files):
            selector.register(file, selectors.EVENT_READ | selectors.EVENT_WRITE * (file in writing))
        return [key.fileobj for key, events in selector.select(max(seconds, 0)) if events & selectors.EVENT_READ]
