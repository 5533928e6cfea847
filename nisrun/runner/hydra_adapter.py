"""Every use of Hydra. Its public API cannot check a whole sweep before running it."""

import copy
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser import types
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, open_dict

from nisrun.core.errors import SettingError

CONFIG_PACKAGE = "pkg://nisrun.conf"
PRIMARY_CONFIG = "config"
HydraError = HydraException


@dataclass(frozen=True)
class Override:
    """One parsed command-line override.

    Attributes:
        text: The override in Hydra's grammar.
        key: The config key or group, without a prefix.
        prefix: "", "+", "++" or "~".
        value: The parsed value; None for a sweep.
    """

    text: str
    key: str
    prefix: str
    value: Any
    is_sweep: bool = False

    @property
    def is_hydra(self) -> bool:
        return self.key.startswith(("hydra.", "hydra/"))


def quote_string(text: str) -> str:
    """`text` as a string literal of the override grammar, with interpolation escaped."""
    return types.QuotedString(text.replace("${", r"\${"), types.Quote.single).with_quotes()


def create_argument_parser() -> ArgumentParser:
    # argparse rejects the lazy help text of Hydra 1.3's parser, which Hydra itself builds again
    # for --help and for tab completion.
    ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    parser = get_args_parser()
    parser.prog = "nisrun"
    return parser


def print_information(arguments: list[str]) -> None:
    """Handle --help, --hydra-help, --cfg, --info and shell completion."""
    sys.argv[1:] = arguments
    hydra.main(CONFIG_PACKAGE, PRIMARY_CONFIG, version_base="1.3")(print)()


def get_configured_mode(config: DictConfig) -> str | None:
    """`hydra.mode`: "RUN", "MULTIRUN" or None."""
    return config.hydra.mode and config.hydra.mode.name


class HydraComposer:
    """Parses overrides, composes configs and starts launchers.

    Args:
        config_directory: A directory that is searched after the package's own configs.
    """

    def __init__(self, config_name: str = PRIMARY_CONFIG, config_directory: Path | None = None):
        setup_globals()
        JobRuntime().set("name", "nisrun")
        search_path = create_config_search_path(CONFIG_PACKAGE)
        if config_directory:
            location = f"file://{config_directory.resolve()}"
            search_path.prepend("command-line", location, SearchPathQuery("schema"))
        self._loader, self._config_name = ConfigLoaderImpl(search_path), config_name
        self._parse = cache(OverridesParser.create(config_loader=self._loader).parse_override)

    def parse_override(self, text: str) -> Override:
        try:
            parsed = self._parse(text)
        except HydraException as error:
            if "=" not in text:
                message = f"{text} is not key=value. For a file: sim.path={text}"
                raise SettingError(message) from None
            raise SettingError(f"Cannot parse {text}: {error}") from None
        prefix, is_sweep = text[: len(text) - len(text.lstrip("+~"))], parsed.is_sweep_override()
        value = None if is_sweep else parsed.value()
        return Override(text, parsed.key_or_group, prefix, value, is_sweep)

    def expand_sweep(self, override: Override, max_count: int) -> list[Override]:
        """One override for each of the first `max_count` values of a sweep."""
        if not override.is_sweep:
            return [override]
        parsed = self._parse(override.text)
        if not parsed.is_discrete_sweep():
            raise SettingError(f"{override.text} cannot be swept: list its values, or use range().")
        return [
            Override(
                f"{parsed.get_key_element()}={types.Transformer.str(element)}",
                override.key,
                override.prefix,
                types.Override._convert_value(element),
            )
            for element in islice(parsed.sweep_iterator(), max_count)
        ]

    def list_group_options(self, group: str, overrides: list[str]) -> list[str]:
        return self._loader.get_group_options(
            group, overrides=overrides, config_name=self._config_name
        )

    def compose_config(self, overrides: list[str]) -> DictConfig:
        """The config with its `hydra` node. `overrides` must have no sweeps."""
        return self._loader.load_configuration(self._config_name, overrides, RunMode.RUN)

    def apply_override(self, override: Override, config: DictConfig) -> None:
        ConfigLoaderImpl._apply_overrides_to_config([self._parse(override.text)], config)

    def format_override_dirname(self, config: DictConfig, overrides: list[Override]) -> str:
        """The value of `hydra.job.override_dirname` for these overrides."""
        style = config.hydra.job.config.override_dirname
        texts = sorted(each.text for each in overrides if each.key not in style.exclude_keys)
        return style.item_sep.join(texts).replace("=", style.kv_sep)

    def create_launcher(
        self, config: DictConfig, log_directory: Path, run_task: Callable[[DictConfig], None]
    ) -> Callable[[int], None]:
        """A function that launches a number of tasks, waits, and raises the first task's error.

        Each task calls `run_task` with a config whose `task` is its index.
        """
        config = copy.deepcopy(config)
        with open_dict(config):
            config.hydra.overrides.hydra.append("hydra.job.chdir=false")
            config.hydra.sweep.dir = str(log_directory).replace("${", r"\${")
            config.hydra.overrides.hydra.append(
                f"hydra.sweep.dir={quote_string(str(log_directory))}"
            )
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(config_loader=self._loader, callbacks=Callbacks(config)),
            task_function=run_task,
            config=config,
        )

        def launch_tasks(count: int) -> None:
            for result in launcher.launch([[f"+task={index}"] for index in range(count)], 0):
                _ = result.return_value  # raises if the task did

        return launch_tasks
