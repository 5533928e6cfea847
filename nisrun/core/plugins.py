"""Import the modules that register a user's measures and readers, and their encoder factories."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

from nisrun.core.errors import SettingError


def import_object(name: str, key: str) -> Any:
    """The module or attribute with the dotted `name`, which the config gave as `key`."""
    try:
        return resolve_name(name)
    except Exception as error:
        raise SettingError(
            f"{key}={name} cannot be imported ({type(error).__name__}: {error}). Keep its file in "
            "the current directory or the config directory, or install it."
        ) from None


def import_plugins(names: Iterable[str]) -> None:
    for name in names:
        import_object(name, "plugins")
