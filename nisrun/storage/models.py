"""A fitted model as plain HDF5: one vector of numbers, and JSON that says what they are.

Every stored name is spelt out here, so renaming a class or a field changes no file.
"""

import hashlib
import json
from collections.abc import Mapping
from math import prod
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from nisrun.core.config import MODEL_NAMES, Factory
from nisrun.data.folds import LossName, Normalization
from nisrun.models.affine_model import AffineModel
from nisrun.models.architecture import Architecture
from nisrun.models.base import MacroModel, StepMode
from nisrun.models.codecs import Codec, Flow, SpaceTimeFlow, Variational
from nisrun.models.layers import MLP, assign_array
from nisrun.models.low_rank import LowRankMap
from nisrun.models.network import Network
from nisrun.models.network_model import LINEAR, NetworkModel
from nisrun.models.perceptron import PerceptronEncoder
from nisrun.models.process_state import seed_user_code
from nisrun.models.radial_basis import RadialBasisNetwork
from nisrun.models.regression_model import ClosedForm, RegressionModel
from nisrun.models.user_parts import UserFlow, create_module, install_user_parts
from nisrun.storage.user_modules import (
    check_probe,
    create_probe,
    load_module_state,
    require_factories,
    serialize_module,
)

type Arrays = dict[str, NDArray]
type Description = dict[str, Any]

HEADS: tuple[StepMode, ...] = ("mean", "first", "later")
LOSS_POWERS: dict[LossName, int | str] = {"absolute": 1, "squared": 2, "poisson": "poisson"}
LOW_RANK_ARRAYS = ("diagonal", "offset", "left", "right")
RADIAL_BASIS_ARRAYS = ("matrix", "offset", "projection", "centers", "weights")


def _name_mlp_tensors(prefix: str, mlp: MLP) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for k, layer in enumerate((mlp.first, mlp.second, mlp.last)):
        tensors |= {f"{prefix}.weight{k}": layer.weight, f"{prefix}.bias{k}": layer.bias}
    return tensors


def _name_codec_tensors(name: str, codec: Codec) -> dict[str, Tensor]:
    tensors = {f"{name}.keep": codec.latent_mask}
    for k, coupling in enumerate(codec.couplings if isinstance(codec, Flow) else ()):
        tensors |= {f"{name}.mask{k}": coupling.mask, f"{name}.gain{k}": coupling.gain}
        tensors |= _name_mlp_tensors(f"{name}.{k}", coupling.mlp)
    if isinstance(codec, SpaceTimeFlow):
        tensors |= _name_codec_tensors(f"{name}.space", codec.space)
        tensors |= _name_codec_tensors(f"{name}.time", codec.time)
    if isinstance(codec, UserFlow):
        tensors |= {f"{name}.offset": codec.offset, f"{name}.matrix": codec.matrix}
        tensors[f"{name}.inverse_matrix"] = codec.inverse_matrix
    if isinstance(codec, Variational):
        tensors[f"{name}.gain"] = codec.gain
        tensors |= _name_mlp_tensors(f"{name}.encoder", codec.encoder)
        tensors |= _name_mlp_tensors(f"{name}.decoder", codec.decoder)
    return tensors


def _name_network_tensors(network: Network) -> dict[str, Tensor]:
    """The network's own tensors, by their stored names. Reading and writing both use this."""
    tensors = {"basis": network.basis, "unbasis": network.inverse_basis}
    if network.architecture.kind != "continuous":
        tensors |= {"logit_gain": network.logit_gain, "logit_offset": network.logit_offset}
        tensors["threshold"] = network.threshold
    elif network.architecture.loss == "poisson":
        tensors["mean_count"] = network.mean_count
    for index, level in enumerate(network.levels):
        name = f"level{index}"
        tensors |= _name_codec_tensors(name, level.codec)
        for direction, dynamics in level.list_dynamics().items():
            prefix = f"{name}.{direction}"
            tensors |= {f"{prefix}.linear": dynamics.matrix, f"{prefix}.gain": dynamics.gain}
            tensors[f"{prefix}.offset"] = dynamics.offset
            if isinstance(dynamics.mlp, MLP):
                tensors |= _name_mlp_tensors(prefix, dynamics.mlp)
    return tensors


