"""The composition of the macro variables: channels, channel groups and discrete states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from nisrun.io.messages import format_count
from nisrun.report.blocks import Cell, Section, ShadedCell, Table
from nisrun.report.formatting import describe_truncation, format_number
from nisrun.storage.records import JobRecord

MAX_CHANNELS, MAX_VARIABLES, MAX_GROUPS, MAX_STATES = 20, 8, 16, 32
NO_GRADIENTS = "The encoder has no gradients, so its variables have no attributions."


@dataclass(frozen=True)
class AttributionColumns:
    """The columns of an attribution table.

    Attributes:
        means: [condition, row], the means over the macro variables, shown as bars.
        variables: [variable, row], single macro variables, shown as a heat map.
    """

    mean_labels: list[str]
    means: NDArray
    variables: NDArray

    def rank_rows(self) -> NDArray:
        """The indices of the MAX_CHANNELS rows with the largest mean, in descending order."""
        return np.argsort(-self.means.max(0), kind="stable")[:MAX_CHANNELS]


def normalize_attributions(attributions: NDArray) -> NDArray:
    """Scale each row of [variable, channel] `attributions` to sum to 1. A zero row stays 0."""
    finite = np.nan_to_num(attributions, posinf=0)
    totals = finite.sum(1, keepdims=True)
    return finite / np.where(totals > 0, totals, 1)


def compute_channel_shares(record: JobRecord) -> AttributionColumns:
    """Each channel's share of the attributions. A contrast has a mean for each condition."""
    first = normalize_attributions(record.arrays["attributions"])
    if "attributions_second" in record.arrays:
        second = normalize_attributions(record.arrays["attributions_second"])
        means = np.stack([first.mean(0), second.mean(0)])
        return AttributionColumns(["First condition", "Second condition"], means, first[:0])
    variables = first[: MAX_VARIABLES if len(first) > 1 else 0]
    return AttributionColumns(["Mean"], first.mean(0, keepdims=True), variables)


def _shade_cells(
    values: NDArray, kind: Literal["bar", "heat"], number_format: str
) -> list[list[Cell]]:
    """The cells of [row, column] `values`, shaded relative to their maximum."""
    maximum = values.max(initial=0) or 1
    return [
        [ShadedCell(format_number(value, number_format), value / maximum, kind) for value in row]
        for row in values
    ]


def _build_ranked_table(
    title: str, labels: dict[str, Sequence[str]], columns: AttributionColumns, number_format: str
) -> Table:
    """The top rows of `columns`, after the text columns `labels`, which are keyed by heading."""
    order, row_count = columns.rank_rows(), columns.means.shape[1]
    bars = _shade_cells(columns.means.T[order], "bar", number_format)
    heat_map = _shade_cells(columns.variables.T[order], "heat", number_format)
    cells = [
        [*(texts[index] for texts in labels.values()), *bar_cells, *heat_cells]
        for index, bar_cells, heat_cells in zip(order, bars, heat_map, strict=True)
    ]
    variable_labels = [f"y{index + 1}" for index in range(len(columns.variables))]
    notes = [f"The top {len(order)} of {row_count:,}."] if len(order) < row_count else []
    header = [*labels, *columns.mean_labels, *variable_labels]
    return Table(header, cells, title, notes, len(labels))


def _build_group_table(channel_groups: list[str], shares: AttributionColumns) -> Table:
    names = list(dict.fromkeys(channel_groups))
    membership = np.array(channel_groups)[:, None] == np.array(names)  # [channel, group]
    weights = membership / membership.mean(0)
    columns = replace(shares, means=shares.means @ weights, variables=shares.variables @ weights)
    labels: dict[str, Sequence[str]] = {
        "Group": [name or "(none)" for name in names],
        "Channels": [str(count) for count in membership.sum(0)],
    }
    title = "By group: share per channel, where 1 is average"
    return _build_ranked_table(title, labels, columns, ".2f")


def _build_attribution_section(record: JobRecord) -> Section:
    if not len(record.arrays["attributions"]):
        return Section("Attributions of the macro variables", NO_GRADIENTS)
    shares, channels = compute_channel_shares(record), record.texts["channels"]
    groups = record.texts.get("channel_groups")
    tables = [_build_group_table(groups, shares)] if groups else []
    title = f"By channel: an even share is {1 / len(channels):.1%}"
    tables.append(_build_ranked_table(title, {"Channel": channels}, shares, ".1%"))
    text = (
        "Each channel's share of a macro variable's absolute integrated gradients, on held-out "
        "states."
    )
    variable_count, q = len(record.arrays["attributions"]), record.tables["summary"][0]["q"]
    if q > 1:
        averaged = f"the first {variable_count} of {q}" if variable_count < q else f"all {q}"
        text += (
            f" Bars are means over {averaged} variables. Any invertible mixture of the "
            "variables would predict as well, so a single variable is a convention, not a finding."
        )
    return Section("Attributions of the macro variables", text, tables=tables)


def _format_states(states: NDArray, channels: list[str]) -> str:
    """Binary [state, channel] `states`, each as the names of its active channels."""
    active = sorted(np.flatnonzero(state > 0.5).tolist() for state in states)
    names = ["+".join(channels[index] for index in indices) or "(all off)" for indices in active]
    if len(names) > MAX_STATES:
        names[MAX_STATES:] = [f"and {len(names) - MAX_STATES} more"]
    return ", ".join(names)


def _build_state_group_section(record: JobRecord) -> Section:
    states, groups, matrix = (
        record.arrays[f"states/{name}"] for name in ("micro", "group", "matrix")
    )
    group_count, row = int(groups.max()) + 1, record.tables["summary"][0]
    shown = range(min(group_count, MAX_GROUPS))
    header = ["Group", "Micro states, by the channels that are on"]
    cells: list[list[Cell]] = [
        [str(group + 1), _format_states(states[groups == group], record.texts["channels"])]
        for group in shown
    ]
    notes = describe_truncation(group_count, MAX_GROUPS)
    if matrix.shape == (group_count, group_count):  # a group never seen as a cause has no row
        probabilities = _shade_cells(matrix[:MAX_GROUPS, :MAX_GROUPS], "heat", ".2f")
        cells = [labels + shaded for labels, shaded in zip(cells, probabilities, strict=True)]
        header += [f"→ {group + 1}" for group in shown]
        notes.insert(0, "→ is the probability of each next group.")
    text = (
        f"The model partitions {format_count(len(states), 'state')} into "
        f"{format_count(group_count, 'group')}. EI is {format_number(row['ei_bits_macro'])} bits "
        f"for the groups, and {format_number(row['ei_bits_micro'])} bits for the states."
    )
    table = Table(header, cells, notes=notes, text_column_count=2)
    return Section("Learned groups of states", text, tables=[table])


def build_attribution_sections(record: JobRecord) -> Iterator[Section]:
    if "states/group" in record.arrays:
        yield _build_state_group_section(record)
    yield _build_attribution_section(record)
