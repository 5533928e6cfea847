"""Tables with a row for each time and id, and systems with one file for each agent."""

import re
from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.core.types import Indices
from nisrun.io.table import Table, check_size
from nisrun.io.time_index import find_gaps
from nisrun.preprocessing.channels import MAX_MISSING
from nisrun.preprocessing.names import compute_natural_key
from nisrun.preprocessing.notes import Notes, format_list, format_option
from nisrun.preprocessing.recording import Floats, Recording

ID_NAME = re.compile(
    r"(?i)(id|subject|subj|participant|trial|run|session|trajectory|traj|track|agent|individual"
    r"|animal|particle|epoch|block)([ _.]?(id|no|nr|number))?|\w+[ _.]id"
)


def read_ids(table: Table, columns: list[int], rows: Indices) -> tuple[Indices, list[str]]:
    """For each of `rows`, an index into the sorted distinct ids in `columns`; and those ids."""
    codes, names = np.zeros(len(rows), np.int64), [""]
    for column in columns:
        cells, index = np.unique(table.get_cells(column)[rows], return_inverse=True)
        ids = [cell if isinstance(cell, str) else f"{cell:.17g}" for cell in cells.tolist()]
        where = f"in column {table.names[column]}"
        if empty := [i for i, name in enumerate(ids) if name in ("", "nan")]:
            row = rows[np.argmax(index == empty[0])] + 1
            raise DataError(f"{table.source} has no id {where}, row {row} of the data: fill it in.")
        spellings: dict[str, str] = {}
        for name in ids:
            if (other := spellings.setdefault(name.casefold().rstrip("."), name)) != name:
                raise DataError(
                    f"{table.source} has the ids {name!r} and {other!r} {where}, which differ only "
                    "in letter case or a final period: spell them alike, or rename one."
                )
        order = sorted(range(len(ids)), key=lambda i: compute_natural_key(ids[i]))
        pairs, codes = np.unique(codes * len(ids) + np.argsort(order)[index], return_inverse=True)
        names = [
            f"{names[p // len(ids)]}/{ids[order[p % len(ids)]]}".removeprefix("/") for p in pairs
        ]
    return codes, names


def _factorize(*columns: NDArray) -> Indices:
    """[row], an index into the distinct combinations of the `columns`."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        own = np.unique(column, return_inverse=True)[1]
        codes = np.unique(codes * (own.max() + 1) + own, return_inverse=True)[1]
    return codes


def _count_distinct(*columns: NDArray) -> int:
    return int(_factorize(*columns).max()) + 1


def _is_nested(outer: Floats, inner: Floats) -> bool:
    """Whether `outer` is constant in blocks, in each of which `inner` rises through like values."""
    constant = np.diff(outer) == 0
    block_count = np.count_nonzero(~constant) + 1
    is_blocked = 1 < block_count <= len(outer) / 2 and (np.diff(inner)[constant] > 0).all()
    return bool(
        is_blocked
        and block_count == _count_distinct(outer)
        and _count_distinct(inner) <= 0.6 * len(inner)
    )


def _measure_roughness(values: Floats, time: Floats, ids: Indices) -> float:
    """The mean step of [row, column] in time within each id, relative to the columns' ranges."""
    order = np.lexsort((time, ids))
    steps = np.abs(np.diff(values[order], axis=0))[np.diff(ids[order]) == 0]
    return float(np.nan_to_num(steps / (np.fmax.reduce(values) - np.fmin.reduce(values))).mean())


def check_not_long(
    table: Table,
    rows: Indices,
    runs: Indices,
    time: Floats | None,
    columns: list[int],
    named: list[int],
) -> None:
    """Raise a DataError if one of `columns` is an id, since only the user knows what it identifies.

    Args:
        runs, time: One value for each of `rows`.
        named: Those of `columns` whose names suggest an id.
    """
    if len(rows) < 10 or (time is not None and (np.diff(time) > 0).all()):
        return
    numeric = [i for i in columns if i not in table.texts]
    if time is None:
        head = table.values[:20, numeric[:3]]
        for outer, inner in permutations(range(head.shape[1]), 2) if not runs.any() else ():
            pair = [numeric[outer], numeric[inner]]
            is_blocked = np.count_nonzero(head[1:, outer] == head[:-1, outer]) >= 0.4 * len(head)
            if is_blocked and _is_nested(*table.values[rows][:, pair].T):
                if head[0, outer] > 1000 and np.nanmax(table.values[:, pair[1]]) == 12:
                    option = format_option("time", [table.names[i] for i in pair])
                    raise DataError(
                        f"{table.source} seems to have a year and a month: add {option}."
                    )
                column, clock = sorted(pair, key=lambda i: _count_distinct(table.values[:, i]))
                raise _create_long_table_error(
                    table, column, f"{format_option('time', table.names[clock])} with "
                )
    elif _count_distinct(runs, time) > 0.75 * len(rows):
        return
    texts = [i for i in columns if i in table.texts]
    candidates = {}
    for column in named if time is None else dict.fromkeys([*named, *texts, *numeric[:8]]):
        ids = _factorize(
            runs, table.get_cells(column)[rows] if column in texts else table.values[rows, column]
        )
        is_key = time is not None and _count_distinct(ids, time) == len(rows)
        if (is_key or column in named) and _count_distinct(runs) <= ids.max() < len(rows) / 2:
            candidates[column] = is_key, ids
    if time is None or len(candidates) < 2:
        for column in candidates:
            raise _create_long_table_error(table, column, None if time is None else "")
        return
    # The right id is the one along which the values are continuous.
    values = table.values[rows][:, [i for i in numeric if i not in candidates][:8]]
    ranks = {
        i: (not is_key, _measure_roughness(values, time, ids))
        for i, (is_key, ids) in candidates.items()
    }
    raise _create_long_table_error(table, min(ranks, key=ranks.__getitem__), "")


