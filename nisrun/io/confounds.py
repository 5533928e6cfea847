"""Tables with a row for each frame of a recording: confounds and censoring masks."""

import re
from pathlib import Path

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.bids import MASK_ENDINGS, parse_entities
from nisrun.io.table import Table
from nisrun.io.time_index import FRAME, ROW_INDEX, TIME
from nisrun.preprocessing.notes import Notes, format_list
from nisrun.preprocessing.recording import Floats, Mask

FMRIPREP = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z", "csf", "white_matter")
MAX_LISTED_CONFOUNDS = 12
RUN_ENTITIES = ("sub", "ses", "task", "acq", "run")


def _list_words(path: Path) -> set[str]:
    text = path.absolute().with_suffix("").as_posix().casefold()
    return {*re.split(r"[/_. ]", text), *(f"#{int(n)}" for n in re.findall(r"[0-9]+", path.stem))}


def pair_files(recordings: list[Path], tables: list[Path], key: str) -> list[Path]:
    """For each recording, the one table of sim.`key` that shares the most words of its path."""
    described = [(path, _list_words(path), parse_entities(path.as_posix())) for path in tables]
    paired: dict[Path, None] = {}
    for recording in recordings:
        words, entities = _list_words(recording), parse_entities(recording.as_posix())
        scores = [len(words & other_words) for _, other_words, _ in described]
        top_score = max(scores)
        best = [
            path
            for score, (path, _, other) in zip(scores, described, strict=True)
            if score == top_score
            and all(entities[k] == other[k] for k in RUN_ENTITIES if k in entities and k in other)
        ]
        if len(best) != 1 or best[0] in paired:
            raise DataError(
                f"No single table in sim.{key} ({format_list(tables, 1)}) belongs to {recording}: "
                "each recording needs its own, with the same subject and run in its name or "
                "directory."
            )
        paired[best[0]] = None
    return list(paired)


def _list_value_columns(table: Table) -> list[int]:
    skipped = {*table.dates, *table.auxiliary, *(table.texts.keys() - table.errors.keys())}
    return [
        i
        for i, name in enumerate(table.names)
        if i not in skipped
        and not any(p.fullmatch(name.casefold()) for p in (TIME, FRAME, ROW_INDEX))
    ]


def find_non_steady_states(table: Table) -> Mask:
    """[row], the volumes that fMRIPrep's `table` marks as acquired before the steady state."""
    columns = [i for i, name in enumerate(table.names) if re.match("(?i)non_?steady_?state", name)]
    return (table.values[:, columns] > 0).any(axis=1)


def read_mask(table: Table) -> Mask:
    """[volume], true where any column of a mask is 1; in AFNI's .1D files, where it is 0.

    Of fMRIPrep's confounds, the outlier columns are used; of XCP-D's masks, the motion column.
    """
    columns = [
        i
        for i, name in enumerate(table.names)
        if re.match(r"motion_outlier|non_steady_state", name)
    ]
    is_named = bool(columns) or table.source.endswith(MASK_ENDINGS)
    if not columns and table.source.endswith(MASK_ENDINGS[1:]):
        return np.zeros(len(table.values), bool)
    if not columns and "framewise_displacement" in table.names:
        columns = [table.names.index("framewise_displacement")]
    flags = table.values[:, columns or _list_value_columns(table)]
    if not (flags.size and np.isin(flags, (0, 1)).all()):
        raise DataError(
            f"{table.source} is no mask for sim.censor: it has empty rows, or values other than 0 "
            "and 1."
        )
    if table.source.lower().endswith(".1d"):
        return (flags == 0).any(axis=1)
    if flags.any(axis=1).mean() > 0.5 and not is_named:
        raise DataError(
            f"{table.source} marks most frames: in sim.censor, 1 marks a frame to leave out, so "
            "invert the mask if it marks the frames to keep."
        )
    return flags.any(axis=1)


def apply_mask(table: Table, mask: Mask, source: str) -> Mask:
    """Mark the censored rows of `table`, or its breaks if they were deleted from it.

    Returns [volume], the volumes that are rows of `table`.
    """
    if len(mask) == len(table.values):
        table.censored = mask if table.censored is None else table.censored | mask
        return np.ones(len(mask), bool)
    volumes = np.flatnonzero(~mask)
    if len(volumes) != len(table.values):
        raise DataError(
            f"{source} has {len(mask):,} rows and keeps {len(volumes):,}, but {table.source} has "
            f"{len(table.values):,} frames: give its own mask in sim.censor, or sim.censor=false."
        )
    table.breaks = np.diff(volumes, prepend=volumes[0] - 1) - 1
    return ~mask


def select_regressors(
    confounds: Table, frame_count: int, config: FileConfig, notes: Notes
) -> Floats:
    """[row, regressor], standardised. A missing value, as in a first difference, is 0."""
    is_fmriprep = set(FMRIPREP) <= {name.casefold() for name in confounds.names}
    patterns = config.confound_columns or (FMRIPREP if is_fmriprep else ())
    columns = confounds.find_columns(patterns, "confound_columns") or _list_value_columns(confounds)
    if not 0 < len(columns) <= frame_count / 2:
        raise DataError(
            f"{confounds.source} has {len(columns)} confounds for {frame_count} frames: choose "
            f"between 1 and {frame_count // 2} of them with sim.confound_columns."
        )
    names = (confounds.names[i] for i in columns)
    notes.add("Regressed out {}.", names, warn=False, limit=MAX_LISTED_CONFOUNDS)
    values = np.column_stack([confounds.get_numbers(i) for i in columns])
    codes = [float(code) for code in config.missing if re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", code)]
    masked = np.ma.masked_where(~np.isfinite(values) | np.isin(values, codes), values)
    notes.add_count(
        "Took {} missing from the confounds as their mean.", np.ma.count_masked(masked), "value"
    )
    return np.ma.filled((masked - masked.mean(axis=0)) / masked.std(axis=0), 0.0)
