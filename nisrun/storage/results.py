"""Read the merged tables of results.h5."""

import json
import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import h5py

from nisrun.core.columns import COLUMNS, Column
from nisrun.core.errors import DataWarning, StoreError
from nisrun.core.file_kinds import detect_file_kind
from nisrun.core.types import Row
from nisrun.storage.files import open_hdf5
from nisrun.storage.tables import to_frame, to_rows

if TYPE_CHECKING:
    import pandas as pd


def get_results_path(path: Path) -> Path:
    """The results file of an output directory, or `path` itself if it is a file."""
    return path if path.is_file() else path / "results.h5"


def is_report_current(output_directory: Path) -> bool:
    report, results = output_directory / "report.html", output_directory / "results.h5"
    return detect_file_kind(report) == "report" and report.stat().st_mtime > results.stat().st_mtime


def register_stored_columns(file: h5py.File) -> None:
    """Register the columns of results.h5 that this process does not know, such as a plugin's."""
    for fields in json.loads(file.attrs.get("columns", "[]")):
        if fields["name"] not in COLUMNS:
            COLUMNS.register(fields["name"], Column(**fields))


def read_table(file: h5py.Group, name: str) -> list[Row]:
    """The rows of the table `name`; none if `file` has no such table."""
    return to_rows(file[name]) if name in file else []


def find_model_run(file: h5py.File) -> str | None:
    """The id of the only successful job in /summary; None if there are several.

    If a failed rerun left none, it is the last superseded job of the only config, with a warning.
    """

    def list_successful_runs(table: str) -> list[str]:
        rows = read_table(file, table)
        return list(dict.fromkeys(row["run"] for row in rows if row["status"] == "ok"))

    if current := list_successful_runs("summary"):
        return current[0] if len(current) == 1 else None
    superseded = list_successful_runs("superseded")
    if len({file["runs"][run].attrs["key"] for run in superseded}) != 1:
        return None
    warnings.warn(
        f"The latest run has no result, so the model of run {superseded[-1]} is used. "
        "It was fitted with earlier data or code.",
        DataWarning,
        stacklevel=3,
    )
    return superseded[-1]


def read_results(out: str | PathLike[str], table: str = "summary") -> "pd.DataFrame":
    """Read one table of results.h5.

    Args:
        out: An output directory, or the path of a results file.
        table: The table's path in the file, such as `verdict` or `tables/delta_j`.

    Returns:
        One row for each stored row. Text is decoded, and flags are bool.
    """
    with open_hdf5(get_results_path(Path(out))) as file:
        if table not in file:
            raise StoreError(f"{out} has no table {table!r}.")
        register_stored_columns(file)
        return to_frame(to_rows(file[table])).reindex(columns=file[table].dtype.names)
