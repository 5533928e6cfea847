"""The constants of studies, contrasts and windows. `+study.constants.NAME=VALUE` changes one."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from nisrun.core.validation import StrictModel


class StudyConstants(StrictModel):
    """Thresholds and sample sizes of the values by recording. Each result stores them."""

    # Models
    max_pair_weight: PositiveInt = 4
    """The most times that a pair is repeated, so that conditions weigh equally in a fit."""
    min_subjects: PositiveInt = 3
    """With fewer subjects, a study holds out blocks of time."""
    min_subject_frames: PositiveInt = 30
    """A contrast joins subjects whose median frame count is lower into blocks."""
    time_blocks: PositiveInt = 10
    """The blocks of the shortest condition, where subjects are not held out."""
    max_time_blocks: PositiveInt = 200
    """The most blocks of one recording."""

    # Values
    min_pairs: Annotated[int, Field(ge=10)] = 16
    """The least pairs of frames from which a recording, block or window gets a value."""
    min_segment_share: NonNegativeFloat = 0.125
    """A recording with a lower share of the median pair count gets no compared measures."""

    # Tests
    time_step_tolerance: NonNegativeFloat = 0.02
    """Time steps that differ by a greater share are different levels of a covariate."""
    change_blocks: Annotated[int, Field(ge=4)] = 24
    """The most blocks of a run that the test for change permutes."""
    change_permutations: PositiveInt = 999
    """Its most permutations, unless the correction over many runs needs more."""


DEFAULT_STUDY_CONSTANTS = StudyConstants()
