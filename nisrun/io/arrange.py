"""From Tables to Recordings: rows are put in time order, in runs, and broken at gaps."""

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.core.types import Indices
from nisrun.io.axes import check_time_axis
from nisrun.io.columns import RoleAssigner, Roles
from nisrun.io.labels import Labels
from nisrun.io.long_tables import check_not_long, join_agents, read_ids
from nisrun.io.table import INDEX, Table, list_numbers
from nisrun.io.time_index import ROW_INDEX, find_counters, find_gaps, is_evenly_spaced, read_time
from nisrun.preprocessing.names import match_pattern
from nisrun.preprocessing.notes import Notes, format_option
from nisrun.preprocessing.recording import Floats, Recording, Run

LAYOUT_CHECKS = 3  # the tables whose layout is checked; the rest must have the same columns


def _read_runs(table: Table, config: FileConfig) -> tuple[Indices, Indices, list[Run]]:
    """The rows that belong to a run, the index of each one's run, and the runs."""
    rows = np.arange(len(table.values))
    if table.lengths:
        if config.id_columns:
            raise DataError(
                f"Columns for sim.trajectory, agent or group do not apply to {table.source}, "
                "which has an axis of trajectories."
            )
        runs = [Run(table.source, name) for name in list_numbers(len(table.lengths))]
        return rows, np.repeat(np.arange(len(runs)), table.lengths), runs
    if not config.id_columns:
        return rows, np.zeros_like(rows), [Run(table.source, "")]
    is_empty = np.isnan(table.values).all(axis=1)
    for cells in table.texts.values():
        is_empty &= cells == ""
    rows = rows[~is_empty]
    group = table.find_columns(filter(None, [config.group_column]), "group")[:1]
    columns = list(dict.fromkeys(group + table.find_columns(config.trajectory, "trajectory")))
    indices, names = read_ids(table, columns, rows)
    runs = [Run(table.source, name) for name in names]
    if group:
        subjects, subject_names = read_ids(table, group, rows)
        for run, first in zip(runs, np.unique(indices, return_index=True)[1], strict=True):
            run.subject = subject_names[subjects[first]]
    return rows, indices, runs


def _order_rows(
    table: Table, roles: Roles, time: Floats, runs: Indices, config: FileConfig, notes: Notes
) -> Indices:
    """The order of the rows by run, and by `time` where its values settle that.

    They do if sorting makes an even grid that is no finer than the steps in file order. A clock
    that restarts leaves the file order. A row index may be anything, so it reorders nothing.
    """
    order = np.argsort(runs, kind="stable")
    inside = np.diff(runs[order]) == 0
    steps = np.diff(time[order])[inside]
    if (steps > 0).all():
        return order
    by_time = np.lexsort((time, runs))
    if config.agent_column:
        return by_time
    names = [table.names[i] for i in roles.time] or ["time"]
    is_row_index = not config.time and any(
        ROW_INDEX.fullmatch(table.names[i].casefold()) or table.names[i] == INDEX
        for i in roles.time
        if i not in table.dates
    )
    sorted_steps = np.diff(time[by_time])[inside]
    advances = (steps > 0).mean() > 0.66
    if advances:
        can_sort = bool(np.median(sorted_steps) > 0.9 * np.median(steps))
    else:
        can_sort = bool(config.time or (steps <= 0).all()) or is_evenly_spaced(time[by_time])
    if can_sort and not is_row_index and (sorted_steps == 0).mean() < 0.05:
        notes.add("Sorted the rows by {}.", names if (by_time != order).any() else ())
        return by_time
    if advances and (not is_row_index or (sorted_steps == 0).any()):
        return order
    raise DataError(
        f"Column {' and '.join(names)} of {table.source} looks like a time but does not advance: "
        "name the ids of a long table with sim.agent or sim.trajectory, or add "
        f"{format_option('time', names)} to sort by it, {format_option('drop', names)} to "
        "exclude it, or sim.time=false to keep the rows in their order."
    )


def _mask_unlikely_points(table: Table, roles: Roles, notes: Notes) -> Floats:
    values = table.values.copy() if roles.likelihoods else table.values
    for column, coordinates, threshold in roles.likelihoods:
        rows = np.flatnonzero(values[:, column] < threshold)
        values[np.ix_(rows, coordinates)] = np.nan
        template = (
            f"Took {{}} with a likelihood under {threshold:g} as missing (sim.min_likelihood)."
        )
        notes.add_count(template, len(rows), "point")
    return values


