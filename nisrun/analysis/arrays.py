"""The arrays stored beside an analysis's measures: macro states, attributions and examples."""

from itertools import islice

import numpy as np
from numpy.typing import NDArray

from nisrun.core.types import Array, Indices
from nisrun.data.folds import Fold
from nisrun.measures.evaluation import Evaluation
from nisrun.models.base import MacroModel
from nisrun.models.derivatives import integrate_gradients

MAX_ATTRIBUTED_VARIABLES = 64
MAX_ATTRIBUTION_GRADIENTS = 20_000  # points · variables · nodes · sites
QUADRATURE_NODES = 12
MAX_EXAMPLES = 8
MAX_FLOAT32_OFFSET = 100  # relative to the range
MAX_SIMULATED_FRAMES = 2200  # macro states stored of a simulation, which can be run again


def compute_attributions(model: MacroModel, fold: Fold) -> Array:
    """[variable, channel]: mean |integrated gradient| on held-out states, from the training mean.

    Only the first 64 macro variables are attributed, and none of an encoder without gradients.
    """
    variable_count = min(model.q, MAX_ATTRIBUTED_VARIABLES)
    node_count = 1 if model.is_encoder_linear else QUADRATURE_NODES
    point_count = MAX_ATTRIBUTION_GRADIENTS / (variable_count * node_count * fold.site_count)
    x = fold.test.subsample(int(np.clip(point_count, 4, 200))).get_frames()
    gradients = integrate_gradients(
        lambda points: model.compute_encoder_jacobians(points, variable_count),
        x,
        fold.normalization.mean,
        node_count,
    )
    return np.abs(gradients).mean(0)[: variable_count * gradients.any()]


def select_example_rows(fold: Fold, max_steps: int) -> Indices:
    """[example, time]: the frames of the longest held-out segments, one from each group."""
    steps = min(max_steps, int(fold.test.steps_after.max()))
    pairs = fold.test.select(fold.test.steps_after >= steps)
    starts = pairs.rows[np.unique(pairs.group_ids, return_index=True)[1][:MAX_EXAMPLES]]
    return starts[:, None] + fold.lag * np.arange(steps + 1)


def _compute_examples(model: MacroModel, fold: Fold, rows: Indices) -> dict[str, NDArray]:
    (count, length), frames = rows.shape, fold.test.source.frames
    windows = frames[rows[..., None] - fold.lag * np.arange(model.history)]
    macro = model.encode(windows.reshape(-1, model.p)).reshape(count * length, -1, model.q)
    predicted = model.decode(model.predict_macro(macro, "first"))
    with np.errstate(all="ignore"):  # a long rollout of an unstable model may overflow
        rollout = list(islice(model.rollout(windows[:, 0]), length - 1))
    return {
        "examples/observed": windows[:, :, 0],
        "examples/macro": macro[:, 0].reshape(count, length, -1),
        "examples/macro_step": model.predict_macro(macro).reshape(count, length, -1)[:, :-1],
        "examples/one_step": predicted.reshape(count, length, -1)[:, :-1],
        "examples/rollout": np.stack(rollout, axis=1),
    }


def select_stored_lengths(fold: Fold) -> Indices:
    """The lengths of the leading trajectories whose macro states are stored."""
    lengths = fold.test.source.lengths
    if fold.test.source is fold.train.source:
        return lengths
    return lengths[: max(np.searchsorted(np.cumsum(lengths), MAX_SIMULATED_FRAMES, "right"), 1)]


def _reduce_precision(macro: Array) -> NDArray:
    """`macro` [frame, q] as float32, unless its offset would then round away its variation."""
    has_offset = np.abs(macro[0]) > MAX_FLOAT32_OFFSET * np.ptp(macro, axis=0)
    return macro if has_offset.any() else macro.astype(np.float32)


def compute_arrays(evaluation: Evaluation, example_steps: int) -> dict[str, NDArray]:
    """The arrays of a model and its test set, by their names in the results file."""
    model, fold = evaluation.model, evaluation.fold
    source, lengths = fold.test.source, select_stored_lengths(fold)
    arrays: dict[str, NDArray] = {
        "macro": _reduce_precision(model.encode(source.frames[: lengths.sum()])),
        "macro_lengths": lengths,
        "attributions": compute_attributions(model, fold),
        "rollout_mae": evaluation.rollout_errors,
        **_compute_examples(model, fold, select_example_rows(fold, example_steps)),
    }
    if transitions := evaluation.transitions:
        macro = model.encode(transitions.states)
        arrays["states/micro"], arrays["states/macro"] = transitions.states, macro
        arrays["states/macro_step"], arrays["states/group"] = model.step(macro), transitions.groups
        arrays["states/matrix"] = transitions.compute_matrix()
    return arrays
