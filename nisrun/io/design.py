"""A study's design table, and the recordings that it lists."""

import csv
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nisrun.core.errors import DataError, SettingError
from nisrun.core.file_config import FileConfig
from nisrun.core.text import escape_text
from nisrun.data.design import Covariate, Design
from nisrun.data.trajectories import Trajectories
from nisrun.io.dialect import SEPARATORS, is_blank, is_comment, parse_number, split_fields
from nisrun.io.messages import import_extra, translate_read_errors
from nisrun.preprocessing.names import normalize_text
from nisrun.preprocessing.notes import format_list
from nisrun.preprocessing.outliers import is_missing_code

MIN_CODE_RATIO = 3  # a number such as 999 is a code only if this many times all others
if TYPE_CHECKING:
    import pandas as pd

REQUIRED_COLUMNS = ("path", "subject", "condition")
OPTIONAL_COLUMNS = ("site", "time_step")
# The other columns of /recordings, which a covariate would overwrite.
RESERVED_COLUMNS = (
    *("q", "lag", "history", "pairs", "fold", "delta_j", "ci_low", "ci_high", "j", "j_micro"),
    *("autocorrelation", "sim", "model", "train", "seed", "sigma", "delta_max", "alpha", "run"),
)
EMPTY_CELLS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat")
HEADER_SEARCH_LINES = 20
# A number with thousands separators, a currency or a unit. A range such as 22-25 is a level.
FORMATTED_NUMBER = re.compile(r"[$€£]?[-+−]?\d[\d.,'’ ]*[^\d<>+–-]*")
LEADING_ZEROS = re.compile(r"(?<![\d.,])0+(?=\d)")

type NumberedRows = list[tuple[int, list[str]]]


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", normalize_text(name).casefold())


def _count_required_columns(cells: list[str]) -> int:
    return len(set(REQUIRED_COLUMNS) & set(map(_normalize_name, cells)))


def _read_rows(path: Path, encoding: str) -> NumberedRows:
    """The cells of each row, with the separator that gives a line the most required columns."""
    if not path.is_file():
        raise DataError(f"study.design={path} is not a file, from {Path.cwd()}.")
    with translate_read_errors(path, "a design table"):
        if path.suffix.lower() == ".xlsx":
            import pandas as pd

            import_extra("openpyxl", "tables")
            sheet = pd.read_excel(path, header=None, dtype=str, keep_default_na=False)
            return list(enumerate(sheet.to_numpy().tolist(), 1))
        lines = path.read_text(encoding=encoding).split("\n")
        lines = ["" if is_blank(text) or is_comment(text) else text.strip(" ") for text in lines]
        head = list(filter(None, lines))[:HEADER_SEARCH_LINES] or [""]
        separator = max(
            SEPARATORS.values(),
            key=lambda each: max(_count_required_columns(split_fields(t, each)) for t in head),
        )
        # A quoted cell may span lines.
        rows = csv.reader((f"{t}\n" for t in lines), delimiter=separator, skipinitialspace=True)
        return list(enumerate(rows, 1))


