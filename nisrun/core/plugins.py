"""Import and call users' own code: plugins, simulators and the parts of a model."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pkgutil import resolve_name
from typing import Any

from nisrun.core.errors import NisrunError, SettingError, UserCodeError


@contextmanager
def translate_user_errors(message: str) -> Iterator[None]:
    """Raise an exception of a user's code as a UserCodeError that starts with `message`."""
    try:
        yield
    except (NisrunError, MemoryError):
        raise
    except Exception as error:
        raise UserCodeError(f"{message} ({type(error).__name__}: {error!s:.200}).") from error


def is_built_in(function: Any) -> bool:
    """Whether `function` is defined in nisrun, and not in a user's module."""
    return str(getattr(function, "__module__", "")).partition(".")[0] == "nisrun"


def import_object(name: str, key: str) -> Any:
    """The module or attribute with the dotted `name`, which the config gave as `key`."""
    try:
        return resolve_name(name)
    except NisrunError:
        raise
    except Exception as error:
        message = f"{key}={name} cannot be imported ({type(error).__name__}: {error})."
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, SyntaxError) or any(frame.name == "<module>" for frame in frames):
            raise UserCodeError(message) from error
        raise SettingError(
            f"{message} Keep its file in the current directory or the config directory, or "
            "install it."
        ) from None


def import_plugins(names: Iterable[str]) -> None:
    for name in names:
        import_object(name, "plugins")
