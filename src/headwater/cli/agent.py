"""The command for a gateway."""

import logging
import os
import re
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from headwater.core.errors import HeadwaterError
from headwater.core.fence import check_rule


def agent(
    url: str | None = None,
    /,
    *,
    token: Annotated[str | None, Parameter(env_var="HEADWATER_JOIN_TOKEN")] = None,
    state: Path = Path("headwater.agent"),
    ca: Path | None = None,
    label: list[str] | None = None,
    listen: str = "",
    allow: list[str] | None = None,
    cores: float | None = None,
) -> None:
    """Run a server's pipelines on this gateway, with or without a line to it, until Ctrl-C or SIGTERM.

    Args:
        url: The server, like https://example.org:8470. It is remembered.
        token: The first time: what `headwater remote agents add` has given.
        state: The folder for all that it keeps; by default headwater.agent.
        ca: The authority that signed the server's certificate, if the system does not know it. It is remembered.
        label: Something that this gateway is or has, by which pipelines choose their sites. Repeatable.
        listen: For a site with several agents: the HOST:PORT in the site's network at which its peers reach it.
        allow: A further address within the site that flows may reach, beside the private networks. Repeatable.
        cores: How much of the machine is meant for it, like 0.5. By default, whatever is idle.
    """
    try:
        rules = [check_rule(rule) for rule in allow or ()]
    except ValueError as error:
        raise HeadwaterError(f"--allow: {error}") from None
    if not all(re.fullmatch("[a-z0-9][a-z0-9_-]{0,62}", own) for own in label or ()) or len(label or ()) > 100:
        raise HeadwaterError("a --label may hold only lower-case letters, digits, _ and -")
    if cores is not None and not 0 < cores < 10_000:
        raise HeadwaterError("--cores must be above zero")
    os.environ.setdefault("POLARS_MAX_THREADS", "1")  # its runs mostly get few rows at once
    for handler in logging.getLogger("headwater").handlers:  # the runs' lines come again, with their pipelines' names
        handler.addFilter(logging.Filter("headwater.fog"))
    from headwater.live.memory import share_arenas

    share_arenas()
    from headwater.fog.agent.agent import Options, run_agent

    run_agent(Options(state, url, token, ca, label or [], listen, rules, cores))
