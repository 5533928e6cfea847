"""Errors whose message is shown to the user, and warnings about data."""

import traceback


class NisrunError(ValueError):
    """An invalid argument, setting or input."""


class SettingError(NisrunError):
    """An invalid key or value. It stops a sweep before the first job."""


class DataError(NisrunError):
    """Data that cannot be read or fitted. It fails only its own job."""


class StoreError(NisrunError):
    """A results or model file that cannot be read or written."""


class UserCodeError(NisrunError):
    """An exception in a user's own module, which is its `__cause__`."""


class DataWarning(UserWarning):
    """Reading dropped or changed part of the input."""


def format_traceback(error: BaseException) -> str:
    """The traceback of a fault in code; empty for an error that its message explains."""
    if isinstance(error, UserCodeError):
        return "".join(traceback.format_exception(error.__cause__))
    is_explained = isinstance(error, NisrunError | MemoryError)
    return "" if is_explained else "".join(traceback.format_exception(error))
