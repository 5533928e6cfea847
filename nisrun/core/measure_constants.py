"""The constants of `measures.compare`. `+measures.constants.NAME=VALUE` changes one."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nisrun.core.validation import StrictModel


class MeasureConstants(StrictModel):
    """Thresholds and sample sizes of the compared measures. Each result stores them."""

    # Intervals and tests
    surrogate_count: NonNegativeInt = 99
    """The surrogates of a recording where `scan.surrogates` is null."""
    min_flipped_trajectories: PositiveInt = 8
    """From this many trajectories, a surrogate flips their signs instead of randomising phases."""
    jackknife_blocks: Annotated[int, Field(ge=2)] = 10
    """The most blocks of groups or of time that the jackknife deletes in turn."""
    max_channels: PositiveInt = 1000
    """The most channels for which ΦID, the SVD and dynamical dependence are compared."""
    rank_tolerance: PositiveFloat = 1e-6
    """A direction of standardised channels with a lower variance is outside their span."""

    # Ψ
    psi_order: NonNegativeInt | None = None
    """The order of the lattice correction. None is the highest, p − 1."""

    # Dynamical dependence
    max_var_order: PositiveInt = 8
    """The most past frames in a regression."""
    pairs_per_regressor: PositiveInt = 4
    """An order above 1 needs this many pairs for each regressor."""
    max_regressors: PositiveInt = 1024
    """An order above 1 has at most this many micro regressors, and as many macro ones."""
    subspace_components: Annotated[int, Field(ge=2)] = 24
    """The leading principal components among which dynamical dependence is minimised."""
    subspace_dimensions: PositiveInt = 3
    """The largest dimension of that subspace. A lower q takes precedence."""
    subspace_starts: PositiveInt = 12
    """The random initial subspaces."""
    subspace_frequencies: PositiveInt = 32
    """The frequencies of the spectrum during the minimisation."""
    subspace_iterations: PositiveInt = 150
    """The most evaluations for each initial subspace."""

    # Reversibility
    svd_alpha: Annotated[float, Field(gt=0, le=2)] = 1.0
    """The exponent α of the singular values."""
    svd_resamples: PositiveInt = 19
    """The resampled transition matrices whose largest error is the threshold ε."""

    # Causal Emergence 2.0
    ce2_max_states: PositiveInt = 64
    """The most states of a counted transition matrix."""
    ce2_exact_states: Annotated[int, Field(ge=2, le=11)] = 10
    """The most states whose partitions are all enumerated."""
    ce2_beam_width: PositiveInt = 4
    """Above that, the partitions kept at each size by each of the search's two rankings."""
    ce2_merge_candidates: PositiveInt = 24
    """The merges of two blocks that the search scores for each partition."""
    ce2_steps: PositiveInt = 5
    """The steps over which the micro and the macro chain are compared."""
    ce2_tolerance: NonNegativeFloat = 0.01
    """The total divergence between them, in nats, below which a partition is consistent."""


DEFAULT_MEASURE_CONSTANTS = MeasureConstants()
