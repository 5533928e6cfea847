"""ΔJ within one recording or window, from the frozen models of a fold.

It is the pooled estimator about the recording's own mean. So it leaves out the differences between
recordings, which the pooled ΔJ counts as states.
"""

from nisrun.analysis.scale_fitting import ScaleFitter
from nisrun.core.types import Array, Row
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.evaluation import Evaluation
from nisrun.stats.canonical import create_block_estimate

type Scorers = list[tuple[Evaluation, float]]
"""The macro and the micro model on their test set, each with an offset to add to its J."""


def create_scorers(fitter: ScaleFitter, q: int, index: int) -> Scorers:
    """Those of the fold `index`."""
    return [(fitter.fitted[scale].candidates[index].test, 0.0) for scale in (q, fitter.p)]


def score_pairs(scorers: Scorers, pairs: LaggedPairs) -> Row:
    """`j`, `j_micro`, `delta_j` and its `standard_error`, in nats per dimension."""
    values: list[Array] = [(e.estimate_within_j(pairs) + offset).clip(0) for e, offset in scorers]
    estimate = create_block_estimate(values[0] - values[1])
    return {
        "delta_j": estimate.value,
        "standard_error": estimate.standard_error,
        "j": float(values[0][0]),
        "j_micro": float(values[1][0]),
    }
