"""The `sim.*` options for recordings. Their defaults are in conf/sim/file.yaml."""

import re
from collections.abc import Mapping
from math import inf
from numbers import Real
from os import PathLike
from typing import Annotated, Any, Literal, Self

from omegaconf import ListConfig
from pydantic import BeforeValidator, Field, field_validator, model_validator

from nisrun.core.packaged_yaml import load_packaged_yaml
from nisrun.core.validation import StrictModel, translate_validation_errors


def _to_text(value: Any) -> Any:
    """Hydra reads the name 1 as a number."""
    is_name = isinstance(value, int | float | PathLike) and not isinstance(value, bool)
    return str(value) if is_name else value


def _to_texts(value: Any) -> Any:
    """One name stands for a list of one, and null for none."""
    if value is None:
        return ()
    many = isinstance(value, list | tuple | ListConfig)
    return tuple(map(_to_text, value if many else [value]))


Name = Annotated[str | None, BeforeValidator(_to_text)]
Names = Annotated[tuple[str, ...], BeforeValidator(_to_texts)]


class FileConfig(StrictModel):
    """How to find, read and clean recordings. An option that takes a list is () when null."""

    path: Names
    variable: Names
    axes: Names
    columns: Names
    drop: Names
    labels: Name
    time: tuple[str, ...] | Literal[False]
    trajectory: Names
    agent: Name
    group: Name
    gap: float = Field(gt=1)
    missing: Names
    max_missing: float | None = Field(ge=0, lt=1)
    outliers: bool | Literal["drop"]
    fill: int = Field(ge=0)
    velocity: Literal[False, True, "only"]
    detrend: bool
    standardize: bool | None
    confounds: Names
    confound_columns: Names
    header: bool | None
    separator: Literal["comma", "semicolon", "tab", "bar", "space"] | None
    decimal: Literal["point", "comma"] | None
    encoding: Annotated[str, BeforeValidator(_to_text)]
    # Options that stored results of format 1 may lack.
    time_step: float | None = Field(default=None, gt=0)
    period: Literal[False] | float | dict[str, float] | None = None
    censor: tuple[str, ...] | Literal[False] = ()
    min_likelihood: float | None = Field(default=None, ge=0, le=1)
    atlas: Name = None

    @classmethod
    def with_defaults(cls, **options: Any) -> Self:
        with translate_validation_errors("sim"):
            return cls(**(load_packaged_yaml("sim/file") | options))

    @property
    def frame_transforms(self) -> tuple[str, ...]:
        """The options that are set and make single raw frames unfit for a model's `encode`."""
        names = ("velocity", "detrend", "standardize", "confounds", "period", "atlas")
        return tuple(name for name in names if getattr(self, name))

    @property
    def agent_column(self) -> str | None:
        return None if self.agent == "file" else self.agent

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The patterns of the columns that hold ids, which are read as text."""
        return tuple(filter(None, (self.group_column, *self.trajectory, self.agent_column)))

    @property
    def group_pattern(self) -> str | None:
        return self.group if self.group and re.search(r"[\\\[(*+?]", self.group) else None

    @property
    def group_column(self) -> str | None:
        return None if self.group_pattern or self.group in ("file", "folder") else self.group

    @field_validator("time", "censor", mode="before")
    @classmethod
    def _parse_names_or_false(cls, value: Any) -> Any:
        if value is True:
            raise ValueError("Give a name, null to find it, or false for none")
        return value if value is False else _to_texts(value)

    @field_validator("period", mode="before")
    @classmethod
    def _parse_period(cls, value: Any) -> Any:
        is_map = isinstance(value, Mapping)
        for period in value.values() if is_map else [0 if value is None else value]:
            if period is True or not isinstance(period, Real) or not 0 <= float(period) < inf:
                raise ValueError("Give a positive number, a map such as {phi:6.2832}, or false")
        return {str(key): float(period) for key, period in value.items()} if is_map else value

    @field_validator("axes")
    @classmethod
    def _check_axes(cls, axes: tuple[str, ...]) -> tuple[str, ...]:
        axes = tuple(axis.lower() for axis in axes)
        if axes and (axes.count("time") != 1 or set(axes) - {"trajectory", "time", "channel"}):
            raise ValueError("Call one axis time, and each of the others channel or trajectory")
        return axes

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("This is not an encoding; try cp1252 or utf-16") from None
        return name

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not self.path or not all(self.path):
            raise ValueError(
                "sim=file needs a file, directory or glob: add sim.path=recording.csv."
            )
        if self.confound_columns and not self.confounds:
            raise ValueError("sim.confound_columns needs a table: add sim.confounds=FILE.")
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise ValueError(f"sim.group is not a regular expression: {error}.") from None
        return self
