"""`measures.equations`: the dynamics of the macro variables as sparse equations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nisrun.analysis.result import AnalysisResult
from nisrun.core.equation_constants import EquationConstants
from nisrun.core.types import Array, Row
from nisrun.data.folds import CHUNK_VALUES
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.evaluation import Evaluation
from nisrun.models.base import MacroModel
from nisrun.stats.equation_skill import EquationSkill, measure_equation_skill
from nisrun.stats.polynomials import PolynomialSystem, format_monomial
from nisrun.stats.rate_regression import Library, Segments
from nisrun.stats.sparse_dynamics import SparseDynamics, create_library, fit_sparse_dynamics

MAX_PORTRAIT_STATES, MAX_PATH_FRAMES, MAX_PATHS = 1500, 200, 8
MAX_DEFINITION_TERMS, MIN_DEFINITION_SHARE = 4, 0.95


@dataclass(frozen=True)
class ScoredDynamics:
    """Fitted dynamics, with the reason why they are rejected; "" if they are not."""

    dynamics: SparseDynamics
    skill: EquationSkill
    reason: str


def encode_segments(model: MacroModel, sets: list[LaggedPairs], max_frames: int) -> Segments:
    """The macro states of the runs of frames that `sets` cover, or of a random part of them."""
    frames = sets[0].source.frames
    rows = np.concatenate([pairs.rows for pairs in sets])
    opened, closed = (np.bincount(rows + t, minlength=len(frames)) for t in (0, sets[0].lag))
    is_linked = np.cumsum(opened - closed) > 0  # to the next frame, by some pair
    starts, lasts = np.flatnonzero(np.diff(is_linked, prepend=False)).reshape(-1, 2).T
    lengths = lasts + 1 - starts
    if lengths.sum() > max_frames:
        lengths = lengths.clip(max=max_frames // min(len(lengths), 20))
        order = np.random.default_rng(0).permutation(len(lengths))
        kept = np.sort(order[np.cumsum(lengths[order]) <= max_frames])
        starts, lengths = starts[kept], lengths[kept]
    indices = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    chunks = np.array_split(indices, 1 + len(indices) * model.p // CHUNK_VALUES)
    return Segments(np.vstack([model.encode(frames[chunk]) for chunk in chunks]), lengths)


def _explain_rejection(system: PolynomialSystem, skill: EquationSkill, c: EquationConstants) -> str:
    """The equations stand or fall together, as each reads the others' variables."""
    counts = np.count_nonzero(system.coefficients, axis=0)
    is_predictable = skill.z_scores >= c.min_z_score
    kept = np.where(is_predictable, np.where(counts > 0, skill.skill_kept, 0).clip(0), 1)
    if kept.min() < c.min_skill_kept:
        return (
            f"the best one for y{kept.argmin() + 1} explains {int(100 * kept.min())}% of its "
            f"predictable change on held-out data, and {c.min_skill_kept:.0%} is required"
        )
    if not is_predictable.any():
        return "the past does not clearly predict any change on held-out data"
    if len(untested := np.flatnonzero(~is_predictable & (counts > 0))):
        return (
            f"the past does not clearly predict the change of y{untested[0] + 1} on held-out data"
        )
    if counts.max() > c.max_terms:
        return f"y{counts.argmax() + 1} needs {counts.max()} terms, and the limit is {c.max_terms}"
    return ""


def _score_dynamics(
    train: Segments, test: Segments, library: Library, is_map: bool, constants: EquationConstants
) -> ScoredDynamics | None:
    dynamics = fit_sparse_dynamics(train, library, is_map, constants)
    if not dynamics or not (skill := measure_equation_skill(dynamics, train, test, constants)):
        return None
    return ScoredDynamics(dynamics, skill, _explain_rejection(dynamics.system, skill, constants))


def find_equations(
    train: Segments, test: Segments, constants: EquationConstants
) -> ScoredDynamics | None:
    """A flow; or a map, if the states change fast and it is as short. None for too few data."""
    library = create_library(train, constants)
    if not library or not (flow := _score_dynamics(train, test, library, False, constants)):
        return None

    def compute_speed(scored: ScoredDynamics) -> float:
        rates = scored.dynamics.system.compute_rates(train.y) / train.y.std(0).clip(1e-100)
        return float(np.sqrt(np.square(rates).mean(0)).max())

    if not flow.reason and compute_speed(flow) < constants.min_map_rate:
        return flow
    discrete = _score_dynamics(train, test, library, True, constants)
    if not discrete or (speed := compute_speed(discrete)) < constants.min_map_rate:
        return flow
    ordered = (discrete, flow) if speed > constants.max_flow_rate else (flow, discrete)
    accepted = (each for each in ordered if not each.reason)
    return min(
        accepted, key=lambda each: np.count_nonzero(each.dynamics.system.coefficients), default=flow
    )