def _create_long_table_error(table: Table, column: int, time_option: str | None) -> DataError:
    name = table.names[column]
    agent = f"{time_option}{format_option('agent', name)} if those are parts of one system, or "
    return DataError(
        f"{table.source} looks like a long table with ids in column {name}: add "
        f"{'' if time_option is None else agent}{format_option('trajectory', name)} if they are "
        "separate trajectories."
    )


def join_agents(
    recording: Recording, agents: Indices, names: list[str], config: FileConfig, notes: Notes
) -> tuple[Recording, list[str]]:
    """Pivot a recording with a row for each time and agent, sorted by run and time, to wide form.

    Agents that are mostly absent are excluded first, so memory is linear in the rows.

    Args:
        agents: [row], an index into `names`.

    Returns the wide recording, whose `starts` are unset, and the excluded agents' channels.
    """
    is_new = np.append(
        True, (np.diff(recording.times) != 0) | (np.diff(recording.run_indices) != 0)
    )
    frames, frame_count = np.cumsum(is_new) - 1, int(is_new.sum())
    limit = MAX_MISSING if config.max_missing is None else config.max_missing
    present = np.bincount(agents, minlength=len(names)) >= (1 - limit) * frame_count
    if not present.any():
        raise DataError(
            f"None of the {len(names):,} agents of {recording.source} is in {1 - limit:.0%} of its "
            f"{frame_count:,} times (sim.max_missing): they need lasting ids and the same times."
        )
    kept, absent = (np.array(names, object)[mask] for mask in (present, ~present))
    notes.add(
        f"Excluded agents absent from over {limit:.0%} of frames (sim.max_missing): {{}}.", absent
    )
    width = len(recording.channels)
    check_size(recording.source, frame_count * len(kept) * width, 1, config)
    rows = np.flatnonzero(present[agents])
    cells = frames[rows] * len(kept) + (np.cumsum(present) - 1)[agents[rows]]
    values, given = (
        np.full((frame_count * len(kept), width), np.nan, recording.values.dtype),
        recording.values[rows],
    )
    values[cells] = given
    for row in rows[((values[cells] != given) & ~np.isnan(given)).any(axis=1)][:1]:
        raise DataError(
            f"{recording.source} has agent {names[agents[row]]} twice at the time of row "
            f"{recording.rows[row] + 1} of the data: remove one, or name the column of trials with "
            "sim.trajectory."
        )
    parts = {f"{agent}.{channel}": agent for agent in kept for channel in recording.channels}
    wide = replace(
        recording,
        values=values.reshape(frame_count, -1),
        channels=list(parts),
        parts=parts,
        named=True,
    )
    wide.rows, wide.times = recording.rows[is_new], recording.times[is_new]
    wide.run_indices = recording.run_indices[is_new]
    return wide, [f"{agent}.{channel}" for agent in absent for channel in recording.channels]


def join_files(recordings: list[Recording], names: list[str], config: FileConfig) -> Recording:
    """One system from one recording for each agent in `names`, joined on time."""
    first, sources = recordings[0], format_list((each.source for each in recordings), 2)
    if any(len(each.runs) > 1 or (np.diff(each.times) <= 0).any() for each in recordings):
        raise DataError(f"sim.agent=file needs one trajectory in each of {sources}.")
    if len({each.rows[-1] for each in recordings if not each.time_step}) > 1:
        raise DataError(f"{sources} differ in length and have no time to join on: add sim.time.")
    ticks = [
        np.round(1000 * (each.times - first.times[0]) / (first.time_step or 1))
        for each in recordings
    ]
    grid, origins = np.unique(np.concatenate(ticks), return_index=True)
    if (
        max(map(len, ticks)) < len(grid) / 2
        or np.median(np.diff(grid)) <= np.median(np.diff(ticks[0])) / 2
    ):
        raise DataError(f"{sources} have few times in common, so sim.agent=file cannot join them.")
    parts = {
        f"{name}.{c}": name
        for name, each in zip(names, recordings, strict=True)
        for c in each.channels
    }
    check_size(sources, len(grid), len(parts), config)
    values, offset = (
        np.full(
            (len(grid), len(parts)), np.nan, np.result_type(*{r.values.dtype for r in recordings})
        ),
        0,
    )
    times = np.concatenate([each.times for each in recordings])[origins]
    starts = np.append(True, find_gaps(times, np.ones(len(times) - 1, bool), config.gap)[0])
    for each, own in zip(recordings, ticks, strict=True):
        frames = np.searchsorted(grid, own)
        values[frames, offset : (offset := offset + len(each.channels))] = each.values
        starts[frames[1:]] |= each.starts[1:]
    rows = np.concatenate([each.rows for each in recordings])[origins]
    joined = replace(first, values=values, channels=list(parts), parts=parts, named=True)
    return replace(
        joined, run_indices=np.zeros(len(grid), np.int64), rows=rows, times=times, starts=starts
    )
