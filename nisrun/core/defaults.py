"""The defaults of conf/, for callers that do not go through Hydra."""

from importlib.resources import files
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nisrun.core.config import AnalysisConfig
from nisrun.core.errors import SettingError
from nisrun.core.packaged_yaml import load_packaged_yaml
from nisrun.core.validation import translate_validation_errors


def _load_option(group: str, name: str) -> dict[str, Any]:
    names = sorted(path.name[:-5] for path in (files("nisrun.conf") / group).iterdir())
    if name not in names:
        raise SettingError(f"{group}={name!s:.60}: choose one of {', '.join(names)}.")
    return load_packaged_yaml(f"{group}/{name}")


def load_analysis_config(model: str, train: str, overrides: dict[str, Any]) -> AnalysisConfig:
    """The config of `nisrun sim=file model=... train=...` with these dotted overrides."""
    groups = {
        "model": _load_option("model", model),
        "train": load_packaged_yaml("train/default") | _load_option("train", train),
    }
    keys = {
        k: v for k, v in load_packaged_yaml("config").items() if k in AnalysisConfig.model_fields
    }
    config = OmegaConf.create(keys | groups)
    for key, value in overrides.items():
        try:
            OmegaConf.update(config, key, value.tolist() if hasattr(value, "tolist") else value)
        except (OmegaConfBaseException, ValueError, TypeError):
            raise SettingError(f"{key}={value!s:.60} is not a valid setting.") from None
    try:
        resolved = OmegaConf.to_container(config, resolve=True)
    except OmegaConfBaseException as error:
        raise SettingError(str(error).splitlines()[0]) from None
    with translate_validation_errors():
        return AnalysisConfig.model_validate(resolved)
