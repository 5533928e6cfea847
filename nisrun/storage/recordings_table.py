"""/recordings as a TSV file beside results.h5, for R and spreadsheets."""

import math
import re
import warnings
from pathlib import Path

from nisrun.core.errors import DataWarning
from nisrun.core.file_kinds import detect_file_kind
from nisrun.core.text import FORMULA_START
from nisrun.storage.files import open_hdf5, write_atomically
from nisrun.storage.results import read_table
from nisrun.storage.settings import NOISES

RECORDINGS_NAME = "recordings.tsv"


def _format_cell(value: object) -> str:
    """Text is quoted and cannot start a formula. A missing number is R's NA."""
    if isinstance(value, str):
        return '"' + re.sub(FORMULA_START, "'", value).replace('"', '""') + '"'
    return "NA" if isinstance(value, float) and math.isnan(value) else repr(value)


def write_recordings_table(output_directory: Path) -> None:
    """Bring recordings.tsv up to date. A file of that name that nisrun did not write is kept."""
    results, path = output_directory / "results.h5", output_directory / RECORDINGS_NAME
    if not results.exists():
        return
    with open_hdf5(results) as file:
        rows = read_table(file, "recordings")
    is_own = detect_file_kind(path) == "recordings"
    if not rows:
        if is_own:
            path.unlink(missing_ok=True)
    elif path.exists() and not is_own and path.stat().st_size:
        message = f"{path} is not nisrun's, so /recordings is in {results} only."
        warnings.warn(message, DataWarning, stacklevel=1)
    else:
        names = [*(name for name in rows[0] if name not in (*NOISES, "run")), "run"]
        lines = [names, *([row[name] for name in names] for row in rows)]
        text = "".join("\t".join(map(_format_cell, cells)) + "\n" for cells in lines)
        with write_atomically(path, "recordings") as temporary_path:
            temporary_path.write_text(text, "utf-8", newline="")
