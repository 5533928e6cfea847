"""The search for the minimum scale that keeps the skill, on validation data."""

from nisrun.analysis.scale_fitting import ScaleFitter
from nisrun.stats.losses import compute_skill_kept

LOOSER_SHARES = (0.8, 0.5)  # of the columns best_q_80 and best_q_50
SCALE_RESOLUTION = 32  # a scale q is resolved to q / this


class ScaleSearch(ScaleFitter):
    """Compares the fitted scales with the micro model."""

    @property
    def constraint(self) -> str:
        return "collective" if self.is_collective else "total"

    @property
    def reference_scale(self) -> int:
        """The scale with the most gain. Any macro model is also a regularised micro model."""
        return max(self.fitted, key=lambda q: self.fitted[q].gain)

    @property
    def is_predictable(self) -> bool:
        return max(s.skill for s in self.fitted.values()) >= self.config.constants.min_skill

    @property
    def has_gain(self) -> bool:
        """Whether there is any of the skill that a scale must keep."""
        if not self.is_collective:
            return self.is_predictable
        return self.fitted[self.reference_scale].gain >= self.config.constants.min_collective_gain

    def get_skill_kept(self, q: int) -> float:
        """The fraction of the micro model's total skill that q keeps."""
        skill, micro_skill = self.fitted[q].skill, self.fitted[self.p].skill
        return compute_skill_kept(skill, micro_skill, self.config.constants.min_skill)

    def keeps_collective_skill(self, q: int, share: float) -> bool:
        return self.fitted[q].gain >= share * self.fitted[self.reference_scale].gain

    def _keeps_skill(self, q: int, share: float) -> bool:
        """Under the collective constraint, a real gain with the total skill also qualifies."""
        if not self.is_collective:
            return not self.get_skill_kept(q) < share  # the micro model may have none to lose
        has_gain = self.fitted[q].gain >= self.config.constants.min_collective_gain
        keeps_total = self.get_skill_kept(q) >= self.config.scan.skill_kept
        return self.keeps_collective_skill(q, share) or (has_gain and keeps_total)

    def select_scale(self, share: float) -> int:
        """The minimum fitted scale that keeps `share` of the skill; p if there is none."""
        kept = (q for q in self.fitted if q < self.rank and self._keeps_skill(q, share))
        return min(kept, default=self.p) if self.has_gain else self.p

    def search_scales(self, *shares: float) -> None:
        """Fit p, and 1, 2, 4, ... until two keep the skill; then bisect for each of `shares`."""
        sites, config = self.folds[0].site_count, self.config
        self.fit_scales([self.p])
        if config.model.codec == "identity" or config.train.stacked:
            return self.fit_scales([sites] * (config.model.codec != "identity"))
        stop = max(self.linear_scales.doubling_gains) + 1 if self.is_collective else self.p
        q = sites
        while q < min(stop, self.rank) and q <= 2 * self.select_scale(shares[0]):
            self.fit_scales([q])
            q *= 2
        for share in shares:
            while self.has_gain:
                best = min(self.select_scale(share), self.rank) // sites
                below = max((q // sites for q in self.fitted if q < best * sites), default=0)
                if best - below <= max(best // SCALE_RESOLUTION, 1):
                    break
                self.fit_scales([(below + best) // 2 * sites])
        return None
