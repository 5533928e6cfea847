"""The `nisrun` command."""

import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable
from io import TextIOWrapper
from pathlib import Path

from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from nisrun.core.errors import NisrunError, SettingError, format_traceback
from nisrun.runner import hydra_adapter
from nisrun.runner.arguments import quote_overrides

COMMANDS_WITH_PATH = ("apply", "status", "collect")
INFORMATION_FLAGS = ("help", "hydra_help", "cfg", "info", "shell_completion")
CONFIG_FLAGS = ("multirun", "config_dir", "config_path", "config_name")


def _check_flags(command: str, args: Namespace) -> None:
    """Refuse every argument that `command` would ignore."""
    unsupported = ["experimental_rerun", "resolve", "package"]
    if command in ("status", "collect"):
        unsupported += CONFIG_FLAGS
        if args.overrides:
            raise SettingError(f"nisrun {command} takes no settings: remove {args.overrides[0]}.")
    for name in unsupported:
        if getattr(args, name):
            raise SettingError(f"--{name.replace('_', '-')} is not supported by this command.")
    if args.config_dir and args.config_path:
        raise SettingError("--config-dir and --config-path set the same directory: remove one.")
    if args.run and args.multirun:
        raise SettingError("--run conflicts with --multirun: remove one.")


def _dispatch_command(arguments: list[str]) -> int:
    if "--version" in arguments:
        from importlib.metadata import version

        print(f"nisrun {version('nisrun')}")
        return 0
    has_command = arguments and arguments[0] in (*COMMANDS_WITH_PATH, "preview")
    command = arguments.pop(0) if has_command else "run"
    args, unknown = hydra_adapter.create_argument_parser().parse_known_intermixed_args(arguments)
    if unknown:
        raise SettingError(
            f"{unknown[0]} is not an option. Write settings as NAME=VALUE; see nisrun --help."
        )
    path = Path(args.overrides.pop(0)) if command in COMMANDS_WITH_PATH and args.overrides else None
    if any(getattr(args, name) for name in INFORMATION_FLAGS):
        arguments = [each for each in arguments if Path(each) != path]
        hydra_adapter.print_information(quote_overrides(arguments, args.multirun))
        return 0
    if command in COMMANDS_WITH_PATH and not path:
        raise SettingError(f"nisrun {command} needs a path; see nisrun --help.")
    _check_flags(command, args)

    from nisrun.cli import recordings, run
    from nisrun.runner.grid import Grid

    if path and command != "apply":
        return run.print_status(path) if command == "status" else run.collect_results(path)
    directory = args.config_dir or args.config_path
    grid = Grid(
        args.overrides if command == "run" else ["sim=file", *args.overrides],
        args.multirun,
        args.config_name or hydra_adapter.PRIMARY_CONFIG,
        Path(directory) if directory else None,
    )
    if path:
        return recordings.apply_model(path, grid)
    return recordings.preview_recordings(grid) if command == "preview" else run.run_jobs(grid)


def _format_error(error: Exception) -> str:
    """The message on one line, without Hydra's and OmegaConf's debugging advice."""
    if isinstance(error, NisrunError):
        return str(error)
    text = " ".join(f"{error} {error.__cause__ or ''}".split("See https")[0].split())
    return text.split(" Config search path")[0].split(" object_type=")[0].split(" To append")[0]


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def run_command(dispatch: Callable[[list[str]], int] = _dispatch_command) -> int:
    """Run the command in `sys.argv`, print any error, and return the exit status."""
    # Idle BLAS threads spin, and every reduction runs in one thread anyway.
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    user_errors = NisrunError, hydra_adapter.HydraError, OmegaConfBaseException, YAMLError, OSError
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            exit_status = dispatch(sys.argv[1:])
    except user_errors as error:
        trace = format_traceback(error) if isinstance(error, NisrunError) else ""
        print(f"{trace}Error: {_format_error(error)}", file=sys.stderr)
        exit_status = 1
    except MemoryError as error:
        print(f"Error: Out of memory. {error}", file=sys.stderr)
        exit_status = 1
    except KeyboardInterrupt:
        exit_status = 130
    return exit_status


def main(dispatch: Callable[[list[str]], int] = _dispatch_command) -> None:
    exit_status = run_command(dispatch)
    gc.unfreeze()  # extension modules report frozen objects as leaks at exit
    sys.exit(exit_status)
