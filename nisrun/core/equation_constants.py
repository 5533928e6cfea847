"""The constants of `measures.equations`. `+measures.equation_constants.NAME=VALUE` changes one."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nisrun.core.validation import StrictModel


class EquationConstants(StrictModel):
    """Thresholds and sample sizes of the sparse equations. Each result stores them."""

    # Data and library
    max_variables: PositiveInt = 16
    """The largest q at which equations are fitted."""
    max_frames: Annotated[int, Field(ge=100)] = 100_000
    """The most training frames, and the most held-out ones."""
    max_degree: Annotated[int, Field(ge=1, le=3)] = 3
    """The highest degree of a term."""
    max_monomials: PositiveInt = 56
    """The degree is lowered until there are at most this many candidate terms."""
    block_scale: PositiveFloat = 0.7
    """Standard errors treat blocks of this many times √(frames) frames as independent."""
    blocks_per_monomial: Annotated[float, Field(ge=2)] = 3
    """The least blocks for each candidate term."""

    # Instruments
    windows: Annotated[tuple[Annotated[int, Field(ge=2)], ...], Field(min_length=1)] = (
        3,
        5,
        9,
        17,
        33,
    )
    """Candidate frames in a slope."""
    gaps: tuple[PositiveInt, ...] = (1, 2, 4, 8, 16, 32)
    """Candidate frames between the instruments and a window, in ascending order."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.02
    """The level of the tests for coloured noise and for process noise."""
    max_noise_share: PositiveFloat = 0.5
    """Coloured noise may hold at most this share of the variables' variance."""
    weight_prior_blocks: PositiveFloat = 30
    """The blocks, for each candidate term, that the prior on the instruments' weights is worth."""

    # Shooting
    piece_deviations: PositiveFloat = 4
    """The standard deviations that the fastest variable travels within a piece."""
    shooting_iterations: NonNegativeInt = 10
    """The most Gauss–Newton steps. 0 keeps the instrumental estimate."""
    max_shooting_error: PositiveFloat = 1.5
    """Its largest standard error, relative to that of the instrumental estimate."""
    max_shooting_values: PositiveInt = 20_000_000
    """The most entries in the solutions' Jacobian, frames · q² · monomials."""

    # Terms
    min_term_share: NonNegativeFloat = 0.01
    """A term or a bias that changes a rate by less than this share of it is ignored."""
    beam_width: PositiveInt = 20
    """The subsets of each size that the search for terms keeps."""
    min_map_rate: NonNegativeFloat = 0.15
    """A map needs a variable that changes by this many standard deviations in a frame."""
    max_flow_rate: NonNegativeFloat = 0.5
    """Above this many, a map is preferred to a flow that has as many terms."""

    # Held-out fit
    forecast_frames: PositiveInt = 32
    """The most past frames that the reference forecast reads."""
    forecast_features: PositiveInt = 48
    """Its random Fourier features."""
    forecast_ridges: tuple[PositiveFloat, ...] = (1e-6, 1e-4, 1e-2, 0.1, 1)
    """Its candidate ridge penalties, relative to each feature's mean square."""
    min_z_score: PositiveFloat = 3
    """The standard errors by which that forecast must beat "no change"."""
    min_skill_kept: NonNegativeFloat = 0.95
    """The share of the predictable change that an equation must explain."""
    max_terms: PositiveInt = 12
    """The most terms in a short equation."""


DEFAULT_EQUATION_CONSTANTS = EquationConstants()
