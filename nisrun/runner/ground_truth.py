"""What a simulator knows, stored beside a finished fit for plots. No fit or verdict reads it."""

from dataclasses import asdict
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from nisrun.analysis.arrays import select_example_rows, select_stored_lengths
from nisrun.analysis.result import AnalysisResult
from nisrun.core.types import Row
from nisrun.data_gen.simulation import Simulation
from nisrun.measures import linear_theory
from nisrun.runner.job import Job
from nisrun.storage.records import JobRecord

MAX_FIELD_POINTS = 400
MAX_FIELD_VALUES = 2_000_000


def _get_true_states(simulation: Simulation) -> NDArray:
    return simulation.test.truth.reshape(-1, simulation.test.truth.shape[-1])


def _compute_vector_field(
    result: AnalysisResult, simulation: Simulation | None, job: Job
) -> dict[str, NDArray]:
    """The learned step f(y) − y at held-out states, in macro and in micro coordinates.

    Where the simulator has a noise-free step, the states are noise-free too, and `field/pushed`
    is the true step multiplied by the encoder's Jacobian. Where equations fit, `field/equations`
    is their step.
    """
    evaluation = result.evaluation
    assert evaluation
    model, arrays = evaluation.model, {}
    count = min(MAX_FIELD_POINTS, max(MAX_FIELD_VALUES // (model.p * model.q), 1))
    pairs = evaluation.all_pairs
    if simulation:  # the starts cover the test region, and later states gather at an attractor
        pairs = pairs.select(pairs.steps_after == pairs.steps_after.max())
    pairs = pairs.subsample(count)
    x = pairs.get_frames()
    system = import_module(job.target.rpartition(".")[0]) if job.target and simulation else None
    if simulation and system and hasattr(system, "observe"):
        state = next_state = _get_true_states(simulation)[pairs.rows]
        for _ in range(pairs.lag):
            next_state = (simulation.step or system.step)(next_state)
        x = system.observe(state)
        arrays["field/true_micro"] = step = system.observe(next_state) - x
        arrays["field/pushed"] = np.einsum("nij,nj->ni", model.compute_encoder_jacobians(x), step)
    y = model.encode(x)
    predicted = model.step(y, "later")
    if result.system:
        solved = result.system.advance_states(y, pairs.lag)
        arrays["field/equations"] = solved - y
        arrays["field/equations_micro"] = model.decode(solved) - model.decode(y)
    return arrays | {
        "field/micro": x,
        "field/macro": y,
        "field/learned": predicted - y,
        "field/learned_micro": model.decode(predicted) - model.decode(y),
    }


def _compute_linear_theory(job: Job, scales: list[int]) -> list[Row]:
    """The closed forms of `sim=linear` at lag 1, for the best linear coarse-graining of each q."""
    a, covariance, rows = job.sim["a"], job.sim["covariance"], []
    for q in sorted(scales):
        try:
            w = linear_theory.best_coarse_graining(a, q)
        except ValueError:  # an odd q would split a complex pair of modes
            continue
        with np.errstate(all="ignore"):
            box = asdict(linear_theory.emergence(a, covariance, w))
        rows.append(
            {"q": q}
            | {f"box_{name}": value for name, value in box.items()}
            | {"j": linear_theory.stationary_j(a, covariance, w)}
            | {"j_micro": linear_theory.stationary_j(a, covariance)}
        )
    return rows


def add_ground_truth(
    record: JobRecord, result: AnalysisResult, simulation: Simulation | None, job: Job
) -> None:
    """Add the true macro states, the vector field and the closed forms, where they apply."""
    assert result.evaluation
    fold = result.evaluation.fold
    if simulation:
        truth = _get_true_states(simulation)
        record.arrays["truth"] = truth[: select_stored_lengths(fold).sum()].astype(np.float32)
        record.arrays["examples/truth"] = truth[
            select_example_rows(fold, job.measures.example_steps)
        ]
        record.texts["truth_names"] = list(simulation.truth_names)
    if job.measures.field:
        record.arrays.update(_compute_vector_field(result, simulation, job))
    if job.target == "nisrun.data_gen.linear.simulate" and fold.lag == 1:
        record.tables["linear_theory"] = _compute_linear_theory(job, [r["q"] for r in result.rows])
