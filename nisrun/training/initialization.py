"""The networks that training starts from."""

import numpy as np

from nisrun.core.types import Array
from nisrun.models.layers import MLP, StackedLinear, assign_array, create_prefix_mask
from nisrun.models.linear import LinearFit, get_linear_fit
from nisrun.models.network import Network
from nisrun.models.process_state import seed_user_code
from nisrun.models.user_parts import install_user_parts
from nisrun.training.task import Task


def initialize_networks(task: Task) -> list[Network]:
    """One network, or several where the best start cannot be told in advance."""
    starts = _select_linear_starts(task) if task.train.warm else [None]
    return [_initialize_network(task, index, linear) for index, linear in enumerate(starts)]


def _select_linear_starts(task: Task) -> list[LinearFit]:
    """Reduced-rank regression first.

    On a curved surface its leading coordinates may be u and u² where u and v are needed, so the
    most predictable coordinates are tried too. Discrete states have local optima in which two
    groups share a macro value, so they get randomly rotated restarts.
    """
    linear, q = get_linear_fit(task.fold), task.scales[-1]
    if q >= linear.rank or not task.train.steps or task.fold.lattice:
        return [linear]
    if task.fold.kind != "continuous":
        rng = np.random.default_rng([task.seed, 2])
        size = min(q + 1, linear.rank)
        starts = [linear]
        for _ in range(task.train.restarts - 1):
            rotation = np.eye(linear.rank)
            rotation[:size, :size] = np.linalg.qr(rng.standard_normal((size, size))).Q
            starts.append(linear.rotate(rotation))
        return starts
    other = linear.sort_by_predictability()
    cosines = np.linalg.svd(linear.inverse_basis[:q] @ other.basis[:, :q], compute_uv=False)
    return [linear] if cosines.min() > task.fold.constants.same_subspace_cosine else [linear, other]


def _initialize_network(task: Task, index: int, linear: LinearFit | None) -> Network:
    network, rng = Network(task.architecture), np.random.default_rng([task.seed, 3, index])
    sizes = zip(network.levels, (task.channels, *task.scales), task.scales, strict=False)
    for level, input_count, q in sizes:
        for mlp in (each for each in level.codec.modules() if isinstance(each, MLP)):
            mlp.reset_parameters(rng, max(input_count // 2, 1) if linear else mlp.inputs)
        for dynamics in level.list_dynamics().values():
            dynamics.mlp.reset_parameters(rng, q * dynamics.mlp.inputs // level.codec.width)
    if linear:
        _set_linear_model(network, task, linear)
    else:
        for level, q in zip(network.levels, task.scales, strict=True):
            level.codec.configure_masks(q, np.ones(level.codec.inputs))
            for dynamics in level.list_dynamics().values():
                dynamics.gain.copy_(level.codec.latent_mask)
            if level.backward_dynamics and not task.train.decoded_backward:
                level.backward_dynamics.matrix.neg_()  # the authors' step is g(y') − y'
        if task.train.initial_seed is not None:
            rng = np.random.default_rng(task.train.initial_seed)
        if task.train.initial_std:
            _draw_normal_weights(network, rng, task.train.initial_std)
    if task.fold.kind != "continuous":
        _set_logits(network, task)
    elif task.architecture.loss == "poisson":
        assign_array(network.mean_count, np.divide(*task.normalization)[: task.channels])
    if task.user_parts:
        with seed_user_code(int(rng.integers(2**63))):
            install_user_parts(network, task.model.resolve_factories(), task.q)
    return network


def _draw_normal_weights(network: Network, rng: np.random.Generator, std: float) -> None:
    for layer in (each for each in network.modules() if isinstance(each, StackedLinear)):
        assign_array(layer.weight, rng.normal(0, std, layer.weight.shape))
        assign_array(layer.bias, 0.0)


def _set_linear_model(network: Network, task: Task, linear: LinearFit) -> None:
    """Set the buffers that make the untrained network equal to the linear fit."""
    assign_array(network.basis, linear.basis)
    assign_array(network.inverse_basis, linear.inverse_basis)
    for level, scale in zip(network.levels, task.scales, strict=True):
        codec, q = level.codec, min(scale, linear.rank)
        correction_scale = create_prefix_mask(linear.rank, codec.inputs)
        correction_scale[:q] = _compute_correction_scale(linear, q)
        codec.configure_masks(q, correction_scale)
        gain = correction_scale[: codec.width] * create_prefix_mask(q, codec.width)
        level.dynamics.set_linear_step(*linear.compute_macro_step(q))
        assign_array(level.dynamics.gain, gain)
        if level.backward_dynamics:
            level.backward_dynamics.set_linear_step(*linear.compute_backward_step(q))
            assign_array(level.backward_dynamics.gain, gain)


def _compute_correction_scale(linear: LinearFit, q: int) -> Array:
    """[q]: each coordinate's linear residual, in its standard deviations.

    Scaling the networks' outputs by this lets one learning rate serve every noise level, and keeps
    the noise of training out of a coordinate that is nearly deterministic.
    """
    moments, basis = linear.moments, linear.basis[:, :q]
    step = basis @ linear.compute_macro_step(q)[0] @ linear.inverse_basis[:q]
    return np.sqrt(np.clip(moments.create_error_function(basis)(step), 1e-12, 1))


def _set_logits(network: Network, task: Task) -> None:
    """A warm network's logits match the linear fit's probabilities to first order."""
    mean, scale = (values[: task.channels] for values in task.normalization)
    assign_array(network.threshold, (0.5 - mean) / scale)
    if task.train.warm:
        on_rate = np.clip(task.fold.normalization.mean[: task.channels], 1e-4, 1 - 1e-4)
        off_rate = 1 - on_rate if task.fold.kind == "binary" else 1
        gain = np.minimum(scale / (on_rate * off_rate), task.fold.constants.max_logit_gain)
        assign_array(network.logit_offset, np.log(on_rate / off_rate))
        assign_array(network.logit_gain, gain)
