"""Normalisation and matching of column names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase


def normalize_text(text: str) -> str:
    """NFC form, with each run of whitespace as one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def make_unique(names: Iterable[str]) -> tuple[str, ...]:
    """The names, with the second occurrence of one as `name#2`."""
    counts: Counter[str] = Counter()
    unique = []
    for name in names:
        counts[name] += 1
        unique.append(name if counts[name] == 1 else f"{name}#{counts[name]}")
    return tuple(unique)


def compute_natural_key(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts run2 before run10."""
    parts = re.split(r"([0-9]+)", str(name).casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], str(name)


def find_channel_indices(expected: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """The index in `names` of each expected name: an exact match, or else one in any case."""
    index_of = {fold(name): i for fold in (str.casefold, str) for i, name in enumerate(names)}
    return [index_of.get(name, index_of.get(name.casefold())) for name in expected]


def match_pattern(pattern: str, names: Sequence[str]) -> list[int]:
    """The indices of an exact match, or else of matches in any case, or else of glob matches."""
    if pattern in names:
        return [names.index(pattern)]
    pattern, folded = normalize_text(pattern).casefold(), [name.casefold() for name in names]
    equal = [i for i, name in enumerate(folded) if name == pattern]
    stems = (re.sub(r"#\d+$", "", name) for name in folded)  # a glob also matches `name#2`
    return equal or [i for i, stem in enumerate(stems) if fnmatchcase(stem, pattern)]
