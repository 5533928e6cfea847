"""`nisrun preview` and `nisrun apply`, which read files and train nothing."""

import warnings
from pathlib import Path

from nisrun.cli.run import get_output_directory
from nisrun.cli.terminal import print_message
from nisrun.core.config import USER_PARTS
from nisrun.core.errors import DataWarning, SettingError, StoreError
from nisrun.core.text import FORMULA_START, escape_text
from nisrun.data.folds import create_folds, is_split_by_subject
from nisrun.runner.grid import Grid
from nisrun.runner.launch import get_launcher_kind
from nisrun.runner.plan import create_plan_name
from nisrun.runner.sources import load_source
from nisrun.storage.files import write_atomically

MAX_PREVIEW_NAMES = 8
PREVIEW_FRAME_COUNT = 3


def _abbreviate_names(names: tuple[str, ...]) -> str:
    suffix = f", ... {names[-1]}" if len(names) > MAX_PREVIEW_NAMES else ""
    return ", ".join(names[:MAX_PREVIEW_NAMES]) + suffix


def preview_recordings(grid: Grid) -> int:
    for point in grid.create_points()[0]:
        source = load_source(point.job)
        for data in filter(None, (source.data, source.second)):
            for note in data.notes:
                print_message(note)
            for label, names in (("Channels", data.channels), ("Subjects", data.subject_names)):
                print_message(f"{label} ({len(names)}): {_abbreviate_names(names)}")
            lengths = data.lengths
            print_message(
                f"Trajectories: {len(lengths):,}, of {lengths.min():,} to {lengths.max():,} frames"
            )
            for frame in data.frames[:PREVIEW_FRAME_COUNT, :MAX_PREVIEW_NAMES]:
                print_message("  " + " ".join(f"{value:11.5g}" for value in frame))
            lag = point.job.lag if isinstance(point.job.lag, int) else 1
            kind = create_folds(data, lag)[0].kind
            unit = "Subjects" if is_split_by_subject(data) else "Blocks of time"
            print_message(f"The states are {kind}. {unit} are held out.")
    return 0


def apply_model(model_path: Path, grid: Grid) -> int:
    """Write `<out>/macro.csv`. The command's `sim.*` options replace the model's own.

    A sweep concatenates its points, with a column for each swept key other than `sim.path`.
    """
    points, options = grid.create_points()
    if get_launcher_kind(grid.composed_config) != "local":
        raise SettingError("hydra/launcher does not apply to nisrun apply, which runs locally.")
    path = get_output_directory(options.out, create_plan_name()) / "macro.csv"
    if path.exists():
        raise StoreError(f"{path} already exists. Choose another out.")
    if any(point.job.model != points[0].job.model for point in points):
        raise SettingError("nisrun apply applies one model, so model.* cannot be swept.")
    import pandas as pd

    from nisrun.api import saved

    parts = {f"model.{part}": getattr(points[0].job.model, part) for part in USER_PARTS}
    fit, tables, trajectory_count = saved.load(model_path, overrides=parts), [], 0
    swept = {each.key for each in grid.overrides if each.is_sweep} - {"sim.path"}
    for point in points:
        values = {f"sim.{key}": value for key, value in point.job.sim.items()}
        keys = (
            key for key in point.keys if key not in ("sim", "sim.path", "plugins", "model", *parts)
        )
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # printed as notes
            table = saved.apply(fit, values["sim.path"], {key: values.get(key) for key in keys})
        for note in table.attrs["notes"]:
            print_message(note)
        table["trajectory"] += trajectory_count
        trajectory_count = table["trajectory"].max() + 1
        labels = {each.key: each.value for each in point.overrides if each.key in swept}
        tables.append(
            table.assign(**{key: escape_text(str(value)) for key, value in labels.items()})
        )
    table = pd.concat(tables, ignore_index=True)
    for column in ("source", "subject", *swept):
        table[column] = table[column].str.replace(FORMULA_START, "'", regex=True)
    with write_atomically(path) as temporary_path:
        table.to_csv(temporary_path, index=False, float_format="%.7g", compression=None)
    print_message(f"Wrote {len(table):,} frames of {fit.q} macro variables to {path}")
    return 0