class _DesignTable:
    """Cells by column. Rows are numbered as a spreadsheet shows them."""

    def __init__(self, source: str, rows: NumberedRows) -> None:
        rows = [(k, [cell.strip() for cell in cells]) for k, cells in rows if any(cells)]
        counts = [_count_required_columns(cells) for _, cells in rows[:HEADER_SEARCH_LINES]]
        if not rows or (start := int(np.argmax(counts))) == len(rows) - 1:
            raise DataError(
                f"{source} needs a header with path, subject and condition, and a row for each "
                "recording."
            )
        self.source, (self.header_number, self.header) = source, rows[start]
        self.names = list(map(_normalize_name, self.header))
        self.numbers, self.rows = zip(*rows[start + 1 :], strict=True)
        for index, cells in enumerate(self.rows):
            if any(cells[len(self.header) :]):
                raise self.create_error(index, f"has more than {len(self.header)} cells")

    def create_error(self, index: int | None, problem: str) -> DataError:
        """An error about the row `index` under the header; about the header if it is None."""
        number = self.header_number if index is None else self.numbers[index]
        return DataError(f"Row {number} of {self.source} {problem}.")

    def check_spelling(self, known: set[str]) -> None:
        """Refuse a column that is nearly an optional one, which would be ignored silently."""
        absent = [name for name in OPTIONAL_COLUMNS if name not in self.names]
        for title, name in zip(self.header, self.names, strict=True):
            if name not in known and (matches := get_close_matches(name, absent, 1, 0.8)):
                raise self.create_error(None, f"has the column {title!r}: call it {matches[0]}")

    def get_cells(self, column: str) -> list[str]:
        name = _normalize_name(column)
        if (count := self.names.count(name)) != 1:
            matches = get_close_matches(name, self.names, 1)
            problem = f"has no column {column!r}, only {format_list(self.header, 12)}"
            if "," in column:
                problem += f": give a list, as in 'study.covariates=[{column}]'"
            elif matches:
                title = self.header[self.names.index(matches[0])]
                problem = f"has no column {column!r}: is {title!r} misspelt"
            raise self.create_error(None, f"has {count} columns {column!r}" if count else problem)
        position = self.names.index(name)
        cells = [row[position] if position < len(row) else "" for row in self.rows]
        for index, cell in enumerate(cells):
            if cell.casefold() in EMPTY_CELLS:
                raise self.create_error(index, f"has no value in the column {column!r}")
        return cells

    def get_levels(self, column: str) -> tuple[str, ...]:
        """The cells as names. Two that differ only in letter case or leading zeros are refused."""
        cells = [escape_text(normalize_text(cell)) for cell in self.get_cells(column)]
        first_indices: dict[str, int] = {}
        for index, cell in enumerate(cells):
            first = first_indices.setdefault(LEADING_ZEROS.sub("", cell.casefold()), index)
            if cells[first] != cell:
                other = f"row {self.numbers[first]} has {cells[first]!r}"
                raise self.create_error(index, f"has the {column} {cell!r}, but {other}")
        return tuple(cells)

    def get_numbers(self, column: str, minimum: float = -np.inf) -> tuple[float, ...]:
        cells = self.get_cells(column)
        for index, cell in enumerate(cells):
            if not minimum < parse_number(cell) < np.inf:
                expected = "a positive number" if minimum == 0 else "a number, as most rows have"
                raise self.create_error(index, f"has {cell!r} as {column}, not {expected}")
        numbers = np.array(list(map(parse_number, cells)))
        is_code = np.array(list(map(is_missing_code, numbers)))
        largest = np.abs(numbers[~is_code]).max(initial=0)
        if (is_missing := is_code & (np.abs(numbers) > MIN_CODE_RATIO * largest)).any():
            index = int(np.argmax(is_missing))
            problem = f"has {cells[index]!r} as {column}, a code for a missing value"
            raise self.create_error(index, f"{problem}: fill it in, or remove the row")
        return tuple(numbers.tolist())

    def get_covariate(self, column: str) -> Covariate:
        """Numbers if most cells are, and else levels. Sites are levels even if numbered."""
        if _normalize_name(column) == "site":
            return self.get_levels(column)
        is_number = np.isfinite(list(map(parse_number, self.get_cells(column))))
        if is_number.mean() > 0.5:
            return self.get_numbers(column)
        levels = self.get_levels(column)
        is_formatted = np.array([bool(FORMATTED_NUMBER.fullmatch(level)) for level in levels])
        # Two levels, such as 3T and 7T, give the same model as two numbers.
        if len(set(levels)) > 2 and is_formatted.mean() > 0.5:
            index = int(np.argmax(is_formatted & ~is_number))
            raise self.create_error(
                index,
                f"has {levels[index]!r} as {column}: write numbers without units or thousands "
                "separators, or start the name of each category with a letter",
            )
        return levels

    def get_files(self, directory: Path) -> tuple[Path, ...]:
        files, first_indices = [], dict[str, int]()
        for index, cell in enumerate(self.get_cells("path")):
            path = directory / os.path.expanduser(cell)  # noqa: PTH111
            if not path.is_file():
                raise self.create_error(index, f"has the path {cell}, but {path} is not a file")
            first = first_indices.setdefault(os.path.abspath(path), index)  # noqa: PTH100
            if first != index:
                raise self.create_error(index, f"repeats {cell} of row {self.numbers[first]}")
            files.append(path)
        return tuple(files)


