"""`fit`, `scan`, `contrast` and `run_study`."""

import copy
from collections.abc import Sequence
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import nn

from nisrun.analysis.inputs import AnalysisData
from nisrun.api.request import Groups, Model, Overrides, Request, check_groups, emit_data_warnings
from nisrun.core.errors import SettingError
from nisrun.core.file_config import FileConfig
from nisrun.core.types import Row
from nisrun.io.design import read_design, read_study
from nisrun.results.estimates import Contrast, Scan, Study
from nisrun.results.fit import Fit
from nisrun.storage.tables import to_frame


def select_fields(result_type: type, row: Row) -> Row:
    """The values of `row` that are fields of the dataclass `result_type`."""
    return {each.name: row[each.name] for each in fields(result_type) if each.name in row}


def _create_request(
    q: int | str, model: Model, train: str, overrides: Overrides, keys: dict[str, Any]
) -> Request:
    """A module has one output size, so with it `q="auto"` does not ask for a scan."""
    is_inferred = isinstance(model, nn.Module) and q == "auto"
    return Request.from_arguments(1 if is_inferred else q, model, train, overrides, keys)


def _infer_scale(request: Request, q: int | str, model: Model, p: int) -> Request:
    if not isinstance(model, nn.Module) or q != "auto":
        return request
    try:
        encoder = copy.deepcopy(model).cpu().float().eval()
        return request.replace_config(q=encoder(torch.zeros(2, p)).numel() // 2)
    except Exception as error:
        raise SettingError(f"model must read [n, {p}] inputs ({error!s:.200}).") from error


def fit(
    x: Any,
    q: int | str = "auto",
    *,
    model: Model = "auto",
    train: str = "default",
    groups: Groups = None,
    overrides: Overrides = None,
    **keys: Any,
) -> Fit:
    """Fit a macro model with q dimensions and its micro baseline, and measure both.

    Args:
        x: An array [time, channel] or [trajectory, time, channel], a DataFrame, a path or glob,
            or a list of those.
        q: A whole number, or "auto" for the best scale of a scan.
        model: "auto" for the best kind of model on validation data, "linear", or the name of a
            network to train. Or your own encoder: a torch module from standardised frames [n, p]
            to macro states [n, q], which is copied and trained, or a function (p, q) → one.
        train: The name of a training preset.
        groups: The subject of each trajectory. A subject is never split.
        overrides: Config keys with a dot, such as {"train.steps": 500, "sim.detrend": True}.
            `model.flow`, `model.dynamics` and `model.loss` also take a function or a module.
        **keys: Config keys without a dot: `seed`, `lag` (in frames), `history` and `device`.
    """
    request = _create_request(q, model, train, overrides, keys)
    data = request.read_data(x, groups)
    request = _infer_scale(request, q, model, len(data.channels))
    result = request.run(AnalysisData(data))
    return Fit.from_result(result, request.options, request.defer_record(result, x))


def scan(
    x: Any,
    *,
    model: Model = "auto",
    train: str = "default",
    groups: Groups = None,
    overrides: Overrides = None,
    **keys: Any,
) -> Scan:
    """Search the scales and give a verdict. The arguments are those of `fit`, without q."""
    if isinstance(model, nn.Module):
        raise SettingError("A scan tries several q, so model must be a function (p, q) → module.")
    request = Request.from_arguments("auto", model, train, overrides, keys)
    result = request.run(AnalysisData(request.read_data(x, groups)))
    (row,), record = result.tables["verdict"], request.defer_record(result, x)
    return Scan(
        **select_fields(Scan, row),
        details=row,
        scales=to_frame(result.rows).sort_values("q", ignore_index=True),
        subjects=to_frame(result.tables["subjects"]),
        fit=Fit.from_result(result, request.options, record),
        _record=record,
    )


def contrast(
    first: Any,
    second: Any,
    q: int | str = "auto",
    *,
    model: Model = "auto",
    train: str = "default",
    groups: Any = None,
    overrides: Overrides = None,
    **keys: Any,
) -> Contrast:
    """Compare ΔJ between two conditions. The other arguments are those of `fit`.

    Args:
        first, second: Each like the `x` of `fit`, with the same channels.
        groups: One list for both conditions, or a pair of lists. Subjects are paired by these
            names. Without it, see `contrast_paired`.
    """
    request = _create_request(q, model, train, overrides, keys)
    check_groups(groups)
    if groups is None or all(map(np.isscalar, groups)):
        groups = groups, groups
    if len(groups) != 2:
        raise SettingError("groups must be one list of subjects, or a pair of lists.")
    data = request.read_data(first, groups[0])
    request = _infer_scale(request, q, model, len(data.channels))
    result = request.run(AnalysisData(data, second=request.read_data(second, groups[1], data)))
    return Contrast(
        **select_fields(Contrast, result.tables["contrast"][0]),
        scales=to_frame(result.rows),
        subjects=to_frame(result.tables["contrast_subjects"]),
        _record=request.defer_record(result, first, second),
    )


def run_study(
    design: Any,
    q: int | str = "auto",
    *,
    covariates: Sequence[str] | None = None,
    model: Model = "auto",
    train: str = "default",
    overrides: Overrides = None,
    **keys: Any,
) -> Study:
    """Give each recording held-out values at a common scale, and test them between conditions.

    The other arguments are those of `fit`.

    Args:
        design: The path of a table, or a pandas DataFrame, with the columns `path`, `subject` and
            `condition`. Paths are relative to the table, or to the working directory.
        covariates: The columns of `design` to adjust the effects for.
    """
    is_file = isinstance(design, str | PathLike)
    if not is_file and not hasattr(design, "itertuples"):
        raise SettingError(f"design must be a path or a DataFrame, not {type(design).__name__}.")
    keys["study.design"] = str(design) if is_file else "DataFrame"
    if covariates is not None:
        keys["study.covariates"] = covariates
    request = _create_request(q, model, train, overrides, keys)
    encoding = FileConfig.with_defaults(**request.options, path="design").encoding
    listed = read_design(design, request.config.study.covariates, encoding)
    data, validated = read_study(listed, listed.create_config(request.options))
    emit_data_warnings(data.warnings)
    request = _infer_scale(request, q, model, len(data.channels))
    result = request.run(AnalysisData(data, design=validated))
    record, tables = request.defer_record(result), result.tables
    names = "recordings", "conditions", "effects", "reliability"
    frames: dict[str, Any] = {name: to_frame(tables[name]) for name in names}
    return Study(
        **{name: tables["study"][0][name] for name in ("reason", "q", "lag", "history")},
        **frames,
        fit=Fit.from_result(result, request.options, record),
        _record=record,
    )
