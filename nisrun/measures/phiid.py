"""Integrated information decomposition (ΦID) of every pair of channels, in nats.

Each side of a pair (x, y) → (x', y') has four nodes, r < x < s and r < y < s. With
minimum-mutual-information redundancy, the cumulative information from node a to node b is the
least I(u; v') over the variables u of a and v of b. Möbius inversion gives the 16 atoms.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.core.columns import Column
from nisrun.core.errors import DataError, SettingError
from nisrun.core.types import Array
from nisrun.data.pairs import LaggedPairs
from nisrun.measures.registry import (
    Interpretation,
    Measure,
    MeasureInput,
    MeasureResult,
    convert_errors_to_notes,
    register_measure,
)
from nisrun.measures.series import (
    check_channel_count,
    compute_lagged_covariance,
    convert_to_correlation,
    convert_to_matrix,
    convert_to_pairs,
    get_lagged_covariance,
    split_rows,
)
from nisrun.stats.canonical import NOISE_FLOOR
from nisrun.stats.mutual_information import convert_correlations

NODES = "rxys"
MOBIUS = ((1, 0, 0, 0), (-1, 1, 0, 0), (-1, 0, 1, 0), (1, -1, -1, 1))
MAX_CHANNELS = 2000  # the atoms then take 512 MB


@dataclass(frozen=True)
class PhiID:
    """The atoms of all pairs, in nats.

    Attributes:
        atoms: By name, `rtr` to `sts`: [p, p], with x the row's channel and y the column's.
            The diagonals are NaN.
    """

    atoms: dict[str, Array]

    @property
    def redundancy(self) -> Array:
        """[p, p], persistent redundancy: rtr."""
        return self.atoms["rtr"]

    @property
    def synergy(self) -> Array:
        """[p, p], persistent synergy, or causal decoupling: sts."""
        return self.atoms["sts"]

    @property
    def downward_causation(self) -> Array:
        """[p, p]: str + stx + sty."""
        return self.atoms["str"] + self.atoms["stx"] + self.atoms["sty"]

    @property
    def emergence_capacity(self) -> Array:
        """[p, p]: causal decoupling plus downward causation."""
        return self.synergy + self.downward_causation

    @property
    def total_information(self) -> Array:
        """[p, p], the time-delayed mutual information I(x, y; x', y'): the sum of the atoms."""
        return np.sum(list(self.atoms.values()), axis=0)


def _compute_atoms(single: Array, to_both: Array, from_both: Array, total: Array) -> PhiID:
    """The [i, j] arguments are I(i; j'), I(i; i', j'), I(i, j; i') and I(i, j; i', j')."""
    own, cumulative = np.diag(single), np.empty((4, 4, *single.shape))
    cumulative[1, 1], cumulative[1, 2], cumulative[1, 3] = own[:, None], single, to_both
    cumulative[2, 1], cumulative[2, 2], cumulative[2, 3] = single.T, own, to_both.T
    cumulative[3, 1], cumulative[3, 2], cumulative[3, 3] = from_both, from_both.T, total
    cumulative[0, 1:] = cumulative[1:3, 1:].min(axis=0)
    cumulative[:, 0] = cumulative[:, 1:3].min(axis=1)
    cumulative[..., range(len(own)), range(len(own))] = np.nan
    atoms = np.tensordot(np.kron(MOBIUS, MOBIUS), cumulative.reshape(16, *single.shape), 1)
    return PhiID(dict(zip((f"{a}t{b}" for a in NODES for b in NODES), atoms, strict=True)))


def decompose_covariance(covariance: ArrayLike) -> PhiID:
    """Gaussian ΦID from the [2p, 2p] covariance of (x, x'): p channels, then the same one lag on.

    All pairs are whitened at once in closed form. Constant and duplicate channels give finite
    values, since each information is capped at 11.5 nats for each dimension.
    """
    correlation = convert_to_correlation(convert_to_matrix(covariance, "covariance"))
    p, remainder = divmod(len(correlation), 2)
    if remainder or p < 2:
        raise DataError(f"covariance must be [2p, 2p] with p ≥ 2, not {correlation.shape}.")
    now, later, cross = correlation[:p, :p], correlation[p:, p:], correlation[:p, p:]
    now_scale, later_scale = (np.sqrt(np.maximum(1 - r**2, NOISE_FLOOR**2)) for r in (now, later))
    # kab correlates (x, y given x)[a] with (x', y' given x')[b].
    k00, own = np.diag(cross)[:, None], np.diag(cross)
    k01 = (cross - later * k00) / later_scale
    k10 = (cross.T - now * k00) / now_scale
    k11 = ((own - later * cross.T) / later_scale - now * k01) / now_scale
    singular_sum, singular_gap = np.hypot(k00 + k11, k01 - k10), np.hypot(k00 - k11, k01 + k10)
    larger, smaller = (singular_sum + singular_gap) / 2, (singular_sum - singular_gap) / 2
    return _compute_atoms(
        convert_correlations(cross**2),
        convert_correlations(k00**2 + k01**2),
        convert_correlations(k00**2 + k10**2),
        convert_correlations(larger**2) + convert_correlations(smaller**2),
    )


def _decompose_binary_pairs(pairs: LaggedPairs, thresholds: NDArray | float) -> PhiID:
    """Plug-in ΦID of the channels cut at `thresholds`, which broadcast to [2, p]."""
    frames, p = pairs.source.frames, pairs.source.frames.shape[1]
    counts = np.zeros((4 * p, 4 * p))
    for rows in split_rows(pairs.rows, p):
        bits = frames[rows[:, None] + [0, pairs.lag]] > thresholds
        symbols = 2 * bits[:, :1] + bits[:, 1:]
        indicators = (symbols == np.arange(4)[:, None]).reshape(len(rows), -1).astype(np.float32)
        counts += indicators.T @ indicators
    joint = counts.reshape(2, 2, p, 2, 2, p).transpose(0, 1, 3, 4, 2, 5) / len(pairs)
    x, x_next, y, y_next = range(4)  # the leading axes of joint

    def compute_entropy(*axes: int) -> Array:
        marginal = joint.sum(tuple({0, 1, 2, 3} - set(axes))).reshape(-1, p, p)
        return -(marginal * np.log(np.where(marginal > 0, marginal, 1))).sum(0)

    def compute_information(a: list[int], b: list[int]) -> Array:
        return compute_entropy(*a) + compute_entropy(*b) - compute_entropy(*a, *b)

    return _compute_atoms(
        compute_information([x], [y_next]),
        compute_information([x], [x_next, y_next]),
        compute_information([x, y], [x_next]),
        compute_information([x, y], [x_next, y_next]),
    )


def estimate_phiid(
    x: ArrayLike, *, lag: int = 1, estimator: Literal["gaussian", "discrete"] = "gaussian"
) -> PhiID:
    """The 16 atoms of every pair of channels, in nats.

    Args:
        x: [time, p] or [trajectory, time, p], with 2 to 2,000 channels.
        lag: In frames.
        estimator: `discrete` cuts each channel at its mean, and counts.
    """
    if estimator not in ("gaussian", "discrete"):
        raise SettingError(f"estimator must be gaussian or discrete, not {estimator!r}.")
    pairs = convert_to_pairs(x, lag)
    if not 2 <= (p := pairs.source.frames.shape[1]) <= MAX_CHANNELS:
        raise DataError(f"x has {p:,} channels on its last axis; ΦID takes 2 to {MAX_CHANNELS:,}.")
    if estimator == "gaussian":
        return decompose_covariance(compute_lagged_covariance(pairs))
    return _decompose_binary_pairs(pairs, np.array([pairs.get_frames(t).mean(0) for t in (0, 1)]))


@convert_errors_to_notes
def evaluate_phiid(inputs: MeasureInput) -> MeasureResult:
    if inputs.macro.fold.kind == "continuous":
        estimator, result = "gaussian", decompose_covariance(get_lagged_covariance(inputs))
    else:
        check_channel_count(inputs)
        estimator, result = "discrete", _decompose_binary_pairs(inputs.macro.all_pairs, 0.5)
    matrices = {
        "phiid_synergy": result.synergy,
        "phiid_downward": result.downward_causation,
        "phiid_redundancy": result.redundancy,
    }
    return MeasureResult(
        {name: float(np.nanmean(matrix)) for name, matrix in matrices.items()},
        arrays={f"{name}_matrix": matrix for name, matrix in matrices.items()},
        note=f"Means over all pairs of channels; estimator {estimator}.",
    )


register_measure(
    Measure(
        "phiid",
        evaluate_phiid,
        [
            Column("phiid_synergy", "ΦID synergy", "nats"),
            Column("phiid_downward", "ΦID downward causation", "nats", in_report=False),
            Column("phiid_redundancy", "ΦID redundancy", "nats", in_report=False),
        ],
        interpretations={
            "phiid_synergy": Interpretation(
                "Causal decoupling: information that a pair of channels holds only jointly, now "
                "and one lag later. Autocorrelation alone makes it positive.",
                "greater",
            ),
            "phiid_downward": Interpretation(
                "Information that a pair holds only jointly about the future of one of its "
                "channels.",
                "greater",
            ),
            "phiid_redundancy": Interpretation(
                "Information that each channel of a pair holds about the future of each: shared "
                "slow signals, which ΦID does not count as emergence.",
                "greater",
            ),
        },
        is_model_free=True,
    )
)
