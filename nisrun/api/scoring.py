"""`score_macro`."""

from dataclasses import replace
from typing import Any

import numpy as np

from nisrun.analysis import supplied_macro
from nisrun.analysis.inputs import AnalysisData
from nisrun.api.calls import select_fields
from nisrun.api.request import Groups, Overrides, Request, check_groups, is_path
from nisrun.core.errors import DataError, SettingError
from nisrun.core.types import Array
from nisrun.data.pairs import get_frame_subjects
from nisrun.data.trajectories import Trajectories
from nisrun.results.estimates import MacroScore
from nisrun.storage.tables import to_frame
from nisrun.training.device import limit_threads


def _convert_series(values: Any, name: str) -> Array:
    """[time, q] from [time] or [time, q]."""
    try:
        series = np.ma.filled(np.ma.array(values, float), np.nan)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"{name} is not an array of numbers ({error!s:.80}).") from None
    if series.ndim not in (1, 2) or not series.size:
        raise DataError(f"{name} must be [time] or [time, q], but has shape {series.shape}.")
    return series.reshape(len(series), -1)


def _list_trajectories(x: Any) -> list[Any] | None:
    """The trajectories of a 3-D array or of a list of tables; None if x is one table."""
    is_list = isinstance(x, list | tuple) and np.ndim(x[0]) > 1
    return list(x) if is_list or np.ndim(x) == 3 else None


def _align_macro(macro: Any, x: Any, data: Trajectories) -> Array:
    """[frame, q]: the rows of `macro` for the frames that reading kept of x."""
    trajectories = _list_trajectories(x)
    tables, series = ([x], [macro]) if trajectories is None else (trajectories, macro)
    if not hasattr(series, "__len__") or len(series) != len(tables):
        raise DataError(f"macro must have one series for each of the {len(tables)} trajectories.")
    series = [_convert_series(each, "macro") for each in series]
    for table, each in zip(tables, series, strict=True):
        if each.shape != (len(table), series[0].shape[1]):
            raise DataError(f"macro has shape {each.shape} where x has {len(table)} rows.")
    assert data.rows is not None
    starts = np.cumsum([0, *map(len, series)])
    if trajectories is not None:
        starts = starts[np.array(data.subject_names, dtype=int)[get_frame_subjects(data)]]
    return np.concatenate(series)[data.rows + (0 if trajectories is None else starts)]


def _assign_subjects(data: Trajectories, groups: Any, trajectory_count: int) -> Trajectories:
    """The data, whose subjects are numbered trajectories, with `groups` as their subjects."""
    if len(labels := [str(each) for each in groups]) != trajectory_count:
        raise DataError(f"groups has {len(labels)} labels for {trajectory_count} trajectories.")
    owners = [labels[int(name)] for name in data.subject_names]
    names, subjects = np.unique(owners, return_inverse=True)
    return replace(
        data, subjects=subjects[data.subjects], subject_names=tuple(names.tolist()), grouped=True
    )


def score_macro(
    x: Any,
    macro: Any,
    *,
    model: str = "auto",
    train: str = "default",
    groups: Groups = None,
    overrides: Overrides = None,
    **keys: Any,
) -> MacroScore:
    """Measure a macro variable of your own against the micro model of x.

    J is that of dynamics fitted to the variable alone, and ΔJ = J − J(micro), cross-validated. It
    is no verdict: the slowest channel of any system has a positive ΔJ, so read `skill_kept` too.

    Args:
        x: As for `fit`.
        macro: An array with a value, or q values, for each row of x: [time], [time, q],
            [trajectory, time], [trajectory, time, q] or a list to match x. Or a function from the
            cleaned frames [n, p] to [n] or [n, q], which files need.
        model: The micro model. The other arguments are those of `fit`.
    """
    if callable(model):
        raise SettingError("score_macro fits no encoder, so model must be a built-in one's name.")
    request = Request.from_arguments(1, model, train, overrides, keys)
    if request.config.lag == "auto" or request.config.history != 1:
        raise SettingError("score_macro needs a whole number for lag, and history=1.")
    if request.config.measures.compare:
        raise SettingError("measures.compare needs a fitted encoder, so score_macro refuses it.")
    if callable(macro):
        data = request.read_data(x, groups)
        y = _convert_series(macro(data.frames.copy()), "The result of macro")
        if len(y) != len(data.frames):
            raise DataError(f"macro returned {len(y)} rows for {len(data.frames)} frames.")
    elif is_path(x) or request.options.keys() & {"axes", "group", "trajectory"}:
        raise SettingError(
            "With files, sim.axes, sim.group or sim.trajectory, macro must be a function."
        )
    else:
        check_groups(groups)
        data = request.read_data(x, None)
        y = _align_macro(macro, x, data)
        if groups is not None:
            data = _assign_subjects(data, groups, len(_list_trajectories(x) or [x]))
    if not np.isfinite(y).all():
        raise DataError("macro has NaN or infinite values in frames where x has none.")
    if (np.ptp(y, axis=0) == 0).any():
        raise DataError("macro has a constant variable.")
    request = request.replace_config(q=y.shape[1])
    with limit_threads():
        result = supplied_macro.run(AnalysisData(data), y, request.config, request.create_trainer())
    return MacroScore(
        **select_fields(MacroScore, result.rows[0]),
        summary=result.rows[0],
        subjects=to_frame(result.tables["subjects"]),
        _record=request.defer_record(result, x),
    )
