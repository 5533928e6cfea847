"""Compose and validate every job of a command, before any of them starts."""

import shlex
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

from omegaconf import DictConfig
from pydantic import BeforeValidator

from nisrun.core.config import PositiveInt
from nisrun.core.errors import SettingError
from nisrun.core.validation import StrictModel, translate_validation_errors
from nisrun.runner import hydra_settings
from nisrun.runner.arguments import quote_overrides
from nisrun.runner.checks import check_jobs
from nisrun.runner.hydra_adapter import PRIMARY_CONFIG, HydraComposer, Override, get_configured_mode
from nisrun.runner.job import Job
from nisrun.runner.resolution import GROUP_KEYS, ConfigResolver, ResolvedConfig
from nisrun.runner.sources import extend_import_path

MAX_JOBS = 20_000


def _validate_workers(value: Any) -> Any:
    if value != "auto" and (not isinstance(value, int) or value < 1):
        raise ValueError("must be a positive integer, or auto")
    return value


class Options(StrictModel):
    """The settings that apply to the whole command."""

    workers: Annotated[PositiveInt | Literal["auto"], BeforeValidator(_validate_workers)]
    report: bool
    out: str | None


OPTION_KEYS = tuple(Options.model_fields)


@dataclass(frozen=True)
class GridPoint:
    """One job, and the overrides that select it."""

    job: Job
    overrides: tuple[Override, ...]

    @property
    def keys(self) -> list[str]:
        return [override.key for override in self.overrides]


