"""The command line."""

import gc
import os
import sys
from collections.abc import Sequence

from headwater.core.errors import HeadwaterError


def script() -> None:
    """Run as a process of its own, which allows settings that a library must not make."""
    # headwater does no linear algebra through NumPy, whose idle threads would only burn time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Polars' allocator would keep what it has freed until it is next used.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "background_thread:true" if sys.platform == "linux" else "")
    # The libraries create a million lasting objects. Searching those for garbage would take a third of a short run.
    gc.set_threshold(200_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()
    sys.exit(status)


def main(arguments: Sequence[str] | None = None) -> int:
    from cyclopts import CycloptsError

    from headwater.cli.commands import app
    from headwater.cli.terminal import messages_shown, printable

    try:
        with messages_shown():
            return app(arguments, exit_on_error=False, print_error=False, result_action="return_value") or 0
    except (HeadwaterError, CycloptsError) as error:
        for line in str(error).splitlines():
            print(f"error: {printable(line)}", file=sys.stderr)
        return 2
    except OSError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. Earlier output is as it was.", file=sys.stderr)
        return 130
