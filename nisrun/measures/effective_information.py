"""EI, J and ΔJ = J(macro) − J(micro), with their terms."""

import numpy as np

from nisrun.core.types import Row
from nisrun.measures.registry import (
    GroupValues,
    Measure,
    MeasureInput,
    MeasureResult,
    register_measure,
)


def evaluate_information(inputs: MeasureInput) -> MeasureResult:
    """EI in nats; J, ΔJ, determinism and degeneracy in nats per dimension."""
    macro, micro = inputs.macro.information, inputs.micro.information
    values = {
        "j": macro.j,
        "determinism": macro.determinism,
        "degeneracy": macro.degeneracy,
        "at_floor": macro.at_floor or micro.at_floor,
        "ei": macro.j * inputs.model.q,
        "j_micro": micro.j,
        "delta_j": macro.j - micro.j,
    }
    j, j_micro = macro.j + macro.influence, micro.j + micro.influence
    by_pair = {"j": j, "j_micro": j_micro, "delta_j": j - j_micro}
    ids = inputs.macro.group_ids
    return MeasureResult(values, {k: GroupValues.from_pairs(v, ids) for k, v in by_pair.items()})


def evaluate_counted_information(inputs: MeasureInput) -> MeasureResult:
    """EI and its terms in bits, and the number of states, where transitions were counted."""
    values: Row = {}
    for name, evaluation in (("macro", inputs.macro), ("micro", inputs.micro)):
        if evaluation.transitions:
            bits, information = evaluation.model.q / np.log(2), evaluation.information
            values[f"ei_bits_{name}"] = information.j * bits
            values[f"determinism_bits_{name}"] = information.determinism * bits
            values[f"degeneracy_bits_{name}"] = information.degeneracy * bits
            values[f"states_{name}"] = int(evaluation.transitions.groups.max()) + 1
    return MeasureResult(values)


register_measure(Measure("information", evaluate_information, scope="every_fold"))
register_measure(Measure("counted_information", evaluate_counted_information, scope="first_fold"))
