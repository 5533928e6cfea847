"""Errors whose message is shown to the user without a traceback, and warnings about data."""


class NisrunError(ValueError):
    """An invalid argument, setting or input."""


class SettingError(NisrunError):
    """An invalid key or value. It stops a sweep before the first job."""


class DataError(NisrunError):
    """Data that cannot be read or fitted. It fails only its own job."""


class StoreError(NisrunError):
    """A results or model file that cannot be read or written."""


class DataWarning(UserWarning):
    """Reading dropped or changed part of the input."""
