"""Atomic file writes that never replace a foreign file, and version-checked HDF5 reads."""

import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

import h5py
import psutil

from nisrun.core.errors import NisrunError, StoreError
from nisrun.core.file_kinds import FileKind, detect_file_kind

FORMAT_VERSION = 2
TEMPORARY_NAME = re.compile(r"\..*\.nisrun-(?P<host>\w{8})-(?P<pid>\d+)-\w{8}\.tmp")
MAX_TEMPORARY_AGE_SECONDS = 86_400


class NewerFormatError(StoreError):
    """A file whose `format_version` is greater than FORMAT_VERSION."""


def check_replaceable(path: Path, kind: FileKind) -> None:
    """Raise StoreError unless `path` is absent, an empty file, or a nisrun file of `kind`."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if (actual := detect_file_kind(path)) != kind:
        description = f"a nisrun {actual} file" if actual else "not a readable nisrun file"
        raise StoreError(
            f"Refusing to replace {path} with a {kind} file: it is {description}. "
            "Move it, or choose another path."
        )


def _get_host_id() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


def _is_process_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def remove_orphaned_temporaries(directory: Path) -> None:
    """Delete the temporary files of killed writers.

    A writer on this host is checked by its process id, and one on another host by the file's age.
    """
    for path in directory.glob(".*.nisrun-*.tmp"):
        if writer := TEMPORARY_NAME.fullmatch(path.name):
            with suppress(OSError):
                is_local = writer["host"] == _get_host_id()
                is_expired = time.time() - path.stat().st_mtime > MAX_TEMPORARY_AGE_SECONDS
                if is_expired or (is_local and not _is_process_running(int(writer["pid"]))):
                    path.unlink()


@contextmanager
def write_atomically(path: Path, kind: FileKind | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` on success.

    Args:
        kind: If given, only a nisrun file of this kind is replaced. Pass it for every path that
            a user's own file can occupy.
    """
    writer = f"{_get_host_id()}-{os.getpid()}-{secrets.token_hex(4)}"
    temporary_path = path.parent / f".{path.name[:40]}.nisrun-{writer}.tmp"
    try:
        if kind:
            check_replaceable(path, kind)
            remove_orphaned_temporaries(path.parent)
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file)
        temporary_path.replace(path)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise StoreError(f"Could not write {path}: {cause}.") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


@contextmanager
def write_hdf5_atomically(path: Path, kind: FileKind | None = None) -> Iterator[h5py.File]:
    """Yield a new HDF5 file that replaces `path` once it is complete. See `write_atomically`."""
    with (
        write_atomically(path, kind) as temporary_path,
        _DeferredErrorFile(temporary_path, "w+") as raw,
    ):
        with h5py.File(raw, "w") as file:
            file.attrs["format_version"] = FORMAT_VERSION
            yield file
        if raw.error:
            raise raw.error


class _DeferredErrorFile(FileIO):
    """Defers a write error until HDF5 has closed the file, as HDF5 can crash on a full disk."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        offset = 0
        try:
            while offset < len(view):
                offset += super().write(view[offset:])
        except OSError as error:
            self.error = error
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a nisrun HDF5 file for reading. A read error inside the block raises StoreError."""
    if not path.is_file():
        raise StoreError(f"{path} does not exist.")
    try:
        # Through a Python file object, HDF5 takes no lock and shares no state with the caller's
        # own h5py.File.
        with path.open("rb") as raw, h5py.File(raw) as file:
            version = file.attrs["format_version"]
            if version > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{path} has format_version {version}, and this nisrun reads up to "
                    f"{FORMAT_VERSION}. Upgrade nisrun."
                )
            yield file
    except NisrunError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise StoreError(f"{path} is damaged, or is not a nisrun file ({error!s:.100}).") from None
