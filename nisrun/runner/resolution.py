"""Resolve the configs of a sweep's grid points, with one OmegaConf pass for many points."""

import copy
import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf, open_dict

from nisrun.core.errors import SettingError
from nisrun.runner.hydra_adapter import HydraComposer, Override
from nisrun.runner.hydra_settings import is_within
from nisrun.storage.settings import CONFIG_GROUPS, flatten_config

GROUP_KEYS = (*CONFIG_GROUPS, "experiment")


@dataclass(frozen=True)
class ResolvedConfig:
    """A config as plain values.

    Attributes:
        sim_text: The `sim` node before interpolation.
    """

    values: dict[str, Any]
    sim_text: str


def _list_interpolations(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _list_interpolations(item)
    elif isinstance(value, str) and "${" in value:
        yield value


def _is_literal(override: Override) -> bool:
    value = override.value
    if override.prefix == "~" or isinstance(value, dict | list):
        return False
    return not isinstance(value, str) or not ("${" in value or "???" in value)


def _replace_leaf(node: Any, names: Sequence[str], value: Any) -> Any:
    """A copy of `node` with `value` at the path `names`. The other branches are shared."""
    if not names:
        return value
    key: Any = int(names[0]) if isinstance(node, list) else names[0]
    result = copy.copy(node)
    result[key] = _replace_leaf(node[key], names[1:], value)
    return result


def _describe_unknown_key(key: str, config: DictConfig) -> str:
    if key == "sim.path":
        return "sim.path needs sim=file."
    values: Any = OmegaConf.to_container(config)
    known = [*GROUP_KEYS, *dict(flatten_config(values))]
    matches = sorted(name for name in known if name.endswith(f".{key}") and ".paper." not in name)
    matches = matches or difflib.get_close_matches(key, known, n=1)
    return f"{key} is not a setting." + (f" Did you mean {matches[0]}?" if matches else "")


def _check_key_exists(key: str, config: DictConfig) -> None:
    parent_key, _, name = key.rpartition(".")
    parent = OmegaConf.select(config, parent_key, default=None)
    # `name in parent` is false for a key whose value is missing.
    if parent is None or (isinstance(parent, DictConfig) and name not in list(parent)):
        raise SettingError(_describe_unknown_key(key, config))


class ConfigResolver:
    """Resolves the grid points that share one choice of config groups.

    OmegaConf takes milliseconds for each config. An axis is independent if its values are literals
    that no interpolation or other override refers to. Points that differ only in independent axes
    are copies of one resolved config.

    Args:
        composed: The config of those groups, with its `hydra` node.
        axes: The choices of each override that is not a group.
    """

    def __init__(self, composer: HydraComposer, composed: DictConfig, axes: list[list[Override]]):
        self.choices = {
            name: str(composed.hydra.runtime.choices.get(name)) for name in CONFIG_GROUPS
        }
        self._composer, self._base = composer, copy.deepcopy(composed)
        with open_dict(self._base):
            del self._base["hydra"]
        self._resolved: dict[tuple[str, ...], ResolvedConfig] = {}
        values = [OmegaConf.to_container(self._base), *(o.value for axis in axes for o in axis)]
        interpolations = " ".join(_list_interpolations(values))
        # The last name of each dotted path: relative and nested references end in one too.
        referenced = {
            path.strip(".").split(".")[-1] for path in re.findall(r"[\w.]+", interpolations)
        }
        keys = [axis[0].key for axis in axes]
        self._independent_keys = {
            key
            for key, axis in zip(keys, axes, strict=True)
            if len(axis) > 1
            and all(map(_is_literal, axis))
            and "${${" not in interpolations
            and not referenced & set(key.split("."))
            and sum(is_within(key, other) or is_within(other, key) for other in keys) == 1
        }

    def resolve_config(self, overrides: Sequence[Override]) -> ResolvedConfig:
        """The config for one override of each axis. Its values are shared: do not modify them."""
        dependent = tuple(o.text for o in overrides if o.key not in self._independent_keys)
        if dependent not in self._resolved:
            self._resolved[dependent] = self._interpolate_config(overrides)
        resolved = self._resolved[dependent]
        values = resolved.values
        for override in overrides:
            if override.key in self._independent_keys:
                values = _replace_leaf(values, override.key.split("."), override.value)
        return ResolvedConfig(values, resolved.sim_text)

    def _interpolate_config(self, overrides: Sequence[Override]) -> ResolvedConfig:
        config = copy.deepcopy(self._base)
        for override in overrides:
            if not override.prefix.startswith("+"):
                _check_key_exists(override.key, config)
            self._composer.apply_override(override, config)
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        OmegaConf.copy_cache(config, self._base)  # one value of ${now:...} for all points
        return ResolvedConfig(values, str(OmegaConf.to_container(config.sim)))
