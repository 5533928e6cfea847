"""The elements of a report page. The templates escape all of their text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from markupsafe import Markup


@dataclass(frozen=True)
class LegendEntry:
    """One entry of a chart's legend, rendered in HTML so that a long label wraps.

    Attributes:
        line_style: A CSS border style, or "none".
        marker: The character that represents the line's marker, or "".
    """

    label: str
    color: str
    line_style: str
    marker: str


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup
    legend: list[LegendEntry]
    caption: str


@dataclass(frozen=True)
class ShadedCell:
    """A table cell whose background is a bar or a heat-map color, with `intensity` in [0, 1]."""

    text: str
    intensity: float
    kind: Literal["bar", "heat"]


type Cell = str | ShadedCell


@dataclass(frozen=True)
class Table:
    """A table whose first `text_column_count` columns are text, and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    title: str = ""
    notes: Sequence[str] = ()
    text_column_count: int = 1
    highlighted_rows: Sequence[int] = ()


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    list_items: Sequence[str] = ()
    code_lines: Sequence[str] = ()


class Fact(NamedTuple):
    """One labelled value of a headline."""

    label: str
    value: str
    remark: str


@dataclass(frozen=True)
class Headline:
    """The main result. `css_class` is a verdict, `failed` or `plain`."""

    title: str
    css_class: str
    reason: str
    facts: Sequence[Fact] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    """The content of the report of one job or of a sweep."""

    description: str
    headline: Headline
    sections: list[Section] = field(default_factory=list)
