"""Files and objects in memory to Trajectories, all through the same validation and cleaning."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nisrun.core.errors import DataError, SettingError
from nisrun.core.file_config import FileConfig
from nisrun.core.plugins import is_built_in, translate_user_errors
from nisrun.core.text import escape_text
from nisrun.data.trajectories import Trajectories
from nisrun.io import confounds, paths
from nisrun.io.arrange import arrange_tables
from nisrun.io.arrays import check_total_size, check_value_count
from nisrun.io.bids import MASK_ENDINGS, SidecarIndex
from nisrun.io.labels import Labels, parse_network, read_labels
from nisrun.io.long_tables import join_files
from nisrun.io.messages import translate_read_errors
from nisrun.io.objects import convert_object, count_dimensions
from nisrun.io.registry import FORMAT_OPTIONS, FORMATS, find_suffix
from nisrun.io.subjects import find_subjects, list_relative_names, shorten_names
from nisrun.io.table import Table, list_numbers
from nisrun.preprocessing.notes import Notes, format_count, format_list, format_shape
from nisrun.preprocessing.pipeline import clean_recordings
from nisrun.preprocessing.recording import Floats, Recording

NON_STEADY_STATE_NOTE = (
    "Censored only the non-steady-state volumes of {}; give these tables as sim.censor to censor "
    "motion outliers too."
)


def read_recordings(
    config: FileConfig,
    channels: tuple[str, ...] | None = None,
    excluded_channels: tuple[str, ...] = (),
    file_subjects: Mapping[Path, str] | None = None,
) -> Trajectories:
    """Read, validate and clean the files of `config.path`.

    Args:
        channels: Return exactly these, in this order, as for a saved model. Options of the model's
            own file format are then ignored where they do not apply.
        excluded_channels: The `excluded_channels` of the data that `channels` came from. These may
            be present too; any other extra channel that is usable is an error.
        file_subjects: The files of a study in order, with their subjects. Time steps may differ.
    """
    files, sidecars = list(file_subjects or paths.list_recording_files(config)), SidecarIndex()
    check_total_size(files, config)
    tables, value_count = [], 0
    for path in files:
        tables.append(table := read_table(path, config, strict=channels is None))
        check_value_count(path, value_count := value_count + table.values.size)
        table.time_step = sidecars.read_time_step(path) or table.time_step
    reading = _Reading(tables, config, channels)
    reading.notes.add("No reader takes {}.", paths.list_unread_files(config, files))

    def pair_files(patterns: tuple[str, ...], key: str) -> list[Path]:
        return confounds.pair_files(files, paths.find_files(patterns, key), key) if patterns else []

    masks = pair_files(config.censor or (), "censor")
    recordings = reading.arrange(
        list(map(sidecars.find_mask, files)) if config.censor == () else masks,
        pair_files(config.confounds, "confounds"),
    )
    names = list(map(escape_text, list_relative_names(files)))
    subjects, explicit = find_subjects(files, names, config)
    if file_subjects:
        subjects, explicit = list(file_subjects.values()), True
    subjects = list(map(escape_text, subjects))
    if config.agent == "file":
        subjects = subjects if explicit else [files[0].absolute().parent.name] * len(files)
        members = {
            s: [i for i, own in enumerate(subjects) if own == s] for s in dict.fromkeys(subjects)
        }
        recordings = [
            join_files(
                [recordings[i] for i in own],
                shorten_names(list_relative_names([files[i] for i in own])),
                config,
            )
            for own in members.values()
        ]
        subjects = list(members)
    grouped = explicit or config.group is not None
    by_run = len(recordings) == 1 and len(recordings[0].runs) > 1 and not grouped
    for recording, subject in zip(recordings, subjects, strict=True):
        for run in recording.runs:
            run.subject = run.subject or (run.name if by_run else subject)
    data = reading.finish(recordings, excluded_channels, bool(file_subjects))
    if not (by_run or config.group_column or config.agent == "file"):
        full_names = dict(zip(subjects[::-1], names[::-1], strict=True))
        data = replace(
            data, subject_full_names=tuple(map(full_names.__getitem__, data.subject_names))
        )
    return replace(data, grouped=grouped, subject_ids_explicit=explicit)


def read_arrays(
    x: Any,
    *,
    groups: Sequence[object] | None = None,
    channels: tuple[str, ...] | None = None,
    excluded_channels: tuple[str, ...] = (),
    **options: Any,
) -> Trajectories:
    """Validate and clean data in memory, as files are.

    An unnamed channel is named by its column, counted from 1: it is `x[..., int(name) - 1]`.

    Args:
        x: An array [time, channel] or [trajectory, time, channel], a pandas or polars DataFrame, an
            xarray DataArray or Dataset, an MNE Raw or Epochs, or a list of those.
        groups: The subject of each trajectory, or of each item of a list. Otherwise each
            trajectory is its own.
        channels, excluded_channels: As for `read_recordings`. Unnamed columns that are as many as
            `channels` are taken to be those, in order.
        options: `sim.*` options, such as `axes=["channel", "time"]`. `confounds` and `censor` take
            one path for each item, in order.
    """
    config = FileConfig.with_defaults(**(options | {"path": "x"}))
    if channels is None and config.group and (groups is not None or not config.group_column):
        raise SettingError(f"sim.group={config.group} does not apply here: give only groups=.")
    is_list = isinstance(x, list | tuple) and len(x) > 0 and count_dimensions(x[0]) > 1
    tables = []
    for source, item in (
        {f"x[{i}]": item for i, item in enumerate(x)} if is_list else {"x": x}
    ).items():
        table, honoured = convert_object(item, source, config)
        _refuse_options(source, FORMAT_OPTIONS if channels is not None else honoured, config)
        table.source = source
        tables.append(table)

    def list_in_order(patterns: tuple[str, ...], key: str) -> list[Path]:
        found = [paths.find_single_file(pattern, key) for pattern in patterns]
        if found and len(found) != len(tables):
            raise SettingError(
                f"sim.{key} needs {format_count(len(tables), 'path')}, one for each item."
            )
        return found

    reading = _Reading(tables, config, channels)
    recordings = reading.arrange(
        list_in_order(config.censor or (), "censor"), list_in_order(config.confounds, "confounds")
    )
    if config.agent == "file":
        recordings = [join_files(recordings, list_numbers(len(recordings)), config)]
    runs = [run for recording in recordings for run in recording.runs]
    subjects = list(range(len(runs)) if groups is None else groups)
    if is_list and len(subjects) == len(recordings):
        subjects = [
            s for s, recording in zip(subjects, recordings, strict=True) for _ in recording.runs
        ]
    if len(subjects) != len(runs):
        raise DataError(
            f"groups has {format_count(len(subjects), 'label')} for "
            f"{format_count(len(runs), 'trajectory')}."
        )
    for run, subject in zip(runs, subjects, strict=True):
        run.subject = run.subject or str(subject)
    grouped = groups is not None or config.group_column is not None
    return replace(
        reading.finish(recordings, excluded_channels), grouped=grouped, subject_ids_explicit=grouped
    )


def _refuse_options(source: object, honoured: Iterable[str], config: FileConfig) -> None:
    for name in FORMAT_OPTIONS:
        if name not in honoured and getattr(config, name) not in (None, ()):
            raise DataError(f"sim.{name} does not apply to {source}: remove the option.")


def read_table(path: Path, config: FileConfig, *, strict: bool = True) -> Table:
    """The raw Table of one file. If `strict`, options that its format lacks are refused."""
    if not (suffix := find_suffix(path)):
        known = ", ".join(name for name in FORMATS if name.count(".") == 1)
        raise DataError(f"{path} has no suffix that nisrun reads: {known}.")
    if not path.is_file() or not path.stat().st_size:
        raise DataError(f"{path} is empty.")
    honoured = FORMATS[suffix].options if suffix != ".npy" else ("axes",)
    if strict:
        _refuse_options(path, honoured, config)
    elif config.variable and "variable" not in honoured:
        config = config.model_copy(update={"variable": ()})
    reader = FORMATS[suffix].read
    with (
        translate_read_errors(path, f"a {suffix} file")
        if is_built_in(reader)
        else translate_user_errors(f"The reader of {suffix} files failed on {path}")
    ):
        table = reader(path, config)
    if not table.values.size:
        raise DataError(f"{path} holds no time series.")
    table.source = escape_text(str(path))
    return table


class _Reading:
    """The steps from Tables to Trajectories that files and objects share."""

    def __init__(
        self, tables: list[Table], config: FileConfig, expected: tuple[str, ...] | None
    ) -> None:
        self.tables, self.config, self.expected, self.notes = tables, config, expected, Notes()
        label_file = paths.find_label_file(config)
        self.labels = read_labels(label_file, config) if label_file else None
        self.absent_channels: list[str] = []
        for table in tables:
            for sentence in table.notes:
                self.notes.add_sentence(sentence, warn=False)
            for sentence in table.warnings:
                self.notes.add_sentence(sentence)

    def _read_frame_tables(
        self, table: Table, mask: Path | None, confound_file: Path | None
    ) -> Floats | None:
        """Censor `table`, and return the regressors [row, regressor] of `confound_file`."""
        config, volumes = self.config, np.ones(len(table.values), bool)
        if config.agent_column or (confound_file and config.agent):
            raise DataError(
                "sim.confounds and sim.censor need one row for each frame: remove sim.agent."
            )
        # The options that describe the recordings' layout do not apply to these tables.
        layout = dict.fromkeys(("header", "separator", "decimal", "atlas", "group", "agent"))
        plain = config.model_copy(
            update=layout | dict.fromkeys(("variable", "axes", "columns", "trajectory"), ())
        )
        if mask:
            flags = read_table(mask, plain)
            is_confounds = not config.censor and mask.name.endswith(MASK_ENDINGS[1:])
            censored = (confounds.find_non_steady_states if is_confounds else confounds.read_mask)(
                flags
            )
            if censored.any() or not is_confounds:
                volumes = confounds.apply_mask(table, censored, flags.source)
                template = NON_STEADY_STATE_NOTE if is_confounds else "Censored by {}."
                self.notes.add(template, [mask], warn=False, limit=1)
        if not confound_file:
            return None
        nuisance = read_table(confound_file, plain)
        rows = (
            volumes if len(nuisance.values) == len(volumes) else np.ones(len(nuisance.values), bool)
        )
        if rows.sum() != len(table.values):
            raise DataError(
                f"{confound_file} has {len(rows):,} rows of confounds but {table.source} has "
                f"{len(table.values):,} frames."
            )
        if config.censor is not False:
            confounds.apply_mask(
                table, confounds.find_non_steady_states(nuisance)[rows], nuisance.source
            )
        return confounds.select_regressors(nuisance, len(table.values), config, self.notes)[rows]

    def arrange(
        self, masks: Sequence[Path | None], confound_files: Sequence[Path | None]
    ) -> list[Recording]:
        """One recording for each table. The lists have one file for each table, or are empty."""
        nothing = [None] * len(self.tables)
        regressors = [
            self._read_frame_tables(table, mask, file) if mask or file else None
            for table, mask, file in zip(
                self.tables, masks or nothing, confound_files or nothing, strict=True
            )
        ]
        recordings, self.absent_channels = arrange_tables(
            self.tables, self.labels, self.expected or (), self.config, self.notes
        )
        for table, recording, own in zip(self.tables, recordings, regressors, strict=True):
            for index, run in enumerate(recording.runs):
                run.confounds = None if own is None else own[sum(table.lengths[:index]) :]
        return recordings

    def finish(
        self,
        recordings: list[Recording],
        excluded: tuple[str, ...],
        allows_mixed_steps: bool = False,
    ) -> Trajectories:
        config, tables = self.config, self.tables
        stated_steps = {table.source: table.time_step for table in tables}
        for recording in recordings:
            if time_step := config.time_step or stated_steps[recording.source]:
                recording.time_step, recording.time_unit = time_step, "s"
        steps = {recording.source: recording.time_step for recording in recordings}
        if allows_mixed_steps and len(set(steps.values())) > 1:
            for recording in recordings:
                recording.time_step, recording.time_unit = 0.0, ""
        data = clean_recordings(recordings, config, self.notes, self.expected, excluded)
        if self.labels or config.agent or config.velocity or config.period:
            unused = [*data.excluded_channels, *self.absent_channels]
        else:  # all of the source's other columns, its time index too
            unused = sorted(set(tables[0].names) - set(data.channels), key=tables[0].names.index)
        shapes = format_list(dict.fromkeys(format_shape(table.shape) for table in tables), 3)
        flags = {"detrended": config.detrend, "standardised": config.standardize}
        details = [f"{data.time_step:g} s apart"] if data.time_unit and data.time_step else []
        summary = (
            f"Read {format_list((table.source for table in tables), 1)} ({shapes}): kept "
            f"{format_count(len(data.frames), 'frame')} of "
            f"{format_count(len(data.channels), 'channel')}, "
            f"in {format_count(len(data.lengths), 'trajectory')} of "
            f"{format_count(len(data.subject_names), 'subject')}"
        )
        summary = ", ".join([summary, *details, *(name for name, flag in flags.items() if flag)])
        return replace(
            _add_anatomy(data, self.labels, tables[0].positions),
            source_time_steps=steps if allows_mixed_steps else None,
            excluded_channels=tuple(dict.fromkeys(unused)),
            baselines_confirmed=config.standardize is not None,
            notes=(f"{summary}.", *self.notes.format_sentences()),
            warnings=self.notes.format_sentences(only_warnings=True),
        )


def _add_anatomy(
    data: Trajectories, labels: Labels | None, positions: Mapping[str, Floats]
) -> Trajectories:
    """`data` with each channel's network, centroid and sensor position, where they are known."""
    networks, centroids = (labels.networks, labels.centroids) if labels else ({}, {})
    names = [
        name.removesuffix(".velocity").removesuffix(".sin").removesuffix(".cos")
        for name in data.channels
    ]
    groups = [networks.get(name) or parse_network(name) for name in names]
    if any(groups):
        data = replace(data, channel_groups=tuple(group or "other" for group in groups))
    if centroids.keys() >= set(names):
        data = replace(data, centroids=np.array([centroids[name] for name in names]))
    if positions.keys() >= set(names):
        data = replace(data, sensor_positions=np.array([positions[name] for name in names]))
    return data
