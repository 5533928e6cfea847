"""The method's constants. Each result stores them, and `+constants.NAME=VALUE` changes one."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nisrun.core.validation import StrictModel


class Constants(StrictModel):
    """Thresholds and sample sizes that decide a result, but that users seldom set."""

    # Folds
    validation_divisor: PositiveInt = 5
    """One in this many of the groups outside the test set is for validation."""

    # Collective skill
    min_collective_gain: PositiveFloat = 0.005
    """The least share of the own-past error that the other channels must remove."""

    # Lag and history
    max_auto_lag: PositiveInt = 256
    """The longest lag that `auto` tries."""
    max_history: PositiveInt = 8
    """The longest history that `auto` tries."""
    max_window_values: PositiveInt = 1600
    """The most channels · (1 + history) that it tries, above history 1."""
    history_tolerance: tuple[float, float] = (0.015, 0.05)
    """A longer history must lower the micro error by twice the gain, clipped to these shares."""
    lag_gain_share: PositiveFloat = 0.33
    """The share of the most variance explained collectively at any lag that a lag must reach."""
    lag_effect_share: PositiveFloat = 0.5
    """The share of the best ΔJ among such lags that it must reach."""
    min_innovation: PositiveFloat = 0.05
    """A lag is oversampled if a typical channel's own past leaves less of its variance."""

    # Training
    min_network_pairs: NonNegativeInt = 500
    """On scarce data with fewer training pairs than this, `model=auto` is linear."""
    max_frozen_share: NonNegativeFloat = 0.25
    """The most of the first stage's steps in which f is trained alone."""
    wide_channel_count: PositiveInt = 256
    """Above this many channels, a warm start takes proportionally smaller batches."""
    adam_betas: tuple[float, float] = (0.9, 0.999)
    """AdamW's decay rates of the two moments."""
    warmup_steps: PositiveInt = 20
    """Steps over which a warm start's learning rate rises linearly."""
    rate_decay: PositiveFloat = 0.6
    """The learning rate's factor after a round without progress."""
    rate_growth: PositiveFloat = 1.2
    """Its factor after a round with progress."""
    restart_rate: PositiveFloat = 0.2
    """Its factor when a stage begins again, because its first round raised the error."""
    second_stage_rate: PositiveFloat = 0.3
    """Its value at the start of the second stage, as a share of train.lr."""
    validation_pairs: PositiveInt = 4096
    """The most pairs that score a round."""
    min_error_progress: NonNegativeFloat = 0.002
    """The relative fall in validation error that counts as progress for the learning rate."""
    min_window_gain: NonNegativeFloat = 0.01
    """A stage ends once a window of rounds lowers the validation error by less than this share."""
    patience_share: NonNegativeFloat = 0.12
    """That window is train.patience rounds, or this share of the rounds so far."""
    min_error_gain: NonNegativeFloat = 0.01
    """The relative fall in error by which a nonlinear model must beat the linear one."""
    error_allowance: NonNegativeFloat = 0.005
    """The relative rise in error, from the start of a stage, up to which a round is admissible."""
    same_subspace_cosine: NonNegativeFloat = 0.9
    """The least principal cosine at which two linear starts count as one."""
    max_logit_gain: PositiveFloat = 4.0
    """The largest initial slope from a decoded discrete state to its logit."""
    bottleneck_noise: NonNegativeFloat = 0.1
    """The deviation of the noise on the macro state of a discrete system, in training."""
    density_pool_values: PositiveInt = 4_000_000
    """The most values in the pool of pairs that one round reweights."""
    density_centers: PositiveInt = 256
    """Kernels in the default density estimate."""
    min_effective_share: PositiveFloat = 0.5
    """The least effective sample size of the tempered weights, as a share of the pairs."""
    max_weight: PositiveFloat = 10.0
    """The largest inverse-density weight, relative to the mean."""
    paper_bandwidth: PositiveFloat = 0.05
    """The bandwidth of the papers' density estimate."""
    paper_density_centers: PositiveInt = 2000
    """Kernels in the papers' density estimate."""

    # Readable macro variables
    max_readable_scale: NonNegativeInt = 256
    """The largest q at which the macro variables are rotated. 0 keeps them as they were fitted."""

    # Measures
    min_skill: NonNegativeFloat = 0.005
    """A lower skill counts as no prediction."""

    # Scans
    min_verdict_pairs: PositiveInt = 100
    """With fewer pairs, the verdict is inconclusive."""
    min_verdict_pairs_per_channel: PositiveInt = 2
    """The same, for each channel."""
    file_surrogates: PositiveInt = 99
    """The surrogates of a recording where scan.surrogates is null, unless scan.alpha needs more."""


DEFAULT_CONSTANTS = Constants()
