"""The training tasks of an analysis."""

from nisrun.analysis.callback import MetricCallback
from nisrun.core.config import AnalysisConfig
from nisrun.data.folds import Fold
from nisrun.training.task import Task


def is_too_short_for_networks(fold: Fold, config: AnalysisConfig) -> bool:
    """On a short trajectory of many channels, a network is not a candidate of `model=auto`."""
    constants, sites = fold.constants, fold.site_count
    min_pairs = min(
        constants.scarce_pairs_per_channel * (fold.p // sites), constants.min_network_pairs
    )
    return config.selects_model and (len(fold.train) * sites < min_pairs or fold.is_wide)


def create_task(q: int, fold: Fold, config: AnalysisConfig, fold_index: int = 0) -> Task:
    """The models without a coarse-graining always have q = p. Each fold has its own seed."""
    measures, callback, reference_q = config.measures, MetricCallback(), None
    if fold_index == 0:
        flags = measures.curves, measures.information, measures.rollouts
        callback = MetricCallback(*flags, config.paper)
    if config.model.codec == "identity":
        q, requested = fold.p, fold.p if config.q == "auto" else min(config.q, fold.p)
        reference_q = max(requested - requested % fold.site_count, fold.site_count)
    seed = config.seed + (fold_index << 63)
    train = config.train.model_copy(update={"fallback": config.selects_model})
    task = Task(fold, q, seed, config.model, train, callback, reference_q)
    skips = is_too_short_for_networks(fold, config) and not task.has_custom_encoder
    return task.replace_with_linear_model() if skips else task
