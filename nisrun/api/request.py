"""The arguments of a Python call, checked and turned into a config and trajectories."""

import copy
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from nisrun.analysis.dispatch import run_analysis
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.result import AnalysisResult
from nisrun.core.config import USER_PARTS, AnalysisConfig
from nisrun.core.defaults import load_analysis_config
from nisrun.core.errors import DataWarning, SettingError
from nisrun.core.file_config import FileConfig
from nisrun.core.plugins import import_plugins
from nisrun.core.resources import count_usable_cores
from nisrun.data.trajectories import Trajectories
from nisrun.io.recordings import read_arrays, read_recordings
from nisrun.results.base import LazyRecord
from nisrun.storage.analysis_records import create_record
from nisrun.storage.records import JobRecord
from nisrun.training.device import limit_threads, resolve_device
from nisrun.training.trainer import Trainer

type Groups = Sequence[object] | None
type Overrides = Mapping[str, Any] | None
type Model = str | nn.Module | Callable[[int, int], nn.Module]

PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


def check_overrides(overrides: Any) -> dict[str, Any]:
    overrides = {} if overrides is None else overrides
    if not isinstance(overrides, Mapping) or not all(isinstance(key, str) for key in overrides):
        raise SettingError('overrides must be a dict such as {"train.steps": 500}.')
    return dict(overrides)


def is_path(x: Any) -> bool:
    """Whether x is a path or a list of paths, as opposed to data."""
    return isinstance(x[0] if isinstance(x, list | tuple) and x else x, str | PathLike)


def check_groups(groups: Any) -> None:
    if groups is not None and (isinstance(groups, str | Mapping) or not np.iterable(groups)):
        raise SettingError("groups must be a list with the subject of each trajectory.")


def read_input(x: Any, groups: Groups, options: dict[str, Any], like: Any = None) -> Trajectories:
    """Read arrays or files, and raise a DataWarning for whatever that drops or changes.

    Args:
        options: `sim.*` options, without the prefix.
        like: A Fit or Trajectories whose channels the result must have.
    """
    check_groups(groups)
    channels, excluded = (
        (tuple(like.channels), tuple(like.excluded_channels)) if like else (None, ())
    )
    if not is_path(x):
        data = read_arrays(
            x, groups=groups, channels=channels, excluded_channels=excluded, **options
        )
    elif groups is not None:
        raise SettingError('For files, give overrides={"sim.group": ...} instead of groups.')
    else:
        data = read_recordings(FileConfig.with_defaults(**options, path=x), channels, excluded)
    emit_data_warnings(data.warnings)
    return data


def emit_data_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, DataWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))


def _copy_module(module: nn.Module, p: int, q: int) -> nn.Module:
    return copy.deepcopy(module)


def load_config_with_parts(model: str, train: str, settings: dict[str, Any]) -> AnalysisConfig:
    """`load_analysis_config`, where a user's part may also be a function or a module."""
    factories, names = {}, {}
    for part in USER_PARTS:
        if callable(value := settings.get(f"model.{part}")):
            factories[part] = (
                partial(_copy_module, value) if isinstance(value, nn.Module) else value
            )
            names[f"model.{part}"] = getattr(value, "__name__", type(value).__name__)
    config = load_analysis_config(model, train, settings | names)
    with_factories = config.model.model_copy(update={"factories": tuple(factories.items())})
    return config.model_copy(update={"model": with_factories})


@dataclass(frozen=True)
class Request:
    """One call's settings.

    Attributes:
        options: The `sim.*` options, without the prefix.
        train_name: The preset that `config.train` started from.
    """

    config: AnalysisConfig
    options: dict[str, Any]
    train_name: str

    @classmethod
    def from_arguments(
        cls, q: int | str, model: Model, train: str, overrides: Overrides, keys: dict[str, Any]
    ) -> "Request":
        settings = check_overrides(overrides)
        if repeated := sorted(settings.keys() & keys.keys()):
            raise SettingError(f"{repeated[0]} is set by an argument, so overrides cannot set it.")
        settings |= keys
        if "q" in settings:
            raise SettingError("q is an argument of fit, contrast and run_study only.")
        if "sim.path" in settings:
            raise SettingError("sim.path is not an override: give the path as the first argument.")
        options = {key[4:]: settings.pop(key) for key in list(settings) if key.startswith("sim.")}
        if callable(model):
            model, settings["model.encoder"] = "auto", model
        config = load_config_with_parts(str(model), train, settings | {"q": q})
        import_plugins(config.plugins)
        return cls(config, options, train)

    def read_data(self, x: Any, groups: Groups, like: Trajectories | None = None) -> Trajectories:
        return read_input(x, groups, self.options, like)

    def create_trainer(self) -> Trainer:
        return Trainer(resolve_device(self.config.device), count_usable_cores())

    def run(self, data: AnalysisData) -> AnalysisResult:
        if self.config.study.design and not data.design:
            raise SettingError("study.design is not an override: call nisrun.run_study(design).")
        result = run_analysis(data, self.config, self.create_trainer())
        emit_data_warnings(result.warnings)
        return result

    def replace_config(self, **changes: Any) -> "Request":
        return replace(self, config=self.config.model_copy(update=changes))

    def defer_record(self, result: AnalysisResult, *inputs: Any) -> LazyRecord:
        """The record, whose arrays are computed on first use. `inputs` are what was read."""
        paths = [[str(p) for p in np.atleast_1d(x)] if is_path(x) else None for x in inputs]
        return LazyRecord(partial(self._create_record, result, *paths))

    def _create_record(
        self, result: AnalysisResult, path: list[str] | None = None, second: list[str] | None = None
    ) -> JobRecord:
        config = self.config
        options = FileConfig.with_defaults(**self.options, path="x").model_dump(mode="json")
        stored = config.model_dump(mode="json", exclude={"device"})
        metadata = {
            "config": stored | {"sim": options | {"path": path}, "contrast": second},
            "versions": {name: version(name) for name in ("nisrun", "torch", "numpy")},
            "data_hash": result.trajectories.digest,
        }
        labels = {"sim": "file", "model": config.model.name, "train": self.train_name}
        with limit_threads():
            return create_record(result, config, labels | {"seed": config.seed}, metadata)
