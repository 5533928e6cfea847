"""The YAML files of conf/, read without Hydra."""

from copy import deepcopy
from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def _parse_file(name: str) -> dict[str, Any]:
    return yaml.safe_load((files("nisrun.conf") / f"{name}.yaml").read_text("utf-8"))


def load_packaged_yaml(name: str) -> dict[str, Any]:
    """The settings in conf/`name`.yaml, without Hydra's own keys."""
    items = deepcopy(_parse_file(name)).items()
    return {key: value for key, value in items if key not in ("defaults", "hydra")}
