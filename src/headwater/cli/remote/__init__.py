"""`headwater remote`: a command for each of a server's operations, and a few for everyday work."""

from typing import Annotated

from cyclopts import Parameter


def remote(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Work with a server. Begin with: headwater remote login URL USER"""
    from headwater.cli.remote.commands import run

    run(list(words))