def _arrange_table(
    table: Table,
    roles: Roles,
    located: tuple[Indices, Indices, list[Run]],
    config: FileConfig,
    notes: Notes,
    is_leading: bool,
) -> tuple[Recording, list[str]]:
    """The recording in `table`, and the channels of agents that were excluded from it."""
    rows, run_indices, runs = located
    time, unit = (None if config.time is False else table.times), table.time_unit
    if roles.time:
        time, unit = read_time(table, roles.time)
    if time is not None:
        has_time = np.isfinite(time[rows])
        if not has_time.any():
            raise DataError(
                f"The time column of {table.source} is empty: exclude it with sim.drop."
            )
        has_values = ~np.isnan(table.values[rows[~has_time]]).all(axis=1)
        notes.add_count("Skipped {} without a time.", has_values.sum(), "row")
        rows, run_indices = rows[has_time], run_indices[has_time]
        time = time[rows]
    elif config.agent_column:
        raise DataError(f"{table.source} has agents but no time: name its column with sim.time.")
    is_declared = config.agent_column or config.trajectory or table.lengths or config.time is False
    if not (is_declared or table.only_channels) and (is_leading or roles.time or roles.named_ids):
        check_not_long(table, rows, run_indices, time, roles.id_candidates, roles.named_ids)

    has_clock = time is not None
    lost = np.zeros(len(table.values), int) if table.breaks is None else table.breaks
    follows_gap = lost > 0
    if time is None:
        follows_gap[rows[1:][np.diff(rows) > 1]] = True  # after an empty row
        time = rows + np.cumsum(lost, dtype=np.float64)[rows]
        order = np.argsort(run_indices, kind="stable")
    else:
        order = _order_rows(table, roles, time, run_indices, config, notes)
    if has_clock and not config.agent_column:
        repeats = np.flatnonzero((np.diff(time[order]) == 0) & (np.diff(run_indices[order]) == 0))
        a, b = table.values[rows[order[repeats]]], table.values[rows[order[repeats + 1]]]
        repeats = repeats[((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1)]
        notes.add_count("Skipped {} that repeated the one before.", len(repeats), "row")
        order = np.delete(order, repeats + 1)
    rows, time, run_indices = rows[order], time[order], run_indices[order]

    values, columns = _mask_unlikely_points(table, roles, notes), list(roles.channels.values())
    is_range = columns == list(range(columns[0], columns[-1] + 1))
    values = values[:, columns[0] : columns[-1] + 1] if is_range else values[:, columns]
    if len(rows) < len(values) or (rows[1:] < rows[:-1]).any():
        values = values[rows]
    recording = Recording(
        values,
        list(roles.channels),
        roles.parts,
        table.named,
        runs,
        run_indices,
        rows,
        time,
        follows_gap,
    )
    excluded: list[str] = []
    if config.agent_column:
        agents = read_ids(table, table.find_columns([config.agent_column], "agent")[:1], rows)
        recording, excluded = join_agents(recording, *agents, config, notes)

    same_run = recording.run_indices[1:] == recording.run_indices[:-1]
    gaps = follows_gap[recording.rows[1:]] & same_run
    if has_clock:
        jumps, recording.time_step = find_gaps(recording.times, same_run, config.gap)
        recording.time_unit = unit
        notes.add_count(
            "Broke trajectories at {} in time (see sim.gap).", (jumps & ~gaps).sum(), "jump"
        )
    notes.add_count("Broke trajectories at {} in the source.", gaps.sum(), "discontinuity")
    recording.starts = np.append(True, ~same_run | (gaps | jumps if has_clock else gaps))
    if table.censored is not None:
        notes.add_count("Dropped {} by censoring.", table.censored[recording.rows].sum(), "frame")
        recording.drop_frames(table.censored[recording.rows])
    if table.lengths:
        recording.rows = recording.rows - np.cumsum([0, *table.lengths])[recording.run_indices]
    return recording, excluded


@np.errstate(invalid="ignore", over="ignore", divide="ignore")  # values may still be infinite
def arrange_tables(
    tables: list[Table],
    labels: Labels | None,
    expected: tuple[str, ...],
    config: FileConfig,
    notes: Notes,
) -> tuple[list[Recording], list[str]]:
    """One recording for each table, and the channels of the agents that were excluded."""
    for table in tables[:LAYOUT_CHECKS]:
        # Dates, ids or the expected channels settle the orientation of a 2-D table.
        is_settled = (
            config.id_columns or config.time or (not table.lengths and (table.dates or expected))
        )
        if table.axes_assumed and not is_settled:
            check_time_axis(table)
    for pattern in config.drop:
        if not any(match_pattern(pattern, names) for names in {table.names for table in tables}):
            tables[0].find_columns([pattern], "drop", labels.names if labels else ())
    located = [_read_runs(table, config) for table in tables]
    counters = set[str](), set[str]()
    if config.time is not False and not config.agent_column:
        counters = find_counters(tables, [(rows, runs) for rows, runs, _ in located])
    assigner = RoleAssigner(config, notes, labels, set(expected), *counters)
    recordings, excluded = [], []
    for index, (table, own) in enumerate(zip(tables, located, strict=True)):
        roles = assigner.assign_roles(table)
        recording, absent = _arrange_table(table, roles, own, config, notes, index < LAYOUT_CHECKS)
        recording.named |= labels is not None
        recordings.append(recording)
        excluded += absent
    return recordings, excluded