class Grid:
    """The jobs of a command line.

    Attributes:
        composed_config: The composed config with its `hydra` node, before any value is overridden.
        overrides: All overrides of the command line.
        sweep_command: A command that runs all of the jobs.
        import_directories: The working directory, and then the others that hold user modules.
    """

    def __init__(
        self,
        overrides: list[str],
        is_sweep: bool = False,
        config_name: str = PRIMARY_CONFIG,
        config_directory: Path | None = None,
    ) -> None:
        self._flags = [] if config_name == PRIMARY_CONFIG else ["--config-name", config_name]
        self.import_directories = [str(Path.cwd())]
        if config_directory:
            if not config_directory.is_dir():
                raise SettingError(f"The config directory {config_directory} does not exist.")
            self._flags += ["--config-dir", str(config_directory)]
            resolved = config_directory.resolve()
            self.import_directories += [str(resolved), str(resolved.parent)]
        self.composer = HydraComposer(config_name, config_directory)
        self._composed: dict[tuple[str, ...], DictConfig] = {}

        has_preset = any(text.lstrip("+").startswith("experiment=") for text in overrides)
        quoted = quote_overrides(overrides, is_sweep or has_preset)
        self.overrides = [self.composer.parse_override(text) for text in quoted]
        excluded = (*OPTION_KEYS, *hydra_settings.DIRECTORY_KEYS.values())
        texts = [t for t, o in zip(overrides, self.overrides, strict=True) if o.key not in excluded]
        self.sweep_command = shlex.join(
            ["nisrun", *(["-m"] if is_sweep else []), *self._flags, *texts]
        )
        self._hydra_texts = [each.text for each in self.overrides if each.is_hydra]
        for each in self.overrides:
            if each.is_sweep and (each.is_hydra or each.key in OPTION_KEYS):
                raise SettingError(f"{each.text} cannot be swept.")
        self.composed_config = self._compose_groups(
            [each for each in self.overrides if each.key in GROUP_KEYS and not each.is_sweep]
        )
        mode = get_configured_mode(self.composed_config)
        if is_sweep and mode == "RUN":
            raise SettingError("hydra.mode=RUN conflicts with -m: remove one.")
        is_sweep = is_sweep or mode == "MULTIRUN"
        self._directory_key = self._check_hydra_settings(is_sweep)
        self._axes = self._create_axes(is_sweep)
        self.job_count = prod(map(len, self._axes))
        if not 1 <= self.job_count <= MAX_JOBS:
            raise SettingError(f"A sweep must have from 1 to {MAX_JOBS:,} jobs. Split this one.")

    def _check_hydra_settings(self, is_sweep: bool) -> str | None:
        """Returns the Hydra key that sets the output directory, if there is one."""
        if not self._hydra_texts and not self._flags:
            return None
        changed = hydra_settings.find_changed_settings(self.composed_config, self.overrides)
        hydra_settings.check_hydra_settings(self.composed_config, changed)
        if not is_sweep and any(key.startswith("hydra.sweeper.") for key in changed):
            for each in self.overrides:
                if hydra_settings.is_within(each.key, "hydra.sweeper"):
                    raise SettingError(f"{each.key} applies only to a sweep. Add -m.")
        return hydra_settings.select_directory_key(changed, self.overrides, is_sweep)

    def _create_axes(self, is_sweep: bool) -> list[list[Override]]:
        overrides = [each for each in self.overrides if not each.is_hydra]
        if is_sweep:
            preset = self.composed_config.hydra.sweeper.get("params") or {}
            overrides[:0] = (self.composer.parse_override(f"{k}={v}") for k, v in preset.items())
        elif swept := [each.text for each in overrides if each.is_sweep]:
            raise SettingError(f"{swept[0]} has several values. Add -m to sweep over them.")
        by_key = {each.key: each for each in overrides}
        return [self.composer.expand_sweep(each, MAX_JOBS + 1) for each in by_key.values()]

    def _compose_groups(self, groups: list[Override]) -> DictConfig:
        texts = tuple(group.text.lstrip("+") for group in groups)
        if texts not in self._composed:
            for group in groups:
                options = self.composer.list_group_options(group.key, self._hydra_texts)
                if group.value not in (*options, None):
                    raise SettingError(f"{group.text}: choose one of {', '.join(options)}.")
            self._composed[texts] = self.composer.compose_config([*texts, *self._hydra_texts])
        return self._composed[texts]

    def create_points(self) -> tuple[list[GridPoint], Options]:
        """Validate all jobs. Returns them in grid order, and the options of the command."""
        extend_import_path(self.import_directories)
        value_axes = [axis for axis in self._axes if axis[0].key not in GROUP_KEYS]
        resolvers: dict[tuple[str, ...], ConfigResolver] = {}
        points: list[GridPoint] = []
        options: dict[str, Any] = {}
        for overrides in product(*self._axes):
            groups = [each for each in overrides if each.key in GROUP_KEYS]
            texts = tuple(group.text for group in groups)
            if texts not in resolvers:
                composed = self._compose_groups(groups)
                resolvers[texts] = ConfigResolver(self.composer, composed, value_axes)
            resolver = resolvers[texts]
            config = resolver.resolve_config([o for o in overrides if o.key not in GROUP_KEYS])
            for key in OPTION_KEYS:
                if options.setdefault(key, config.values.get(key)) != config.values.get(key):
                    raise SettingError(f"{key} must be the same for all jobs of a sweep.")
            job = _create_job(config, resolver.choices)
            points.append(GridPoint(job, tuple(o for o in overrides if o.key not in OPTION_KEYS)))
        check_jobs([point.job for point in points])
        if self._directory_key:
            task_overrides = [each for each in self.overrides if not each.is_hydra]
            options["out"] = hydra_settings.resolve_directory(
                self.composer, self.composed_config, self._directory_key, task_overrides
            )
        with translate_validation_errors():
            return points, Options(**options)

    def format_command(self, point: GridPoint) -> str:
        """A command that runs `point` alone."""
        return shlex.join(["nisrun", *self._flags, *map(_remove_quotes, point.overrides)])


def _remove_quotes(override: Override) -> str:
    """The override without the quotes that `quote_overrides` would add again."""
    plain = f"{override.prefix}{override.key}={override.value}"
    if plain != override.text and quote_overrides(["sim=file", plain], False)[1] != override.text:
        return override.text
    return plain


def _create_job(config: ResolvedConfig, choices: dict[str, str]) -> Job:
    """Copy the noise levels into `sim`, and move the paper's convention out of it."""
    values = {key: value for key, value in config.values.items() if key not in OPTION_KEYS}
    sim, noise = dict(values.get("sim") or {}), values.get("noise")
    paper = sim.pop("paper", {})
    for name, level in noise.items() if isinstance(noise, dict) else ():
        if level is not None and name in sim:
            sim[name] = level
    convention = {name: paper[name] for name in ("box", "residual") if name in paper}
    with translate_validation_errors():
        job = Job.model_validate(values | {"sim": sim, "names": choices, "paper": convention})
    for name, level in job.noise:
        if level is not None and name not in sim and f"noise.{name}" not in config.sim_text:
            raise SettingError(f"noise.{name} is not used by sim={choices['sim']}.")
    return job
