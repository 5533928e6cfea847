"""What every result offers: notes, attributions, plots and a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nisrun.core.errors import SettingError, StoreError
from nisrun.results.equations import Equations
from nisrun.storage.records import JobRecord

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def convert_path(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise SettingError(f"path must be a string or a Path, not {type(path).__name__}.")
    return Path(path).expanduser()


class LazyRecord:
    """A record that is built on first use, or when it is pickled. It then frees the data."""

    def __init__(self, source: JobRecord | Callable[[], JobRecord]) -> None:
        self._source = source

    def get_record(self) -> JobRecord:
        if not isinstance(self._source, JobRecord):
            self._source = self._source()
        return self._source

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyRecord, (self.get_record(),)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The base class of `Fit`, `Scan`, `Contrast`, `Study` and `MacroScore`."""

    _record: LazyRecord = field(repr=False)

    @property
    def notes(self) -> list[str]:
        """What was read, what was dropped and why, and what limits the result."""
        return list(self._record.get_record().texts.get("notes", []))

    @property
    def config(self) -> dict[str, Any]:
        """Every setting and constant that the result depends on."""
        return self._record.get_record().metadata.get("config", {})

    @property
    def attributions(self) -> "pd.DataFrame":
        """[macro variable, channel]: mean absolute integrated gradients, in the variable's units.

        Only the first 64 variables have a row, and none if the encoder has no gradients. A
        contrast has those of its first condition.
        """
        import pandas as pd

        record = self._record.get_record()
        values = record.arrays.get("attributions", np.empty((0, len(record.texts["channels"]))))
        index = [f"y{k + 1}" for k in range(len(values))]
        return pd.DataFrame(values, index, record.texts["channels"])

    @property
    def equations(self) -> Equations:
        """The macro dynamics as sparse equations. They need `measures.equations=true`."""
        tables = self._record.get_record().tables
        if "equation_fits" not in tables:
            raise SettingError(
                'This result has no equations. Pass overrides={"measures.equations": True}.'
            )
        return Equations(tables.get("equations", []), tables["equation_fits"])

    def get_table(self, name: str) -> "pd.DataFrame":
        """A table as results.h5 would have it, such as `summary` or `measures`."""
        from nisrun.storage.tables import to_frame

        tables = self._record.get_record().tables
        if name not in tables:
            raise SettingError(f"This result has no table {name!r}, only {', '.join(tables)}.")
        return to_frame(tables[name])

    def _get_full_record(self) -> JobRecord:
        if not self.config:
            raise StoreError(
                "A model file of format_version 1 holds only the model and its summary. Load its "
                "results directory to plot or report it."
            )
        return self._record.get_record()

    def plot_scales(self) -> "Figure":
        """A Matplotlib figure of J and the skill kept at each scale that was fitted."""
        from nisrun.report.plots import plot_scales

        return plot_scales(self._get_full_record())

    def plot_attributions(self) -> "Figure":
        """A Matplotlib figure of `attributions`."""
        from nisrun.report.plots import plot_attributions

        return plot_attributions(self._get_full_record())

    def write_report(self, path: str | PathLike[str]) -> None:
        """Write the HTML report that the command would, to the file `path`."""
        from nisrun.report.page import write_record_report

        write_record_report(self._get_full_record(), convert_path(path))

    def _repr_html_(self) -> str | None:
        from nisrun.report.page import render_summary

        return render_summary(self._get_full_record()) if self.config else None
