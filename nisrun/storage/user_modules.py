"""The stored state of a user's modules. Files hold their weights, but neither code nor pickles."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from nisrun.core.config import Factory
from nisrun.core.errors import SettingError
from nisrun.models.base import MacroModel

PROBE, PROBE_ROWS = "probe", 4
PROBE_TOLERANCE = 1e-3  # another processor rounds differently


def require_factories(factories: Mapping[str, Factory], parts: list[str]) -> dict[str, Factory]:
    """The factories of `parts`, which a stored model has. Any other module is an error."""
    for part in parts:
        if part not in factories:
            argument = "model=module" if part == "encoder" else f'overrides={{"model.{part}": ...}}'
            raise SettingError(
                f"This model has your own {part}, whose code is not stored. Add "
                f"+model.{part}=NAME, or in Python call nisrun.load(path, {argument})."
            )
    if unused := sorted(factories.keys() - {*parts, "loss"}):
        raise SettingError(f"This model was not fitted with model.{unused[0]}: remove it.")
    return {part: factories[part] for part in parts}


def serialize_module(prefix: str, module: nn.Module) -> dict[str, NDArray]:
    return {f"{prefix}.{name}": t.double().numpy() for name, t in module.state_dict().items()}


def load_module_state(
    prefix: str, module: nn.Module, arrays: Mapping[str, NDArray], model_name: str
) -> None:
    """Overwrite the state of `module` with the arrays that `serialize_module` gave."""
    state = {
        name.removeprefix(f"{prefix}."): torch.tensor(array)
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise SettingError(
            f"The given module does not have the layers of {model_name}: {error!s:.300}"
        ) from None


def _compute_probe(model: MacroModel) -> NDArray:
    """[PROBE_ROWS, 2 q], the macro states of fixed micro states, and their successors."""
    mean, scale = model.normalization
    y = model.encode(
        mean + scale * np.sin(np.arange(PROBE_ROWS * model.p) + 1).reshape(-1, model.p)
    )
    return np.c_[y, model.step(y)]


def create_probe(model: MacroModel) -> dict[str, NDArray]:
    """Outputs that identify a user's code; none if it draws random numbers in evaluation mode."""
    probe = _compute_probe(model)
    return {PROBE: probe} if np.array_equal(probe, _compute_probe(model)) else {}


def check_probe(model: MacroModel, arrays: Mapping[str, NDArray]) -> None:
    """Refuse modules that have the stored layers, but compute another function."""
    if PROBE in arrays and not np.allclose(
        _compute_probe(model), arrays[PROBE], PROBE_TOLERANCE, PROBE_TOLERANCE
    ):
        raise SettingError(
            f"The given modules have the layers of {model.name}, but give other outputs. Their "
            "code has changed, or they hold a tensor that is neither a parameter nor a buffer."
        )