@dataclass(frozen=True)
class DesignFiles:
    """A validated design, and the file of each of its recordings."""

    design: Design
    files: tuple[Path, ...]

    def create_config(self, options: dict[str, Any]) -> FileConfig:
        """How to read the recordings, with the `sim.*` `options`."""
        for name in ("path", "group"):
            if options.get(name):
                raise SettingError(f"sim.{name} conflicts with study.design: remove it.")
        if options.get("agent") == "file":
            raise SettingError("sim.agent=file conflicts with study.design: join the files first.")
        if options.get("time_step") and self.design.time_steps:
            raise SettingError("sim.time_step conflicts with the design's column time_step.")
        return FileConfig.with_defaults(**options | {"path": self.files})


def read_design(
    table: "str | os.PathLike[str] | pd.DataFrame",
    covariates: Sequence[str] = (),
    encoding: str = "utf-8-sig",
) -> DesignFiles:
    """Validate a design table. Paths are relative to it; a DataFrame's to the working directory.

    Raises:
        DataError: For a missing file, a repeated path, a misspelt column or an empty cell. The
            message names the row.
    """
    if isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        cells, directory = _DesignTable(str(path), _read_rows(path, encoding)), path.parent
    else:
        texts = table.astype(object).where(table.notna(), "").map(str).to_numpy().tolist()
        rows = list(enumerate([list(map(str, table.columns)), *texts]))
        cells, directory = _DesignTable("the design", rows), Path()
    names = list(map(_normalize_name, covariates))
    for covariate, name in zip(covariates, names, strict=True):
        if name in (*REQUIRED_COLUMNS, *RESERVED_COLUMNS) or names.count(name) > 1:
            raise SettingError(
                f"study.covariates: /recordings already has a column {covariate!r}. Remove it from "
                "the list, or rename it in the design."
            )
    paths = tuple(map(escape_text, cells.get_cells("path")))
    design = Design(
        paths,
        cells.get_levels("subject"),
        cells.get_levels("condition"),
        {escape_text(name): cells.get_covariate(name) for name in covariates},
        cells.get_levels("site") if "site" in cells.names else (),
        cells.get_numbers("time_step", 0) if "time_step" in cells.names else (),
    )
    cells.check_spelling({*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, *names})
    return DesignFiles(design, cells.get_files(directory))


def _describe_duplicates(data: Trajectories) -> tuple[str, ...]:
    """A warning for each file with the same frames as an earlier one."""
    hashes = {source: hashlib.sha256() for source in data.sources}
    trajectories = np.split(data.frames, np.cumsum(data.lengths)[:-1])
    for source, frames in zip(data.sources, trajectories, strict=True):
        hashes[source].update(np.ascontiguousarray(frames).data)
    first_sources: dict[bytes, str] = {}
    return tuple(
        f"{source} has the same values as {first}, but counts as another recording."
        for source, each in hashes.items()
        if (first := first_sources.setdefault(each.digest(), source)) != source
    )


def read_study(listed: DesignFiles, config: FileConfig) -> tuple[Trajectories, Design]:
    """Read all recordings together. Their time steps may differ, and are added to the design."""
    from nisrun.io.recordings import read_recordings

    design, sources = listed.design, [escape_text(str(path)) for path in listed.files]
    subjects = dict(zip(listed.files, design.subjects, strict=True))
    data = read_recordings(config, file_subjects=subjects)
    indices = {source: index for index, source in enumerate(sources)}
    steps = tuple((data.source_time_steps or {}).get(source) or np.nan for source in sources)
    data = replace(data, time_unit="s") if design.time_steps else data
    duplicates = _describe_duplicates(data)
    data = replace(data, notes=data.notes + duplicates, warnings=data.warnings + duplicates)
    return data, replace(
        design,
        time_steps=design.time_steps or (steps if np.isfinite(steps).any() else ()),
        recording_indices=np.array([indices[source] for source in data.sources]),
    )
