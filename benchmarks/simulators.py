"""Run a built-in simulator from its shipped settings, without the command."""

from importlib.resources import files
from pkgutil import resolve_name
from typing import Any

import numpy as np
from omegaconf import OmegaConf

from nisrun.data_gen.simulation import Simulation


def load_simulator_config(name: str) -> dict[str, Any]:
    """The contents of conf/sim/`name`.yaml, without the papers' training settings."""
    text = (files("nisrun.conf") / "sim" / f"{name}.yaml").read_text("utf-8")
    config = OmegaConf.to_container(OmegaConf.create(text))
    return {key: value for key, value in config.items() if key != "paper"}


def run_simulator(name: str, seed: int, **overrides: Any) -> Simulation:
    """The data that `nisrun sim=name seed=seed` simulates, with these `sim.*` overrides."""
    config = load_simulator_config(name) | overrides
    return resolve_name(config.pop("_target_"))(np.random.default_rng([seed, 0]), **config)
