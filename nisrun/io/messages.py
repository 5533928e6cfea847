"""Errors of the formats' libraries, translated into messages that name the file and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from nisrun.core.errors import DataError, NisrunError
from nisrun.preprocessing.notes import format_count

__all__ = ["format_count", "import_extra", "translate_read_errors"]


def import_extra(module: str, extra: str) -> Any:
    """Import a format's library, or raise a DataError that names the `extra` that installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise DataError(
            f"This format needs {module}, which is not installed: pip install 'nisrun[{extra}]'."
        ) from None


@contextmanager
def translate_read_errors(path: object, kind: str) -> Iterator[None]:
    """Name the file when a library cannot read it; for damage they raise errors of every type."""
    try:
        yield
    except (NisrunError, MemoryError):
        raise
    except UnicodeError:
        raise DataError(
            f"{path} is not text in the encoding expected: add sim.encoding=cp1252 (Windows) or "
            "sim.encoding=utf-16, or correct its extension if it is not text."
        ) from None
    except PermissionError:
        raise DataError(f"{path} cannot be read: permission denied.") from None
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(f"{path} is cut short, damaged or not {kind} ({cause:.160}).") from None
