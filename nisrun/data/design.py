"""The design of a study: the subject, condition and covariates of each recording."""

from dataclasses import dataclass, field

from nisrun.core.types import Indices

type Covariate = tuple[float, ...] | tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Design:
    """Each tuple has one entry for each recording.

    Attributes:
        paths: As the table spells them.
        covariates: By name; numbers, or the names of levels.
        sites: Empty if unknown. They are checked for confounding even if they are no covariate.
        time_steps: NaN where unknown; empty if none is known.
        is_paired: Whether equal `subjects` in two conditions are one subject.
        blocked_conditions: Those whose blocks of time are held out and compared, and not subjects.
        recording_indices: [trajectory], the recording of each, once the files are read.
    """

    paths: tuple[str, ...]
    subjects: tuple[str, ...]
    conditions: tuple[str, ...]
    covariates: dict[str, Covariate] = field(default_factory=dict)
    sites: tuple[str, ...] = ()
    time_steps: tuple[float, ...] = ()
    is_paired: bool = True
    blocked_conditions: tuple[str, ...] = ()
    recording_indices: Indices | None = None

    @property
    def condition_names(self) -> list[str]:
        """In order of first appearance."""
        return list(dict.fromkeys(self.conditions))
