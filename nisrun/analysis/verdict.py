"""The verdict, as a pure function of the evidence at one scale."""

from dataclasses import dataclass
from math import inf
from typing import Literal, NamedTuple

from nisrun.core.config import ScanConfig
from nisrun.core.constants import Constants
from nisrun.core.types import Array
from nisrun.stats.intervals import Estimate

MAX_DATA_FACTOR = 100  # a larger estimate of the data needed is reported as over this


@dataclass(frozen=True)
class NullTest:
    """The collective gain on the test pairs, and that of each surrogate."""

    observed: float
    surrogates: Array

    @property
    def p_value(self) -> float:
        return float((1 + (self.surrogates >= self.observed).sum()) / (1 + len(self.surrogates)))


class Finding(NamedTuple):
    """ΔJ in nats per dimension; the collective gain and its test, where they were measured."""

    delta_j: Estimate
    gain: Estimate | None = None
    null_test: NullTest | None = None


@dataclass(frozen=True)
class Evidence:
    """What was measured at the scale q of p.

    Attributes:
        channel_count: Channels at each site; p without a lattice.
        is_predictable: Whether any scale has skill.
        has_coarse_graining: False for the models that exist only at q = p.
        has_gain: Whether the validation data showed any of the skill that a scale must keep.
        keeps_collective_skill: False if the scale qualified by its total skill.
        lacks_controls: Whether the null test or the control for drift could not run.
        without_drift: The finding without each run's slow trend, where that was measured.
        rests_on_offsets: Whether that finding fails only because the runs' offsets are gone too.
    """

    q: int
    p: int
    finding: Finding
    pair_count: int
    channel_count: int
    is_predictable: bool = True
    has_coarse_graining: bool = True
    has_gain: bool = True
    keeps_collective_skill: bool = True
    lacks_controls: bool = False
    without_drift: Finding | None = None
    rests_on_offsets: bool = False


class Verdict(NamedTuple):
    """The answer, and its reason."""

    name: Literal["emergent", "not_emergent", "inconclusive"]
    reason: str


class _Criterion(NamedTuple):
    """A quantity that must reach `threshold` and be significant.

    Attributes:
        label: Its name in a reason.
        resolution: A value that the fit could have missed, whatever the interval.
    """

    label: str
    estimate: Estimate
    threshold: float
    is_significant: bool
    resolution: float = -inf

    def describe_interval(self, confidence: float) -> str:
        low, high = self.estimate.get_interval(confidence)
        return f"{self.label} is {self.estimate.value:.3f} ({low:.3f} to {high:.3f})"

    def is_excluded(self, confidence: float) -> bool:
        return max(self.estimate.get_interval(confidence)[1], self.resolution) < self.threshold

    def estimate_data_factor(self, confidence: float) -> float:
        """The multiple of the data at which the interval would exclude 0 or the threshold."""
        value, threshold = self.estimate.value, self.threshold + 1e-9
        margin = self.estimate.get_interval(confidence)[1] - value
        return max((margin / max(value, threshold - value)) ** 2, self.resolution / threshold, 2)


def describe_interval(value: float, low: float, high: float, confidence: float) -> str:
    return f"{value:.3f} nats ({100 * confidence:g}% interval {low:.3f} to {high:.3f})"


def _list_criteria(evidence: Evidence, scan: ScanConfig, constants: Constants) -> list[_Criterion]:
    criteria = []
    trend = "without each run's slow trend, "
    for prefix, finding in (("", evidence.finding), (trend, evidence.without_drift)):
        if finding and finding.gain:
            label = prefix + "the gain over each channel's own past"
            is_significant = not finding.null_test or finding.null_test.p_value <= scan.alpha
            threshold = constants.min_collective_gain
            # Fitted to noise, a variable loses four times the smallest gain that could be detected.
            resolution = -finding.gain.value / 4
            criteria.append(_Criterion(label, finding.gain, threshold, is_significant, resolution))
        if finding and evidence.q < evidence.p:
            is_significant = finding.delta_j.get_interval(scan.confidence)[0] > 0
            criteria.append(
                _Criterion(prefix + "ΔJ", finding.delta_j, scan.min_effect, is_significant)
            )
    return criteria


def find_objection(evidence: Evidence, scan: ScanConfig, constants: Constants) -> Verdict | None:
    """The verdict of the criteria that are not met, with a clause as its reason; None if all are.

    A criterion rejects emergence only if its whole interval lies below its threshold. Between that
    and being met the verdict is inconclusive, so noise cannot turn one answer into the other.
    """
    criteria = _list_criteria(evidence, scan, constants)
    for criterion in criteria:
        if criterion.is_excluded(scan.confidence):
            clause = criterion.describe_interval(scan.confidence)
            return Verdict("not_emergent", f"{clause}, below {criterion.threshold:g}.")
    unmet = [c for c in criteria if c.estimate.value < c.threshold or not c.is_significant]
    if not unmet:
        return None
    worst = max(unmet, key=lambda criterion: criterion.estimate_data_factor(scan.confidence))
    factor = worst.estimate_data_factor(scan.confidence)
    amount = f"about {factor:.0f}" if factor <= MAX_DATA_FACTOR else f"over {MAX_DATA_FACTOR}"
    return Verdict(
        "inconclusive",
        f"{worst.describe_interval(scan.confidence)}, too uncertain to tell 0 from "
        f"{max(worst.threshold, worst.estimate.value):.3f}; {amount} times as many frames would.",
    )


def compute_verdict(evidence: Evidence, scan: ScanConfig, constants: Constants) -> Verdict:
    """The first rule that applies decides."""
    e, (delta_j, _, null_test) = evidence, evidence.finding
    per_channel = constants.min_verdict_pairs_per_channel * e.channel_count
    if e.pair_count < (minimum := max(constants.min_verdict_pairs, per_channel)):
        reason = f"{e.pair_count:,} pairs of frames are too few: {e.p} channels need {minimum:,}."
        return Verdict("inconclusive", reason)
    if not e.is_predictable:
        return Verdict("not_emergent", "Nothing in the data predicts the frame one lag later.")
    if not e.has_coarse_graining:
        return Verdict("inconclusive", "This model has no coarse-graining, so no scale was tried.")
    objection = find_objection(e, scan, constants)
    skill_name = "collective skill" if e.keeps_collective_skill else "skill"
    skill = f"{scan.skill_kept:.0%} of the {skill_name}"
    if e.q == e.p:
        if e.has_gain:
            return Verdict("not_emergent", f"No scale below {e.p} dimensions keeps {skill}.")
        name, clause = objection or Verdict(
            "inconclusive",
            "only the test data show a gain; about 2 times as many frames would settle it.",
        )
        return Verdict(name, f"No scale was chosen, since {clause}")
    estimate = describe_interval(
        delta_j.value, *delta_j.get_interval(scan.confidence), scan.confidence
    )
    finding = f"{e.q} of {e.p} dimensions keep {skill} with ΔJ = {estimate}"
    if objection:
        return Verdict(objection.name, f"{finding}, but {objection.reason}")
    if e.lacks_controls:
        return Verdict(
            "inconclusive",
            f"{finding}, but the controls need more training pairs than channels, and no lattice.",
        )
    tested = (
        f", beyond what uncoupled channels give (p = {null_test.p_value:.2g})" if null_test else ""
    )
    return Verdict("emergent", f"{finding}{tested}.")
