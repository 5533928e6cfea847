"""Formatting of errors and notes about input data."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import SupportsInt

MAX_LISTED_ITEMS = 6


def format_list(items: Iterable[object], limit: int = MAX_LISTED_ITEMS) -> str:
    """The first `limit` items, and the count of the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def format_count(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def format_shape(shape: Iterable[int]) -> str:
    return " × ".join(f"{size:,}" for size in shape)


def format_option(key: str, value: str | Sequence[str]) -> str:
    """`sim.key=value`, quoted where Hydra or the shell needs it."""
    words = [value] if isinstance(value, str) else value
    if len(words) > 12:
        return f"sim.{key} with their names"
    text = ",".join(w if re.fullmatch(r"[A-Za-z0-9_./*?:+-]+", w) else f'"{w}"' for w in words)
    option = f"sim.{key}={text}" if len(words) == 1 else f"sim.{key}=[{text}]"
    return f"'{option}'" if re.search(r'["*?]', option) else option


class Notes:
    """One sentence for each kind of event in a reading, whatever the number of files.

    A sentence is a warning if reading dropped or changed data that no option named.
    """

    def __init__(self) -> None:
        self._items: dict[tuple[str, bool, int], dict[object, None]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(
        self,
        template: str,
        items: Iterable[object],
        *,
        warn: bool = True,
        limit: int = MAX_LISTED_ITEMS,
    ) -> None:
        """Extend the list that replaces the `{}` of `template`, and shows `limit` items."""
        for item in items:
            self._items.setdefault((template, warn, limit), {})[item] = None

    def add_sentence(self, sentence: str, *, warn: bool = True) -> None:
        self.add(sentence.replace("{", "{{").replace("}", "}}"), [""], warn=warn)

    def add_count(self, template: str, count: SupportsInt, noun: str) -> None:
        """Increase the total that replaces the `{}` of `template`, which is a warning."""
        self._counts[template, noun] += int(count)

    def format_sentences(self, *, only_warnings: bool = False) -> tuple[str, ...]:
        lists = self._items.items()
        totals = self._counts.items()
        return (
            *(
                t.format(format_list(items, limit))
                for (t, warn, limit), items in lists
                if warn >= only_warnings
            ),
            *(t.format(format_count(count, noun)) for (t, noun), count in totals if count),
        )
