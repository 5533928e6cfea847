"""The subject of each file. Names omit what all paths share, so that conditions can be paired."""

import re
from itertools import takewhile
from pathlib import Path

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.registry import find_suffix

BIDS_SUBJECT = re.compile(r"(?<![A-Za-z0-9])sub-[A-Za-z0-9]+")


def _count_common_prefix(lists: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))))


def list_relative_names(paths: list[Path]) -> list[str]:
    """Each path below the common directory; without its suffix, unless only that differs."""
    parts = [list(path.absolute().parts) for path in paths]
    depth = _count_common_prefix([each[:-1] for each in parts])
    names = ["/".join(each[depth:]) for each in parts]
    stems = [
        name[: -len(find_suffix(path))] or name for name, path in zip(names, paths, strict=True)
    ]
    return stems if len(set(stems)) == len(set(names)) else names


def shorten_names(names: list[str]) -> list[str]:
    """Each name without the words that all start or end with: s01 for s01_bold.

    A bare number keeps the word before it, which says what it counts: patient_1 is not control_1.
    """
    distinct = list(dict.fromkeys(names))
    if len(distinct) == 1:
        words = distinct[0].split("_")
        return [next((w for w in words if re.fullmatch(r"[A-Za-z]+-?\d+", w)), names[0])] * len(
            names
        )
    split = [re.split(r"([/_\-. ]+)", name) for name in distinct]
    start = _count_common_prefix(split)
    end = _count_common_prefix([words[start:][::-1] for words in split])
    if all("".join(words[start : start + 1]).isdecimal() for words in split):
        start = max(start - 2, 0)
    short = ["".join(words[start : len(words) - end]).strip("/_-. ") for words in split]
    is_unique = all(short) and len(set(short)) == len(short)
    return list(
        map(dict(zip(distinct, short if is_unique else distinct, strict=True)).__getitem__, names)
    )


def _find_bids_subjects(paths: list[Path]) -> list[str]:
    """Empty unless every path has one. A single directory such as sub-study names no subject."""
    found = [BIDS_SUBJECT.findall(path.absolute().as_posix()) for path in paths]
    subjects = [labels[-1] for labels in found] if all(found) else []
    is_stated = subjects and (subjects[0] in paths[0].name or subjects[0][-1].isdigit())
    return subjects if is_stated or len(set(subjects)) > 1 else []


def find_subjects(
    paths: list[Path], names: list[str], config: FileConfig
) -> tuple[list[str], bool]:
    """The subject of each file, and whether `config.group` or a BIDS name states it.

    Args:
        names: The `list_relative_names` of `paths`.
    """
    if pattern := config.group_pattern:
        matches = [re.search(pattern, path.as_posix()) for path in paths]
        if None in matches:
            raise DataError(f"sim.group={pattern} does not match {paths[matches.index(None)]}.")
        return ["/".join(filter(None, m.groups())) or m[0] for m in matches if m], True
    if config.group == "folder":
        return shorten_names(list_relative_names([path.absolute().parent for path in paths])), True
    if config.group is None and (subjects := _find_bids_subjects(paths)):
        return subjects, True
    return shorten_names(names), config.group_column is not None
