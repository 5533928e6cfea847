"""The method's constants. Each result stores them, and `+constants.NAME=VALUE` changes one."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nisrun.core.validation import StrictModel


class Constants(StrictModel):
    """Thresholds and sample sizes that decide a result, but that users seldom set."""

    # Folds
    validation_divisor: PositiveInt = 5
    """One in this many of the groups outside the test set is for validation."""
    max_time_blocks: PositiveInt = 20
    """The most blocks that a recording is cut into, where subjects cannot be held out."""
    min_block_frames: PositiveInt = 12
    """The least frames in a time block, for each frame of lag."""
    max_leakage: NonNegativeFloat = 0.02
    """If adjacent blocks would inflate a variance by this share, test blocks are consecutive."""
    strong_leakage: NonNegativeFloat = 0.5
    """From this share, the first fold tests an end of the recording."""
    min_split_pairs: PositiveInt = 5
    """The least pairs in each of a fold's training, validation and test sets."""
    max_repeat_share: NonNegativeFloat = 0.15
    """If more values than this repeat in the next frame, the loss is the squared error."""
    normalization_values: PositiveInt = 4_000_000
    """The most values from which the channels' means and deviations are estimated."""

    # Baselines
    baseline_min_frames: PositiveInt = 50
    """The least frames from which a baseline is estimated."""
    baseline_max_drift: PositiveFloat = 0.1
    """A baseline is fixed if its halves differ by less than this share of the other variances."""
    baseline_min_variance: PositiveFloat = 0.05
    """The variance of baselines, over that around them, from which they matter."""
    baseline_channel_share: PositiveFloat = 0.4
    """The share of channels with such baselines at which a verdict stops."""

    # The linear model
    moment_values: PositiveInt = 30_000_000
    """The most values from which second moments are estimated."""
    scarce_pairs_per_channel: PositiveInt = 4
    """With fewer training pairs than this for each channel, data count as scarce."""
    scarce_ridge: PositiveFloat = 0.05
    """The variance added to each direction of scarce data before whitening."""
    ridge_factors: tuple[float, ...] = (0, 0.3, 1, 3, 10, 30, 100)
    """Candidate ridge penalties, in units of channels / pairs."""
    singular_value_thresholds: tuple[float, ...] = (1, 2, 4.5, 8)
    """Candidate thresholds of squared whitened singular values, in the same units."""

    max_rounding_step: PositiveFloat = 0.3
    """A grid finer than this, in standard deviations, is rounding. A coarser one is data."""

    # Collective skill
    min_collective_gain: PositiveFloat = 0.005
    """The least share of the own-past error that the other channels must remove."""
    min_innovation_variance: PositiveFloat = 1e-7
    """The variance, in standard units, below which a channel's own-past error counts as none."""
    max_part_size: PositiveInt = 8
    """The most channels in a part. Those of a larger one count as separate parts."""
    collective_ridges: tuple[tuple[float, float], ...] = ((0, 0), (0.5, 0.5), (30, 0))
    """Candidate penalties on (the encoder, the coefficients), in units of the channels' noise."""
    collective_iterations: PositiveInt = 6
    """The most rounds of alternating least squares."""
    collective_tolerance: NonNegativeFloat = 0.002
    """They stop once the gain changes by less than this share of itself."""
    moment_products: PositiveInt = 10_000_000_000
    """The most multiplications for a matrix of lagged moments, unless under ten pairs a row."""
    collective_values: PositiveInt = 2_000_000
    """The most values in the windows on which a model's collective gain is measured."""
    min_window_count: PositiveInt = 500
    """The least windows that such a subsample keeps."""

    # Lag and history
    max_auto_lag: PositiveInt = 256
    """The longest lag that `auto` tries."""
    max_history: PositiveInt = 8
    """The longest history that `auto` tries."""
    max_window_values: PositiveInt = 1600
    """The most channels · (1 + history) that it tries, above history 1."""
    min_pair_share: PositiveFloat = 0.5
    """The share of the training pairs that a lag and a history must leave."""
    history_tolerance: tuple[float, float] = (0.015, 0.05)
    """A longer history must lower the micro error by twice the gain, clipped to these shares."""
    lag_gain_share: PositiveFloat = 0.33
    """The share of the most variance explained collectively at any lag that a lag must reach."""
    lag_effect_share: PositiveFloat = 0.5
    """The share of the best ΔJ among such lags that it must reach."""
    min_innovation: PositiveFloat = 0.05
    """A lag is oversampled if a typical channel's own past leaves less of its variance."""
    frames_per_trend_degree: PositiveInt = 100
    """A run's frames for each degree of its trend. From degree 2, any monotone trend counts."""
    max_trend_degree: PositiveInt = 3
    """The degree of the polynomial that the control for trends removes from a long run."""

    # Kernel models
    max_kernel_scale: PositiveInt = 8
    """The largest q at which they are tried."""
    kernel_pairs: PositiveInt = 6000
    """The most pairs that they are fitted on."""
    kernel_centers: PositiveInt = 300
    """The most units in a kernel encoder."""
    kernel_bandwidth: PositiveFloat = 0.6
    """Their width, relative to the root mean square length of their inputs."""
    kernel_ridge: PositiveFloat = 1e-6
    """The variance added to each feature direction, relative to the largest."""
    min_harmonic_residual: PositiveFloat = 0.35
    """The share of a slow feature's variance that slower ones must leave, for it to be new."""
    min_unfolding_gain: NonNegativeFloat = 0.1
    """The relative fall in total error by which one may also beat the linear model."""
    unfolding_noise: NonNegativeFloat = 0.3
    """The deviation of the noise on an encoder network's inputs in training, relative to theirs."""
    network_slack: PositiveFloat = 0.9
    """All folds train a network if the first fold's keeps this share of scan.skill_kept."""
    unfolding_steps: PositiveInt = 600
    """The steps that train an encoder network from the kernel encoder's coordinates."""
    unfolding_batch: PositiveInt = 256
    """The pairs in each of them."""
    unfolding_pairs: PositiveInt = 20_000
    """The most pairs that they are drawn from."""
    unfolding_inputs: PositiveInt = 32
    """The leading coordinates that this network reads."""
    unfolding_hidden: PositiveInt = 64
    """The width of its hidden layers."""
    unfolding_rate: PositiveFloat = 0.01
    """Its largest learning rate."""
    unfolding_information_weight: NonNegativeFloat = 0.2
    """The weight β of J in its loss."""

    # Training
    min_network_pairs: NonNegativeInt = 500
    """On scarce data with fewer training pairs than this, `model=auto` is linear."""
    max_screening_rank: NonNegativeInt = 6
    """Up to this many dimensions, a closed-form test can rule out any gain from training."""
    screening_features: PositiveInt = 128
    """The random Fourier features of that test."""
    screening_pairs: PositiveInt = 8192
    """The most pairs that it is fitted on."""
    screening_ridges: tuple[float, ...] = (1, 1e-2, 1e-4)
    """Its ridge penalties, relative to each feature's variance."""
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
    min_j_gain: NonNegativeFloat = 0.03
    """The rise in J, in nats, by which it may beat the linear one instead."""
    min_embedding_skill: NonNegativeFloat = 0.95
    """The share of the linear micro skill that a network needs if it lowers J."""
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

    # Closed-form refits
    calibration_pairs: PositiveInt = 16_384
    """The most pairs on which the macro step is refitted."""
    calibration_values: PositiveInt = 1_000_000
    """The most values for that refit, unless they make under a quarter of those pairs."""
    calibration_ridges: tuple[float, ...] = (1e-1, 1e-3, 1e-5, 1e-7)
    """Its candidate ridge penalties, relative to each regressor's variance."""
    calibration_tolerance: NonNegativeFloat = 0.005
    """The largest penalty within this many nats of the best J is kept, since it extrapolates."""
    calibration_horizon: PositiveInt = 8
    """The steps over which a refit for rollouts is validated."""
    radial_centers: PositiveInt = 100
    """The most units in a radial-basis macro step or decoder."""
    radial_bandwidths: tuple[float, ...] = (1.5, 4.0)
    """Their candidate widths, in units of the distance between neighbouring centres."""
    kernel_inputs: PositiveInt = 20
    """The leading coordinates that radial-basis units read."""

    # Readable macro variables
    max_readable_scale: NonNegativeInt = 256
    """The largest q at which the macro variables are rotated. 0 keeps them as they were fitted."""
    pattern_pairs: PositiveInt = 16_384
    """The most training frames from which their patterns are estimated."""
    pattern_values: PositiveInt = 1_000_000
    """The most values in those frames, unless that leaves under five for each variable."""
    rotation_iterations: PositiveInt = 500
    """The most iterations of the varimax rotation."""
    rotation_products: PositiveInt = 100_000_000
    """The most iterations · p · q² of that rotation."""
    max_origin_offset: NonNegativeFloat = 0.25
    """The channels share an origin if the patterns give their means within this many deviations."""

    # Measures
    noise_floor: PositiveFloat = 1e-5
    """The least residual deviation, relative to the states'. It caps J at −ln of it."""
    bias_neighbors: PositiveInt = 4
    """The cosines on each side whose median limits a cosine's part in a log-determinant's bias."""
    bias_peak_ratio: PositiveFloat = 6.0
    """That limit, as a multiple of the median."""
    jacobian_points: PositiveInt = 1000
    """The most states at which J evaluates the Jacobian."""
    jacobian_entries: PositiveInt = 100_000
    """The most entries in those Jacobians together."""
    evaluation_pairs: PositiveInt = 30_000
    """The most held-out pairs that a measure reads."""
    evaluation_values: PositiveInt = 4_000_000
    """The most values in those pairs, unless that leaves under five pairs for each channel."""
    rollout_steps: PositiveInt = 10
    """The steps of `mae_rollout`."""
    rollout_starts: PositiveInt = 3000
    """Its most initial states."""
    paper_residual_pairs: PositiveInt = 3000
    """The pairs that estimate the residual of `j_paper`."""
    ksg_pairs: PositiveInt = 2000
    """The pairs that the nearest-neighbour estimate of Ψ reads."""
    ksg_channels: PositiveInt = 16
    """The most channels for which it also gives Δ and Γ."""
    max_counted_states: PositiveInt = 256
    """The most discrete states whose transitions are counted."""
    max_counted_pairs: PositiveInt = 200_000
    """The most transitions counted."""
    min_pairs_per_cell: PositiveInt = 2
    """The least held-out pairs for each cell of a counted transition matrix."""
    min_skill: NonNegativeFloat = 0.005
    """A lower skill counts as no prediction."""

    # Scans
    selection_pairs: PositiveInt = 8000
    """The most validation pairs that score a scale, unless under five for each channel."""
    scale_resolution: PositiveInt = 32
    """A scale q is resolved to q / this."""
    min_verdict_pairs: PositiveInt = 100
    """With fewer pairs, the verdict is inconclusive."""
    min_verdict_pairs_per_channel: PositiveInt = 2
    """The same, for each channel."""
    conclusive_effect: PositiveFloat = 0.1
    """An interval of ΔJ that holds both 0 and this, in nats, is inconclusive."""
    channel_selection_share: PositiveFloat = 0.99
    """If q channels hold this share of a scale's skill, it only leaves out noise."""
    file_surrogates: PositiveInt = 99
    """The surrogates of a recording where scan.surrogates is null, unless scan.alpha needs more."""
    surrogate_window_values: PositiveInt = 300_000
    """The most values in the held-out windows that surrogates of a frozen model shift."""
    surrogate_values: PositiveInt = 4_000_000
    """The most values in a surrogate."""
    surrogate_pairs: PositiveInt = 20_000
    """The most pairs in each set of a surrogate to which networks are refitted."""
    min_surrogate_frames: PositiveInt = 50
    """The least frames that a subsample for surrogates takes from a subject."""


DEFAULT_CONSTANTS = Constants()