def _define_variables(evaluation: Evaluation) -> list[str]:
    """Each variable as a sum of channels, if a few nearly give it; else its main channels."""
    model, (mean, scale) = evaluation.model, evaluation.fold.normalization
    channels = [f"x{c}" if c.isdecimal() else c for c in evaluation.fold.train.source.channels]
    definitions = []
    x = evaluation.pairs.subsample(1 if model.is_encoder_linear else 32).get_frames()
    jacobians, states = model.compute_encoder_jacobians(x), model.encode(mean[None])[0]
    for weights, state in zip(jacobians.transpose(1, 0, 2), states, strict=True):
        sizes = np.abs(weights).mean(0) * scale
        if not sizes.any():
            definitions.append("has no gradient")
            continue
        order = np.argsort(-sizes, kind="stable")
        count = 1 + int((np.cumsum(sizes[order]) < MIN_DEFINITION_SHARE * sizes.sum()).sum())
        if count > MAX_DEFINITION_TERMS or not model.is_encoder_linear:
            names = (channels[k] for k in order[: min(count, MAX_DEFINITION_TERMS)])
            definitions.append(f"depends most on {', '.join(names)}")
            continue
        main = np.sort(order[:count])
        terms = [(weights[0, k], f" {channels[k]}") for k in main]
        if abs(offset := state - weights[0, main] @ mean[main]) > sizes.sum() / 10:
            terms.append((offset, ""))
        text = " ".join(f"{'−' if w < 0 else '+'} {abs(w):.3g}{name}" for w, name in terms)
        definitions.append(f"≈ {text.removeprefix('+ ')}")
    return definitions


def _compute_portrait(system: PolynomialSystem, test: Segments) -> dict[str, NDArray]:
    """Held-out states with their rates, and segments with the solution from their start."""
    rng, length = np.random.default_rng(0), min(test.typical_length, MAX_PATH_FRAMES)
    states = test.y[np.sort(rng.permutation(len(test.y))[:MAX_PORTRAIT_STATES])]
    starts = test.list_starts(length, length)[: min(MAX_PATH_FRAMES // length, MAX_PATHS)]
    solution: list[Array] = [test.y[starts]]
    with np.errstate(all="ignore"):  # a polynomial system may diverge
        for _ in range(length - 1):
            solution.append(system.advance_states(solution[-1]))
    return {
        "portrait/states": states,
        "portrait/rates": system.compute_rates(states),
        "portrait/observed": test.y[starts[:, None] + np.arange(length)],
        "portrait/solution": np.stack(solution, axis=1),
    }


def _create_term_rows(scored: ScoredDynamics, time_step: float) -> list[Row]:
    system, errors = scored.dynamics.system, scored.dynamics.standard_errors
    time_step = 1 if system.is_map else time_step
    return [
        {
            "variable": f"y{variable + 1}",
            "term": format_monomial(system.monomials[term]),
            "coefficient": float(system.coefficients[term, variable] / time_step),
            "standard_error": float(errors[term, variable] / time_step),
        }
        for variable, term in np.argwhere(system.coefficients.T).tolist()
    ]


def _create_fit_rows(
    scored: ScoredDynamics, evaluation: Evaluation, min_z_score: float
) -> list[Row]:
    dynamics, skill, data = scored.dynamics, scored.skill, evaluation.fold.train.source
    kept = np.where(skill.z_scores < min_z_score, np.nan, skill.skill_kept.clip(0))
    return [
        {
            "variable": f"y{index + 1}",
            "reason": scored.reason,
            "skill_kept": float(kept[index]),
            "predictable": float(skill.predictable[index]),
            "definition": definition,
            "form": "map" if dynamics.system.is_map else "flow",
            "degree": len(dynamics.system.monomials[-1]),
            "time_step": data.time_step or np.nan,
            "time_unit": data.time_unit,
            "window": dynamics.design.window,
            "gap": dynamics.design.gap,
            "estimator": "shooting" if dynamics.uses_shooting else "instruments",
        }
        for index, definition in enumerate(_define_variables(evaluation))
    ]


def add_equations(result: AnalysisResult, constants: EquationConstants) -> None:
    """Add the table `equation_fits`; and `equations` and a portrait, if short equations fit.

    They are fitted on the training and validation frames of the reported model, one frame apart
    whatever its lag, and tested on its held-out frames.
    """
    if not (evaluation := result.evaluation):
        return
    model, fold = evaluation.model, evaluation.fold
    scored, reason = None, "the trajectories are too few or too short to fit and test one"
    if "study" in result.tables:
        reason = "the dynamics may differ between conditions, so run each condition alone"
    elif fold.kind != "continuous" or fold.lattice:
        reason = "the states are discrete or on a lattice"
    elif model.q > constants.max_variables:
        reason = f"q = {model.q} is over the limit of {constants.max_variables} variables"
    else:
        train = encode_segments(model, [fold.train, fold.validation], constants.max_frames)
        test = encode_segments(model, [fold.test], constants.max_frames)
        scored = find_equations(train, test, constants)
    if not scored:
        result.tables["equation_fits"] = [{"variable": "", "reason": reason}]
        return
    result.tables["equation_fits"] = _create_fit_rows(scored, evaluation, constants.min_z_score)
    if not scored.reason:
        result.system = scored.dynamics.system
        result.tables["equations"] = _create_term_rows(scored, fold.train.source.time_step or 1)
        result.arrays |= _compute_portrait(result.system, test)
