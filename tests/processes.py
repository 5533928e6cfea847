"""Run the command in a process of its own, without importing PyTorch again for each."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from nisrun.cli.main import main

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["nisrun.cli.run", "nisrun.runner.execution"])


def _run_main(arguments, directory, error_path, prepare):
    os.setsid()
    os.chdir(directory)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(error_path, os.O_WRONLY), 2)
    if prepare:
        prepare()
    sys.argv = ["nisrun", *map(str, arguments)]
    main()


def start_command(*arguments, cwd=None, error_path=os.devnull, prepare=None):
    """The process, which leads its own group. It first calls the picklable `prepare`."""
    process = CONTEXT.Process(
        target=_run_main, args=(arguments, cwd or Path.cwd(), error_path, prepare)
    )
    process.start()
    return process


def run_command(*arguments, **options):
    """(status, stderr)."""
    with tempfile.NamedTemporaryFile("r") as error_file:
        process = start_command(*arguments, error_path=error_file.name, **options)
        process.join()
        return process.exitcode, error_file.read()
