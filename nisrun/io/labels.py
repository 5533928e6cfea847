"""A table with a row for each channel: its name, and perhaps its network and centroid."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.dialect import (
    find_separator,
    is_blank,
    is_comment,
    parse_number,
    sample_lines,
    split_fields,
)
from nisrun.io.messages import translate_read_errors
from nisrun.preprocessing.names import make_unique, normalize_text

NAME = re.compile(
    r"((roi|region|parcel|channel|label|full)[ _.]?)?name|labels?|roi|region|parcel|channel"
)
NUMBER = re.compile(
    r"((roi|region|parcel|channel)[ _.]?)?(label|id|index|number|no|code|value)|roi|"
)
NETWORK = re.compile(r"(\w+[ _.]?)?networks?([ _.]?(name|label))?|group|system|community|module")
SCHAEFER = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)(?:_|$)")


def parse_network(name: str) -> str:
    """The network in a name such as 7Networks_LH_Vis_1, or ""."""
    found = SCHAEFER.match(name)
    return found[1] if found else ""


@dataclass(frozen=True)
class Labels:
    source: str
    names: tuple[str, ...]
    codes: list[int]
    networks: dict[str, str]
    centroids: dict[str, list[float]]

    def assign(self, channels: list[str], named: bool) -> dict[str, str]:
        """Each channel's label: by name or region code, or else by position; empty if none fits."""
        by_name = {name.casefold(): name for name in self.names}
        if all(channel.casefold() in by_name for channel in channels):
            return {channel: by_name[channel.casefold()] for channel in channels}
        by_code: dict[float, str] = dict(zip(self.codes, self.names, strict=False))
        codes = list(map(parse_number, channels))
        is_range = codes == list(range(1, len(codes) + 1))
        # Codes 1 to 100 alone are more likely a smaller atlas than a part of this one.
        if (is_range and len(codes) == max(by_code, default=0)) or (
            named and not is_range and by_code.keys() >= set(codes)
        ):
            return {
                name: by_code.get(code, name) for name, code in zip(channels, codes, strict=True)
            }
        if len(channels) != len(self.names):
            return {}
        labels = dict(zip(channels, self.names, strict=True))
        if moved := [c for c, label in labels.items() if by_name.get(c.casefold(), label) != label]:
            raise DataError(
                f"{self.source} names only some of the channels, and has {moved[0]} at another "
                "index: give it the channels' own names, or their order."
            )
        return labels


def _read_rows(path: Path, config: FileConfig) -> tuple[list[str], list[list[str]]]:
    """The header in lower case, blank if there is none, and the rows under it, equally wide."""
    with translate_read_errors(path, "a table of labels"):
        texts = path.read_text(encoding=config.encoding).split("\n")
    texts = [text for text in texts if not (is_blank(text) or is_comment(text))]
    if not texts:
        raise DataError(f"{path} has no labels.")
    samples = sample_lines(texts)
    separator = find_separator(samples)
    if separator == " " and not all(re.match(r"\s*\d+\s", text) for text in samples):
        separator = "\t"  # one name on each line, perhaps of several words
    rows = [[normalize_text(cell) for cell in split_fields(text, separator)] for text in texts]
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    for i, row in enumerate(rows[:-1][:20]):
        if any(NAME.fullmatch(cell.casefold()) for cell in row):
            return [cell.casefold() for cell in row], rows[i + 1 :]
    return [""] * width, rows


def read_labels(path: Path, config: FileConfig) -> Labels:
    header, rows = _read_rows(path, config)
    numbers = np.array([[parse_number(cell) for cell in row] for row in rows])
    filled = np.array(rows) != ""
    words = np.flatnonzero((np.isnan(numbers) & filled).mean(axis=0) > 0.5).tolist()
    if not words:
        raise DataError(f"{path} has no column of channel names.")
    named = max(words, key=lambda i: (bool(NAME.fullmatch(header[i])), "name" in header[i], -i))
    if not filled[:, named].all():
        raise DataError(f"{path} has no name in row {filled[:, named].argmin() + 1} of its labels.")
    counts = [i for i, title in enumerate(header) if NUMBER.fullmatch(title) and (title or not i)]
    code_column = next((i for i in counts if (numbers[:, i] % 1 == 0).all()), None)
    order = (
        range(len(rows)) if code_column is None else np.argsort(numbers[:, code_column]).tolist()
    )
    kept = [i for i in order if rows[i][named].casefold() not in ("background", "unknown", "???")]
    rows_of = dict(zip(make_unique(rows[i][named] for i in kept), kept, strict=True))

    networks = [i for i, title in enumerate(header) if NETWORK.fullmatch(title)]
    networks.sort(key=lambda i: i not in words)
    xyz = next((letters for letters in ("ras", "xyz") if set(letters) <= set(header)), "")
    axes = [header.index(letter) for letter in xyz]
    for row, axis in product(kept, axes):
        if not np.isfinite(numbers[row, axis]):
            raise DataError(
                f"{path} has {rows[row][axis]!r} as a coordinate of {rows[row][named]}, which is "
                "not a plain number."
            )
    return Labels(
        source=str(path),
        names=tuple(rows_of),
        codes=[] if code_column is None else [int(numbers[i, code_column]) for i in kept],
        networks={name: rows[i][networks[0]] for name, i in rows_of.items() if networks},
        centroids={name: numbers[i, axes].tolist() for name, i in rows_of.items() if axes},
    )