def _serialize_network(model: NetworkModel) -> tuple[Description, Arrays]:
    a = model.architecture
    architecture = {
        "codec": a.codec,
        "plus": a.plus,
        "kind": a.kind,
        "power": LOSS_POWERS[a.loss],
        "lattice": a.lattice,
        "channels": a.channels,
        "widths": a.widths,
        "hidden": a.hidden,
        "couplings": a.couplings,
        "warm": a.warm,
        "squash": a.squash,
        "time_slices": a.time_slices,
        "wide_decoder": a.wide_decoder,
        "user_parts": a.user_parts,
    }
    arrays = {name: t[0].numpy() for name, t in _name_network_tensors(model.network).items()}
    for name, module in model.network.user_modules.items():
        arrays |= serialize_module(f"user.{name}", module)
    arrays |= {str(mode): head.astype(np.float32) for mode, head in model.heads.items()}
    return {"architecture": architecture, "linear": model.is_untrained}, arrays


def _deserialize_network(
    description: Description, arrays: Arrays, factories: Mapping[str, Factory], **fields: Any
) -> NetworkModel:
    stored, is_untrained = description["architecture"], description["linear"]
    architecture = Architecture(
        codec=stored["codec"],
        plus=stored["plus"],
        kind=stored["kind"],
        loss={power: loss for loss, power in LOSS_POWERS.items()}[stored["power"]],
        lattice=stored["lattice"] and tuple(stored["lattice"]),
        channels=stored["channels"],
        widths=tuple(stored["widths"]),
        hidden=stored["hidden"],
        couplings=stored["couplings"],
        warm=stored["warm"],
        squash=stored["squash"],
        time_slices=stored.get("time_slices", 1),  # this and the next are absent in format 1
        wide_decoder=stored.get("wide_decoder", False),
        user_parts=tuple(stored.get("user_parts", ())),
    )
    network = Network(architecture)
    parts = [part for part in architecture.user_parts if part != "loss"]  # a loss only trains
    install_user_parts(network, require_factories(factories, parts), fields["q"])
    for name, module in network.user_modules.items():
        load_module_state(f"user.{name}", module, arrays, description["name"])
    for name, tensor in _name_network_tensors(network).items():
        assign_array(tensor, arrays[name])
    trained_name = MODEL_NAMES[architecture.codec] + ("plus" if architecture.plus else "")
    model = NetworkModel(
        name=description.get(
            "name", LINEAR if is_untrained else trained_name
        ),  # absent in format 1
        kind=architecture.kind,
        network=network,
        is_untrained=is_untrained,
        **fields,
    )
    return model.replace_heads({mode: arrays[mode] for mode in HEADS if mode in arrays})


def _name_module_tensors(encoder: nn.Module) -> tuple[str, dict[str, Tensor]]:
    """The encoder's stored type, and its tensors by their stored names."""
    if isinstance(encoder, RadialBasisNetwork):
        return "radial_basis", {name: getattr(encoder, name) for name in RADIAL_BASIS_ARRAYS}
    if isinstance(encoder, LowRankMap):
        return "low_rank", {name: getattr(encoder, name) for name in LOW_RANK_ARRAYS}
    if isinstance(encoder, PerceptronEncoder):
        return "mlp", {"projection": encoder.projection} | _name_mlp_tensors("mlp", encoder.mlp)
    return "custom", {}


def _serialize_regression(model: RegressionModel) -> tuple[Description, Arrays]:
    modules = {"encoder": model.encoder, "dynamics": model.dynamics, "decoder": model.decoder}
    arrays = {
        f"{prefix}.{name}": tensor.double().numpy()
        for prefix, module in modules.items()
        for name, tensor in _name_module_tensors(module)[1].items()
    }
    if (encoder_type := _name_module_tensors(model.encoder)[0]) == "custom":
        arrays |= serialize_module("encoder", model.encoder)
    return {"kind": model.kind, "encoder": encoder_type}, arrays


