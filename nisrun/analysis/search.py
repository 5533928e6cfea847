"""The search for the minimum scale that keeps the skill, on validation data."""

from collections.abc import Iterable

from nisrun.analysis.scale_fitting import ScaleFitter
from nisrun.stats.losses import compute_skill_kept

LOOSER_SHARES = (0.8, 0.5)  # of the columns best_q_80 and best_q_50
SCALE_RESOLUTION = 32  # a scale q is resolved to q / this


class ScaleSearch(ScaleFitter):
    """Compares the fitted scales with the micro model."""

    def fit_scales(self, scales: Iterable[int]) -> None:
        """Also compute their validation scores, on the trainer's threads."""
        pending = [q for q in scales if q not in self.fitted]
        super().fit_scales(pending)
        candidates = [candidate for q in set(pending) for candidate in self.fitted[q].candidates]
        self.trainer.map(lambda each: each.measure_validation(self.is_collective), candidates)

    @property
    def constraint(self) -> str:
        return "collective" if self.is_collective else "total"

    @property
    def reference_scale(self) -> int:
        """The scale with the most gain. Any macro model is also a regularised micro model."""
        return max(self.fitted, key=lambda q: self.fitted[q].gain)

    def select_tested_scale(self, q: int) -> int:
        """q, or in place of p the fitted scale below it with the most collective gain, if any."""
        coarse = (scale for scale in self.fitted if scale < self.p)
        return q if q < self.p else max(coarse, key=lambda k: self.fitted[k].gain, default=q)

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

    def _keeps_total_skill(self, q: int, share: float) -> bool:
        """Under the collective constraint it also takes a real gain, and `scan.skill_kept`."""
        if not self.is_collective:
            return not self.get_skill_kept(q) < share  # the micro model may have none to lose
        has_gain = self.fitted[q].gain >= self.config.constants.min_collective_gain
        return has_gain and self.get_skill_kept(q) >= self.config.scan.skill_kept

    def _list_minimum_scales(self, share: float) -> list[int]:
        """For each skill that applies, the minimum fitted scale that keeps it, if there is one."""
        criteria = [self.keeps_collective_skill] * self.is_collective + [self._keeps_total_skill]
        scales = sorted(q for q in self.fitted if q < self.rank and self.has_gain)
        minima = (next((q for q in scales if keeps(q, share)), 0) for keeps in criteria)
        return [q for q in minima if q]

    def select_scale(self, share: float) -> int:
        """The minimum scale that keeps `share` of the skill; p if there is none.

        The collective and the total skill may each give one. Then it is the one with more J, or
        the smaller one for a looser share than `scan.skill_kept`.
        """
        if share < self.config.scan.skill_kept:
            return min(self._list_minimum_scales(share), default=self.p)
        return max(self._list_minimum_scales(share), key=lambda q: self.fitted[q].j, default=self.p)

    def _bisect_scales(self, share: float) -> list[int]:
        """The midpoint of each unresolved gap below a minimum scale, in whole sites."""
        sites, midpoints = self.folds[0].site_count, []
        for scale in self._list_minimum_scales(share) or [self.rank] * self.has_gain:
            upper, lower = (
                scale // sites,
                max((q for q in self.fitted if q < scale), default=0) // sites,
            )
            if upper - lower > max(upper // SCALE_RESOLUTION, 1):
                midpoints.append((lower + upper) // 2 * sites)
        return midpoints

    def search_scales(self, *shares: float) -> None:
        """Fit p, and 1, 2, 4, ... until two keep the skill; then bisect for each of `shares`."""
        q, has_codec = self.folds[0].site_count, self.config.model.codec != "identity"
        self.fit_scales([self.p])
        if self.config.train.stacked or not has_codec:
            self.fit_scales([q] * has_codec)
            return
        stop = max(self.linear_scales.doubling_gains) + 1 if self.is_collective else self.p
        while q < min(stop, self.rank) and q <= 2 * min(
            self._list_minimum_scales(shares[0]), default=q
        ):
            self.fit_scales([q])
            q *= 2
        for share in shares:
            while midpoints := self._bisect_scales(share):
                self.fit_scales(midpoints[:1])
