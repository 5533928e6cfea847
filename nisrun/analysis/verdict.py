"""The verdict, as a pure function of a scan's evidence."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from nisrun.analysis.null_test import NullTest
from nisrun.core.config import ScanConfig
from nisrun.core.constants import Constants


@dataclass(frozen=True)
class Evidence:
    """What a scan measured at its best scale q of p.

    Attributes:
        delta_j, ci_low, ci_high: In nats per dimension.
        channel_count: Channels at each site; p without a lattice.
        is_predictable: Whether any scale has skill.
        has_coarse_graining: False for the models that exist only at q = p.
        null_test: None without surrogates.
        only_selects_channels: Whether q single channels hold all of the scale's skill.
        collective_gain: The scale's gain over the channels' own pasts on test data, less what
            surrogates gain. None if the scale was chosen by total skill.
        keeps_collective_skill: False if the scale qualified by its total skill instead.
        is_trend: Whether the finding is lost without each run's slow trend.
    """

    q: int
    p: int
    delta_j: float
    ci_low: float
    ci_high: float
    pair_count: int
    channel_count: int
    is_predictable: bool = True
    has_coarse_graining: bool = True
    null_test: NullTest | None = None
    only_selects_channels: bool = False
    collective_gain: float | None = None
    keeps_collective_skill: bool = True
    is_trend: bool = False


class Verdict(NamedTuple):
    """The answer, and its reason in one sentence."""

    name: Literal["emergent", "not_emergent", "inconclusive"]
    reason: str


def describe_interval(value: float, low: float, high: float, confidence: float) -> str:
    return f"{value:.3f} nats ({100 * confidence:g}% interval {low:.3f} to {high:.3f})"


def compute_verdict(evidence: Evidence, scan: ScanConfig, constants: Constants) -> Verdict:
    """The first rule that applies decides."""
    e, null = evidence, evidence.null_test
    is_collective = e.collective_gain is not None and e.keeps_collective_skill
    skill_name = "collective skill" if is_collective else "skill"
    skill = f"{scan.skill_kept:.0%} of the {skill_name}"
    estimate = describe_interval(e.delta_j, e.ci_low, e.ci_high, scan.confidence)
    finding = f"{e.q} of {e.p} dimensions keep {skill} with ΔJ = {estimate}"
    per_channel = constants.min_verdict_pairs_per_channel * e.channel_count
    if e.pair_count < max(constants.min_verdict_pairs, per_channel):
        reason = f"{e.pair_count:,} pairs of frames are too few to judge {e.p} channels."
        return Verdict("inconclusive", reason)
    if not e.is_predictable:
        return Verdict("not_emergent", "Nothing in the data predicts the frame one lag later.")
    if not e.has_coarse_graining:
        return Verdict("inconclusive", "This model has no coarse-graining, so no scale was tried.")
    if e.collective_gain is not None and e.collective_gain < constants.min_collective_gain:
        reason = "The other channels add nothing to what each channel's own past predicts."
        return Verdict("not_emergent", reason)
    if e.q == e.p:
        condition = " with more J" if e.collective_gain is None else ""
        return Verdict("not_emergent", f"No scale below {e.p} dimensions keeps {skill}{condition}.")
    if null and null.p_value > scan.alpha:
        count = f"{null.exceedance_count} of {len(null.surrogates)}"
        reason = f"{finding}, but {count} surrogates with uncoupled channels do as well."
        return Verdict("not_emergent", reason)
    if e.only_selects_channels:
        return Verdict(
            "not_emergent", f"{finding}, but they only leave out unpredictable channels."
        )
    if e.is_trend:
        return Verdict("not_emergent", f"{finding}, but not once each run's slow trend is removed.")
    if e.ci_low > 0 and e.delta_j >= scan.min_effect:
        tested = f", beyond what uncoupled channels give (p = {null.p_value:.2g})" if null else ""
        return Verdict("emergent", f"{finding}{tested}.")
    if e.ci_high >= (effect := max(constants.conclusive_effect, scan.min_effect)):
        null_effect = 0 if e.ci_low <= 0 else f"{e.ci_low:.3f}"
        reason = f"{finding}, an interval too wide to tell {null_effect} from {effect:g}."
        return Verdict("inconclusive", reason)
    if e.ci_low > 0:
        return Verdict("not_emergent", f"{finding}, below scan.min_effect={scan.min_effect:g}.")
    return Verdict("not_emergent", f"{finding}, which is not clearly above 0.")
