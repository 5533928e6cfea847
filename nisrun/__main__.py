"""The process of the `nisrun` command, and of `python -m nisrun`."""

import atexit
import os
import sys
from contextlib import suppress


def run_process() -> None:
    """Run the command, and exit without finalising the interpreter.

    Unloading PyTorch takes a second. Exit handlers run in reverse order, so those that libraries
    and plugins register still run before the process ends.
    """
    statuses: list[int] = []

    def exit_without_finalization() -> None:
        with suppress(OSError):  # a stream that cannot be flushed is reported by the usual exit
            sys.stdout.flush()
            sys.stderr.flush()
            for status in statuses:
                os._exit(status)

    atexit.register(exit_without_finalization)
    from nisrun.cli.main import run_command

    statuses.append(run_command())
    sys.exit(statuses[0])


if __name__ == "__main__":
    run_process()
