"""How connections fail, and when they are tried again."""

from headwater.core.errors import HeadwaterError


class UnavailableError(HeadwaterError):
    """The other side cannot be reached, or will not take the work. A live run tries again."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait
        """How many seconds it wants to be left alone."""
        self.done = 0
        """How many of the messages that were being sent it has got."""


class RefusedError(UnavailableError):
    """It does not accept these settings. That stops a run which has not got through to it yet."""


def pause_after(failures: int) -> float:
    """The seconds until the next attempt to connect."""
    return min(0.1 * (2 ** min(failures, 10) - 1), 5)
