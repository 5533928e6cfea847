"""Rosas' Ψ, Δ and Γ with the lattice correction for redundancy between the channels.

The plain Ψ subtracts the information that channels share once for each channel, so it falls
without bound as correlated channels are added. The correction subtracts it once.
"""

from numpy.typing import ArrayLike

from nisrun.core.columns import Column
from nisrun.data.folds import Fold
from nisrun.measures.registry import (
    Interpretation,
    Measure,
    MeasureInput,
    MeasureResult,
    convert_errors_to_notes,
    register_measure,
)
from nisrun.measures.rosas import RosasCriteria, estimate_model_terms, estimate_terms
from nisrun.measures.series import convert_macro_to_pairs, convert_to_pairs, count_possible_states
from nisrun.measures.transitions import MAX_COUNTED_STATES, MIN_PAIRS_PER_CELL
from nisrun.stats.mutual_information import Estimator


def estimate_corrected_criteria(
    x: ArrayLike,
    macro: ArrayLike,
    *,
    lag: int = 1,
    order: int | None = None,
    estimator: Estimator = "gaussian",
) -> RosasCriteria:
    """Ψ, Δ and Γ of the macro variable V, in nats.

    With v = I(V; V') and ascending mᵢ = I(Xᵢ; V'), Ψ⁽ᵏ⁾ = v − m₍ₖ₎ − Σ_{i>k} (m₍ᵢ₎ − m₍ₖ₎).
    The sum in Δ is corrected in the same way.

    Args:
        x: [time, p] or [trajectory, time, p].
        macro: V on the same frames: [time], [time, q] or [trajectory, time, q].
        lag: In frames.
        order: k. 0 gives the plain criteria, and None the highest order: Ψ = v − max mᵢ.
        estimator: `gaussian`, `ksg` or `discrete`.
    """
    micro_pairs = convert_to_pairs(x, lag)
    macro_pairs = convert_macro_to_pairs(macro, micro_pairs)
    current, following, v, v_next = (
        pairs.get_frames(t) for pairs in (micro_pairs, macro_pairs) for t in (0, 1)
    )
    return estimate_terms(current, following, v, v_next, estimator).compute_criteria(order)


def _is_state_space_countable(fold: Fold) -> bool:
    """Whether the transitions of the data and of any surrogate are counted."""
    state_count = count_possible_states(fold)
    return (
        state_count <= MAX_COUNTED_STATES
        and min(len(fold.validation), len(fold.test)) >= MIN_PAIRS_PER_CELL * state_count**2
    )


@convert_errors_to_notes
def evaluate_psi(inputs: MeasureInput) -> MeasureResult:
    is_counted = _is_state_space_countable(inputs.macro.fold)
    estimator: Estimator = "discrete" if is_counted else inputs.config.measures.rosas
    terms, order = estimate_model_terms(inputs.macro, estimator), inputs.constants.psi_order
    corrected, max_order = terms.compute_criteria(order), inputs.model.p - 1
    values = {
        "psi_corrected": corrected.psi,
        "psi_plain": terms.compute_criteria().psi,
        "psi_delta": corrected.delta,
        "psi_gamma": corrected.gamma,
    }
    order = max_order if order is None else min(order, max_order)
    return MeasureResult(values, note=f"Correction of order {order}; estimator {estimator}.")


register_measure(
    Measure(
        "psi",
        evaluate_psi,
        [
            Column("psi_corrected", "Ψ corrected", "nats"),
            Column("psi_plain", "Ψ plain", "nats", in_report=False),
            Column("psi_delta", "Δ corrected", "nats", in_report=False),
            Column("psi_gamma", "Γ", "nats", in_report=False),
        ],
        interpretations={
            "psi_corrected": Interpretation(
                "What the macro variables predict of their own future beyond what single channels "
                "do, with shared information counted once.",
                "greater",
            ),
            "psi_plain": Interpretation(
                "The same with shared information counted once for each channel: many correlated "
                "channels make it very negative, which is no evidence against emergence.",
                "greater",
            ),
            "psi_delta": Interpretation(
                "Downward causation: the most that the macro variables predict of one channel "
                "beyond what single channels do.",
                "greater",
            ),
            "psi_gamma": Interpretation(
                "The most that the macro variables predict of one channel; 0 if they are causally "
                "decoupled from the channels.",
                "greater",
            ),
        },
    )
)
