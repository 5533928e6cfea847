"""The terms of EI. J itself is pooled over the folds, in `analysis.rows`."""

import numpy as np

from nisrun.core.types import Row
from nisrun.measures.registry import (
    Measure,
    MeasureInput,
    MeasureResult,
    register_measure,
)


def evaluate_information(inputs: MeasureInput) -> MeasureResult:
    """The determinism and the degeneracy of the macro model, in nats per dimension."""
    macro, micro = inputs.macro.terms, inputs.micro.terms
    return MeasureResult(macro._asdict() | {"at_floor": macro.at_floor or micro.at_floor})


def evaluate_counted_information(inputs: MeasureInput) -> MeasureResult:
    """EI and its terms in bits, and the number of states, where transitions were counted."""
    values: Row = {}
    for name, evaluation in (("macro", inputs.macro), ("micro", inputs.micro)):
        if evaluation.transitions:
            bits, terms = evaluation.model.q / np.log(2), evaluation.terms
            values[f"ei_bits_{name}"] = evaluation.j * bits
            values[f"determinism_bits_{name}"] = terms.determinism * bits
            values[f"degeneracy_bits_{name}"] = terms.degeneracy * bits
            values[f"states_{name}"] = int(evaluation.transitions.groups.max()) + 1
    return MeasureResult(values)


register_measure(Measure("information", evaluate_information, scope="every_fold"))
register_measure(Measure("counted_information", evaluate_counted_information, scope="first_fold"))
