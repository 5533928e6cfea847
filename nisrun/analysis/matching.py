"""The two conditions of a contrast as one study, paired by subject where they can be."""

import re
from dataclasses import dataclass, replace

import numpy as np

from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import DataError
from nisrun.core.types import Indices
from nisrun.data.design import Design
from nisrun.data.folds import is_split_by_subject
from nisrun.data.trajectories import Trajectories, time_steps_differ
from nisrun.preprocessing.baselines import check_baselines, describe_baseline_differences

CONDITIONS = ("first", "second")
MIN_PAIRED_SUBJECTS = 3


@dataclass(frozen=True)
class MatchedConditions:
    """Two conditions with the same channels, both in one `joined` array, and their design."""

    conditions: tuple[Trajectories, Trajectories]
    joined: Trajectories
    design: Design
    note: str


def _are_identified(first: Trajectories, second: Trajectories) -> bool:
    """Whether equal names are known to be one subject: by stated ids, or by equal file names."""
    if first.subject_ids_explicit and second.subject_ids_explicit:
        return True
    files = [
        dict(zip(d.subject_names, d.subject_full_names, strict=False)) for d in (first, second)
    ]
    common = files[0].keys() & files[1].keys()
    return bool(common) and all(files[0][name] == files[1][name] for name in common)


def _name_by_number(first: Trajectories, second: Trajectories) -> tuple[Trajectories, Trajectories]:
    """If no name is in both conditions, name the subjects by their numbers, where those differ."""
    numbers = [
        tuple("_".join(re.findall(r"\d+", name)) for name in data.subject_names)
        for data in (first, second)
    ]
    are_distinct = all(len(set(each)) == len(each) for each in numbers)
    if set(first.subject_names) & set(second.subject_names) or not are_distinct:
        return first, second
    return replace(first, subject_names=numbers[0]), replace(second, subject_names=numbers[1])


def _has_short_subjects(data: Trajectories, config: AnalysisConfig) -> bool:
    """Whether the subjects, such as single trials, are too short for a value of their own."""
    return bool(np.median(data.frames_by_subject) < config.study.constants.min_subject_frames)


def _is_blocked(data: Trajectories, config: AnalysisConfig) -> bool:
    return not is_split_by_subject(data) or _has_short_subjects(data, config)


def _decide_pairing(
    first: Trajectories, second: Trajectories, config: AnalysisConfig
) -> tuple[bool, str]:
    """Whether the subjects are paired, and a note.

    `auto` pairs if names identify subjects, and most of the smaller condition's are shared.
    """
    both, paired = (first, second), config.contrast_paired
    counts = [len(data.subject_names) for data in both]
    common_count = len(set(first.subject_names) & set(second.subject_names))
    is_blocked = any(_is_blocked(data, config) for data in both)
    can_pair = common_count >= MIN_PAIRED_SUBJECTS and not is_blocked
    if paired is True and not can_pair:
        raise DataError(
            "contrast_paired=true needs three subjects of one name in both conditions, with "
            f"{config.study.constants.min_subject_frames} frames each, and {common_count} names "
            "are in both. Name the subjects with sim.group."
        )
    frames = f"with {len(first.frames):,} and {len(second.frames):,} frames"
    is_shared = 2 * common_count > min(counts)
    if paired is True or (paired and can_pair and is_shared and _are_identified(first, second)):
        single_count = sum(counts) - 2 * common_count
        note = f"Paired {common_count} subjects, {frames}"
        note += f"; {single_count} more are in one condition only." if single_count else "."
        if paired == "auto" and not first.subject_ids_explicit:
            note += " If files of one name are of different subjects, add contrast_paired=false."
        return True, note
    note = f"Unpaired, {frames}."
    if paired == "auto" and min(counts) >= MIN_PAIRED_SUBJECTS and not is_blocked:
        note += " If subjects of one name or number are the same, add contrast_paired=true."
    return False, note


def _join_trajectories(first: Trajectories, second: Trajectories) -> Trajectories:
    def get_runs(data: Trajectories) -> Indices:
        return np.arange(len(data.lengths)) if data.runs is None else data.runs

    both = first, second
    rows = [data.rows for data in both if data.rows is not None]
    resolutions = [data.resolution for data in both if data.resolution is not None]
    return replace(
        first,
        frames=np.concatenate([first.frames, second.frames]),
        lengths=np.r_[first.lengths, second.lengths],
        subjects=np.r_[first.subjects, second.subjects + len(first.subject_names)],
        subject_names=first.subject_names + second.subject_names,
        sources=first.sources + second.sources,
        rows=np.concatenate(rows) if len(rows) == 2 else None,
        runs=np.r_[get_runs(first), get_runs(second) + get_runs(first).max() + 1],
        resolution=np.max(resolutions, axis=0) if resolutions else None,
    )


def _create_design(
    both: tuple[Trajectories, ...], is_paired: bool, config: AnalysisConfig
) -> Design:
    """Each subject is one recording of its condition; short subjects together are one."""
    rows: dict[tuple[str, str], tuple[int, str]] = {}
    indices = []
    for condition, data in zip(CONDITIONS, both, strict=True):
        is_joined = _has_short_subjects(data, config)
        for trajectory, subject in enumerate(data.subjects):
            key = "all" if is_joined else data.subject_names[subject], condition
            source = data.sources[trajectory] if data.sources else ""
            indices.append(rows.setdefault(key, (len(rows), source))[0])
    subjects, conditions = zip(*rows, strict=True)
    return Design(
        tuple(source for _, source in rows.values()),
        subjects,
        conditions,
        is_paired=is_paired,
        blocked_conditions=tuple(
            name for name, data in zip(CONDITIONS, both, strict=True) if _is_blocked(data, config)
        ),
        recording_indices=np.array(indices),
    )


def match_conditions(
    first: Trajectories, second: Trajectories, config: AnalysisConfig
) -> MatchedConditions:
    """Keep every frame, and the channels that are usable in both. Time steps must agree."""
    steps = [data.time_step for data in (first, second) if data.time_step]
    if time_steps_differ(steps):
        raise DataError(
            f"The conditions have time steps of {steps[0]:g} and {steps[1]:g}, so their ΔJ cannot "
            "be compared. Resample one; if only the unit differs, add sim.time=false."
        )
    excluded = second.degenerate_channels
    both = first.drop_channels(excluded), second.drop_channels(excluded)
    if config.contrast_paired is True:
        both = _name_by_number(*both)
    is_paired, note = _decide_pairing(*both, config)
    for data in both:
        check_baselines(data)
    joined = _join_trajectories(*both)
    if describe_baseline_differences(joined):
        # One model serves both conditions, and would take their offset for a slow variable.
        shift = both[0].frames.mean(0, dtype=float) - both[1].frames.mean(0, dtype=float)
        both = both[0], replace(both[1], frames=both[1].frames + shift)
        joined = replace(_join_trajectories(*both), baselines_confirmed=True)
        note = f"Shifted the second condition to the channel means of the first. {note}"
    return MatchedConditions(both, joined, _create_design(both, is_paired, config), note)
