"""The base class of all settings, and plain messages for what pydantic rejects."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel, ConfigDict, ValidationError

from nisrun.core.errors import SettingError


class StrictModel(BaseModel):
    """Immutable settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


@contextmanager
def translate_validation_errors(prefix: str = "") -> Iterator[None]:
    """Turn a ValidationError into one line that names the key, written after `prefix`."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        names = [part for part in first["loc"] if isinstance(part, str) and part.isidentifier()]
        key = ".".join(filter(None, [prefix, *names]))
        reason = first["msg"].removeprefix("Value error, ")
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            message = f"{key} is not a setting."
        elif first["type"].startswith("missing"):
            message = f"{key} must be given."
        elif names and first["type"] == "model_type":
            message = f"{key} is a group of settings, and takes no value: use {key}.NAME=VALUE."
        elif isinstance(first["input"], dict) and f"{key}." in reason:
            message = reason  # a group's validator names the settings itself
        elif names and first["type"] == "tuple_type":
            message = f"{key}={first['input']!s:.60}: give a list, as in {key}=[a,b]."
        elif names:
            message = f"{key}={first['input']!s:.60}: {reason[0].lower()}{reason[1:]}"
        else:
            message = reason
        raise SettingError(message) from None