def _deserialize_regression(
    description: Description, arrays: Arrays, factories: Mapping[str, Factory], **fields: Any
) -> RegressionModel:
    def create_closed_form(prefix: str) -> ClosedForm:
        if description["encoder"] == "low_rank":
            return LowRankMap(*(arrays[f"{prefix}.{name}"] for name in LOW_RANK_ARRAYS))
        return RadialBasisNetwork(*(arrays[f"{prefix}.{name}"] for name in RADIAL_BASIS_ARRAYS))

    encoder: nn.Module
    factories = require_factories(factories, ["encoder"] * (description["encoder"] == "custom"))
    if factories:
        p = len(fields["normalization"].mean)
        encoder = create_module(factories["encoder"], p, fields["q"], "model.encoder")
        load_module_state("encoder", encoder.requires_grad_(False), arrays, description["name"])
    elif description["encoder"] == "mlp":
        hidden = arrays["encoder.mlp.bias0"].shape[1]
        encoder = PerceptronEncoder(arrays["encoder.projection"], hidden, description["q"])
        for name, tensor in _name_module_tensors(encoder)[1].items():
            assign_array(tensor, arrays[f"encoder.{name}"])
    else:
        encoder = create_closed_form("encoder")
    return RegressionModel(
        name=description["name"],
        kind=description["kind"],
        encoder=encoder,
        dynamics=create_closed_form("dynamics"),
        decoder=create_closed_form("decoder"),
        **fields,
    )


def _compute_checksum(description: str, *arrays: NDArray) -> str:
    content = b"".join([description.encode(), *(array.tobytes() for array in arrays)])
    return hashlib.sha256(content).hexdigest()


def write_model(parent: h5py.Group, model: MacroModel, metadata: dict[str, Any]) -> None:
    """Add the group `model`. `metadata` is any JSON that must come back with it."""
    affine: Arrays = {}
    if isinstance(model, AffineModel):
        affine = {"affine.matrix": model.matrix, "affine.offset": model.offset}
        model = model.base
    if isinstance(model, NetworkModel):
        description, arrays = _serialize_network(model)
    else:
        assert isinstance(model, RegressionModel)
        description, arrays = _serialize_regression(model)
    if model.history_head is not None:
        arrays["history"] = model.history_head
    if model.later_head is not None:
        arrays["later_head"] = model.later_head
    arrays |= affine
    if description.get("encoder") == "custom" or description.get("architecture", {}).get(
        "user_parts"
    ):
        arrays |= create_probe(model)
    shapes = {name: array.shape for name, array in arrays.items()}
    description |= {
        "counts": model.is_count,
        "name": model.name,
        "q": model.q,
        "shapes": shapes,
        "about": metadata,
    }
    text = json.dumps(description, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    weights = np.concatenate([array.ravel() for array in arrays.values()])
    units, group = np.stack(model.normalization), parent.create_group("model")
    group["description"], group["weights"], group["units"] = np.bytes_(text), weights, units
    group.attrs["checksum"] = np.bytes_(_compute_checksum(text, weights, units))


def read_model(
    parent: h5py.Group, factories: Mapping[str, Factory]
) -> tuple[MacroModel, dict[str, Any]]:
    """The model and its metadata.

    Args:
        factories: By part, the functions that create a user's modules, whose code is not stored.
    """
    group = parent["model"]
    text, weights, units = group["description"][()].decode(), group["weights"][:], group["units"][:]
    if _compute_checksum(text, weights, units) != group.attrs["checksum"].decode():
        raise ValueError("the model's checksum is wrong")
    description = json.loads(text)
    shapes = description["shapes"]
    pieces = np.split(weights, np.cumsum([prod(shape) for shape in shapes.values()])[:-1])
    arrays = {name: piece.reshape(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
    fields = {"q": description["q"], "normalization": Normalization(*units)}
    fields |= {"is_count": description.get("counts", False), "history_head": arrays.get("history")}
    fields["later_head"] = arrays.get("later_head")
    model: MacroModel
    with seed_user_code(0):
        if "architecture" in description:
            model = _deserialize_network(description, arrays, factories, **fields)
        else:
            model = _deserialize_regression(description, arrays, factories, **fields)
    check_probe(model, arrays)
    if "affine.matrix" in arrays:
        model = AffineModel.from_model(model, arrays["affine.matrix"], arrays["affine.offset"])
    return model, description["about"]
