"""Delimited text, plain or compressed, and the sheets of xlsx workbooks."""

import warnings
from importlib import import_module
from io import StringIO
from itertools import islice, takewhile
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.dataframes import convert_columns, find_id_columns, is_transposed, normalize_names
from nisrun.io.dialect import Layout, find_layout, is_blank, is_comment
from nisrun.io.messages import import_extra, translate_read_errors
from nisrun.io.molecular import DIRECTIVE, read_molecular_table
from nisrun.io.registry import COMPRESSION_MODULES
from nisrun.io.table import INDEX, Table, check_size, list_numbers
from nisrun.preprocessing.notes import format_count, format_list

HEAD_LINES, HEAD_BYTES = 200, 20_000
SMALL_BYTES = 10_000_000  # up to here, parsing in one piece is faster and costs little memory


def _open_text(content: Path | str, config: FileConfig) -> IO[str]:
    if isinstance(content, str):
        return StringIO(content)
    module = import_module(COMPRESSION_MODULES.get(content.suffix.lower(), "io"))
    return module.open(content, "rt", encoding=config.encoding)


def _fit_header(source: str, layout: Layout, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """`frame` without the empty columns that trailing separators leave, and its names."""
    names, width = list(layout.header or ()), frame.shape[1]
    while names and not names[-1]:
        names.pop()
    while width > max(len(names), 1) and frame.iloc[:, width - 1].isna().all():
        width -= 1
    names += list(layout.header or ())[len(names) : width]
    if names and len(names) not in (width, width - 1):
        raise DataError(
            f"{source} has {len(names)} names in its header but {width} fields in its first row: "
            "look for a stray separator, or add sim.header=false if that line is a title."
        )
    names = normalize_names([""] * (width - len(names)) + names) if names else []
    return (frame if width == frame.shape[1] else frame.iloc[:, :width]), names


def _parse_table(content: Path | str, source: str, config: FileConfig) -> Table:
    """An empty row between rows of data is a lost frame, unless every other line is empty."""
    with _open_text(content, config) as file:
        head = [*file.readlines(HEAD_BYTES), *islice(file, 20)]
        if any(map(DIRECTIVE.match, head)):
            return read_molecular_table([*head, *file], source)
    layout = find_layout(source, head[:HEAD_LINES], config)
    size = len(content) if isinstance(content, str) else content.stat().st_size
    shape, transposed = (int(size / layout.line_bytes), layout.width), is_transposed(source, config)
    check_size(source, shape[transposed], shape[not transposed], config)

    def parse(skipped: int | list[int], text_columns: list[int]) -> tuple[pd.DataFrame, list[str]]:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                StringIO(content) if isinstance(content, str) else content,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                header=None,
                skiprows=skipped,
                skip_blank_lines=False,
                skipinitialspace=layout.padded,  # which slows pandas by a fifth
                comment="#" if layout.separator == " " else None,
                converters=dict.fromkeys(text_columns, str),
                encoding=config.encoding,
                low_memory=size > SMALL_BYTES,
            )
        return _fit_header(source, layout, frame)

    has_row_names = len(layout.header or ()) == layout.width - 1
    header = [""] * has_row_names + (layout.header or list_numbers(layout.width))
    ids = find_id_columns(normalize_names(header), config) if config.id_columns else []
    table = convert_columns(*parse(layout.skip, ids), source, config, layout.decimal)
    if np.isnan(table.values[np.isnan(table.values[:, -1])]).all(axis=1).any():
        with _open_text(content, config) as file:
            lines = list(islice(enumerate(file), layout.skip, None))
        skipped = [i for i, _ in takewhile(lambda line: is_blank(line[1]), reversed(lines))]
        skipped += [i for i, text in lines if is_comment(text)]
        if not any(text.strip() for _, text in lines[1::2]):
            skipped += [i for i, _ in lines[1::2]]
        if skipped:
            parsed = parse([*range(layout.skip), *skipped], ids)
            table = convert_columns(*parsed, source, config, layout.decimal)
    if layout.title_count:
        count = format_count(layout.title_count, "line")
        table.notes.append(f"Skipped {count} of titles, comments or units.")
    return _transpose_table(table) if transposed else table


def _transpose_table(table: Table) -> Table:
    """Rows become channels, named by the first column of text."""
    if table.errors:
        raise DataError(next(iter(table.errors.values())))
    frames = [i for i, name in enumerate(table.names) if i not in table.texts and name != INDEX]
    names = next((cells.tolist() for cells in table.texts.values()), ())
    return Table(table.values[:, frames].T, names, notes=table.notes)


def read_text(path: Path, config: FileConfig) -> Table:
    with translate_read_errors(path, "a table with the same number of fields in every row"):
        return _parse_table(path, str(path), config)


def read_xlsx(path: Path, config: FileConfig) -> Table:
    """The sheet that `config.variable` names, or the only one with cells, parsed as text is."""
    import_extra("openpyxl", "tables")
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    chosen = [name for name in names if config.variable in ((), (name,))]
    if len(chosen) != 1:
        raise DataError(f"{path} has the sheets {format_list(names)}: add sim.variable=SHEET.")
    sheet = sheets[chosen[0]]
    text = sheet.loc[:, (sheet != "").any()].to_csv(sep="\t", header=False, index=False)
    return _parse_table(
        text, str(path), config.model_copy(update={"separator": "tab", "decimal": None})
    )
