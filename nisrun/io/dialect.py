"""The layout of a text table: its separator, decimal mark, header and first row of data."""

import csv
import re
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import NamedTuple

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.table import MISSING

SEPARATORS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}
SAMPLE_COLUMNS = 16  # columns enough to tell a row of names from a row of values

# Loosely a number, date or truth value: one that is badly written still marks a row of data.
VALUE = re.compile(
    r"[-+−(]?[.,]?\d[\d.,\s']*(e[-+]?\d+)?[-)%]?|\d+[-/:]\d+([-/:.,+\sTZ]\d*)*|[-+]?inf|true|false",
    re.IGNORECASE,
)
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
UNIT = re.compile(r"[(\[].*[)\]]|")


class Line(NamedTuple):
    number: int
    text: str


@dataclass(frozen=True)
class Layout:
    """`skip` lines come before the data; `title_count` of them are neither blank nor the header.

    In a `padded` file some fields start with a space.
    """

    separator: str
    padded: bool
    decimal: str
    header: list[str] | None
    width: int
    skip: int
    title_count: int
    line_bytes: float


def split_fields(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = " ".join(text.split())
    if '"' not in text:
        return text.rstrip("\n").split(separator)
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


def parse_number(cell: str) -> float:
    """NaN if `cell` is not a number, with either decimal mark."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return float("nan")


def is_blank(text: str) -> bool:
    return not text.strip(' \t\n,;|"')


def is_comment(text: str) -> bool:
    return text.startswith("#") and not SPREADSHEET_ERROR.match(text)


def sample_lines(lines: list[str]) -> list[str]:
    """Three lines from well below any title and above any footer."""
    return [lines[(len(lines) * tenth) // 10] for tenth in (5, 7, 8)]


def find_separator(texts: list[str]) -> str:
    bare = [re.sub(r'"[^"]*"', "", text) for text in texts]
    common = (mark for mark in SEPARATORS.values() if sum(mark in text for text in bare) >= 2)
    return next(common, " ")


def _find_decimal(source: str, lines: list[Line], separator: str, config: FileConfig) -> str:
    if config.decimal:
        return "," if config.decimal == "comma" else "."
    sign = '"' if separator == "," else ","
    if separator != ";" and not any(sign in line.text for line in lines):
        return "."
    cells = [
        cell.strip()
        for line in lines[:50]
        for cell in split_fields(line.text, separator)[: 2 * SAMPLE_COLUMNS]
    ]
    marked = [cell for cell in cells if re.fullmatch(r"[-+−]?\d*[.,]\d+([eE][-+]?\d+)?", cell)]
    unambiguous = [
        cell for cell in marked if not re.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}", cell)
    ]
    if marked and not unambiguous and (separator == ";" or any("," in cell for cell in marked)):
        raise DataError(
            f"{source} has numbers such as {marked[0]}, where the mark may be for decimals or for "
            f"thousands: add sim.decimal={'comma' if ',' in marked[0] else 'point'}, or save it "
            "without thousands separators."
        )
    return "," if 2 * sum("," in cell for cell in unambiguous) > len(unambiguous) else "."


class _RowClassifier:
    """Distinguishes rows of names from rows of values, by the types in sample rows."""

    def __init__(self, source: str, samples: list[str], separator: str, config: FileConfig):
        self.source, self.separator = source, separator
        self.missing = MISSING | {mark.casefold() for mark in config.missing}
        rows = [split_fields(text, separator) for text in samples]
        self.width = sorted(map(len, rows))[1]
        self.samples = [[cell.strip() for cell in row[:SAMPLE_COLUMNS]] for row in rows]
        columns = enumerate(zip(*self.samples, strict=False))
        self.numeric = [i for i, cells in columns if not all(map(self.is_word, cells))]

    def is_word(self, cell: str) -> bool:
        return not VALUE.fullmatch(cell) and cell.casefold() not in self.missing

    def split_line(self, line: Line) -> list[str]:
        """A comment may be a header, as NumPy (`# a b`) and AFNI (`#1 #2`) write them."""
        if is_comment(line.text):
            cells = split_fields(line.text.lstrip("# "), self.separator)
            return [cell.strip().removeprefix("#") for cell in cells]
        return [cell.strip() for cell in split_fields(line.text, self.separator)]

    def count_cells(self, cells: list[str]) -> tuple[int, int]:
        filled = [cells[i] for i in self.numeric if i < len(cells) and cells[i]]
        words = sum(map(self.is_word, filled))
        return words, len(filled) - words

    def is_header(self, cells: list[str]) -> bool:
        """Whether there is a name for most columns, as a title has not."""
        if 2 * sum(map(bool, cells)) <= self.width and cells[:1] != [""]:
            return False
        if any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells[:SAMPLE_COLUMNS]):
            return False
        row_names = len(cells) == self.width - 1 and not re.search("[.,]", self.samples[0][0])
        return len(cells) == self.width or row_names

    def is_numeric_header(self, line: Line) -> bool:
        """Whether a first row that is mostly numbers, such as `time,1,2,3`, is a header."""
        cells = self.split_line(line)
        words, _ = self.count_cells(cells)
        texts = [cell for cell in cells[:SAMPLE_COLUMNS] if VALUE.fullmatch(cell)]
        numbers = list(map(parse_number, texts))
        steps = {round(b - a, 9) for a, b in pairwise(numbers)}
        has_fractions = all(any(parse_number(c) % 1 > 0 for c in row) for row in self.samples)
        is_plain = all(text.isdecimal() for text in texts)
        is_short = all(re.fullmatch(r"\d+([.,]0)?", text) for text in texts)
        counts = is_short and steps == {1} and numbers[0] <= 1
        if (words and is_short) or (counts and (len(texts) > 3 or (is_plain and has_fractions))):
            return True
        is_monotone = bool(steps) and (min(steps) > 0 or max(steps) < 0)
        are_codes = is_short and len(set(numbers)) == len(texts) > (2 if is_monotone else 3)
        is_grid = len(texts) > 3 and len(steps) == 1 and is_monotone
        if not (words or (has_fractions and (are_codes or is_grid))):
            return False
        raise DataError(
            f"Line {line.number + 1} of {self.source} ({line.text.strip():.40}) may be names or "
            "values: add sim.header=true or sim.header=false."
        )


def _choose_header(rows: list[list[str]]) -> list[str]:
    """The row with the most different names, or as many rows joined as it takes to differ."""
    ranks = [
        (len({cell for cell in row if not UNIT.fullmatch(cell)}), i) for i, row in enumerate(rows)
    ]
    best = rows[max(ranks)[1]]
    width = max(i for i, cell in enumerate(best) if cell) + 1 if any(best) else 0
    complete = takewhile(lambda row: all(row[1:width]), reversed(rows))
    levels = list(complete) if len(set(best[:width])) < width else []
    for depth in range(2, len(levels) + 1):
        joined = [
            ".".join(filter(None, cells)) for cells in zip(*reversed(levels[:depth]), strict=False)
        ]
        if len(set(joined[:width])) == width:
            return joined
    return best


def find_layout(source: str, texts: list[str], config: FileConfig) -> Layout:
    """The layout of the table that starts with the lines `texts`."""
    head = [Line(number, text) for number, text in enumerate(texts) if not is_blank(text)]
    lines = [line.text for line in head if not is_comment(line.text)]
    error = DataError(f"{source} has no rows of numbers.")
    if not lines:
        raise error
    samples = sample_lines(lines)
    separator = SEPARATORS[config.separator] if config.separator else find_separator(samples)
    rows = _RowClassifier(source, samples, separator, config)
    if not rows.numeric:
        raise error

    start = 0  # the data start below the last line of words above the first full row
    above: list[tuple[Line, list[str]]] = []
    for position, line in enumerate(head):
        cells = rows.split_line(line)
        words, values = rows.count_cells(cells)
        full = 2 * values > len(rows.numeric) and 2 * len(cells) > rows.width
        if full and not words and not is_comment(line.text):
            break
        under_header = any(rows.is_header(names) for _, names in above)
        if is_comment(line.text) or (any(cells) and words > values - (not under_header)):
            start = position + 1
            above.append((line, cells))
    if start == len(head):
        raise error

    named = [cells for _, cells in above if rows.is_header(cells)]
    header = _choose_header(named) if named and config.header is not False else None
    if header is None and config.header is not False:
        cells = above[-1][1] if above and not is_comment(above[-1][0].text) else []
        if separator != " " and sum(map(bool, cells)) > 2:
            header = cells  # of the wrong length, which is reported once the data are read
        elif config.header or rows.is_numeric_header(head[start]):
            header, start = rows.split_line(head[start]), start + 1
    if start == len(head):
        raise error
    return Layout(
        separator=separator,
        padded=any(f"{separator} " in separator + line.text for line in head[start:]),
        decimal=_find_decimal(source, head[start:], separator, config),
        header=header,
        width=rows.width,
        skip=head[start].number,
        title_count=start - (header is not None),
        line_bytes=sum(map(len, samples)) / len(samples),
    )
