"""The `hydra.*` settings. Each one is either honoured or refused by name."""

import copy
from typing import Any

from omegaconf import DictConfig, OmegaConf

from nisrun.core.errors import SettingError
from nisrun.runner.hydra_adapter import HydraComposer, Override
from nisrun.storage.settings import flatten_config

HONOURED_KEYS = (
    *("run.dir", "sweep.dir", "launcher", "sweeper.params", "mode", "searchpath"),
    *("job.name", "job.config", "job.env_set", "job.env_copy", "help", "hydra_help"),
)
GENERATED_KEYS = ("runtime", "overrides", "job.override_dirname", "job.config_name")
HONOURED_VALUES = {"job.chdir": False, "output_subdir": None}  # what nisrun does in any case
LOGGING_GROUPS = ("hydra/job_logging", "hydra/hydra_logging")
DIRECTORY_KEYS = {False: "hydra.run.dir", True: "hydra.sweep.dir"}  # by whether it is a sweep


def is_within(key: str, *ancestors: str) -> bool:
    """Whether the dotted `key` is one of `ancestors`, or lies below one."""
    return any(f"{key}.".startswith(f"{ancestor}.") for ancestor in ancestors)


def _flatten_hydra_node(config: DictConfig) -> dict[str, Any]:
    node: Any = OmegaConf.to_container(config.hydra)
    return dict(flatten_config(node))


def find_changed_settings(config: DictConfig, overrides: list[Override]) -> dict[str, Any]:
    """The `hydra.*` keys that differ from nisrun's defaults, with their unresolved values."""
    choices, overridden = config.hydra.runtime.choices, {each.key for each in overrides}
    # nisrun logs nothing, and a user's primary config need not repeat that.
    logging = [
        f"{group}={choices[group]}"
        for group in LOGGING_GROUPS
        if choices[group] == "disabled" or (choices[group] == "default" and group not in overridden)
    ]
    defaults = _flatten_hydra_node(HydraComposer().compose_config(logging))
    return {
        f"hydra.{key}": value
        for key, value in _flatten_hydra_node(config).items()
        if (key not in defaults or value != defaults[key]) and not is_within(key, *GENERATED_KEYS)
    }


def check_hydra_settings(config: DictConfig, changed: dict[str, Any]) -> None:
    """Raise SettingError for the first of the `changed` settings that nisrun cannot honour."""
    for name, value in changed.items():
        key = name.removeprefix("hydra.")
        if is_within(key, *HONOURED_KEYS) or HONOURED_VALUES.get(key, ...) is value:
            continue
        group = f"hydra/{key.partition('.')[0]}"
        choice = config.hydra.runtime.choices.get(group)
        is_group = choice not in (None, "basic", "none")
        raise SettingError(
            f"{f'{group}={choice}' if is_group else name} is not supported: nisrun plans the "
            "whole grid itself, and writes all jobs to one directory. Remove this setting."
        )


def select_directory_key(
    changed: dict[str, Any], overrides: list[Override], is_sweep: bool
) -> str | None:
    """The Hydra key that sets the output directory; None if `out` does.

    The command line has precedence over config files.
    """
    key, other_key = DIRECTORY_KEYS[is_sweep], DIRECTORY_KEYS[not is_sweep]
    overridden = {each.key for each in overrides}
    if other_key in overridden and key not in overridden:
        mode = "a sweep" if is_sweep else "a single run"
        raise SettingError(f"{other_key} does not apply to {mode}: use {key} or out.")
    if {key, "out"} <= overridden:
        raise SettingError(f"{key} and out both set the output directory: remove one.")
    return key if key in overridden or (key in changed and "out" not in overridden) else None


def resolve_directory(
    composer: HydraComposer, config: DictConfig, key: str, overrides: list[Override]
) -> str:
    """The value of `key`, interpolated with the non-group `overrides` applied to `config`."""
    config = copy.deepcopy(config)
    dirname = composer.format_override_dirname(config, overrides)
    config.hydra.job.override_dirname = dirname.replace("${", r"\${")
    for override in overrides:
        if override.key not in config.hydra.runtime.choices:
            # A swept key has no single value, so an interpolation of it is an error.
            missing = composer.parse_override(f"{override.prefix}{override.key}=???")
            composer.apply_override(missing if override.is_sweep else override, config)
    return str(OmegaConf.select(config, key, throw_on_missing=True))
