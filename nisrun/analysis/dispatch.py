"""The one choice of analysis, for the command and for Python."""

from nisrun.analysis import contrast, scan, study
from nisrun.analysis.equations import add_equations
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.tasks import create_tasks, resolve_scale
from nisrun.analysis.windows import check_windows
from nisrun.core.config import AnalysisConfig
from nisrun.core.plugins import import_plugins
from nisrun.measures.registry import select_measures
from nisrun.training.device import limit_threads
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer


def list_known_tasks(data: AnalysisData, config: AnalysisConfig) -> list[Task]:
    """The trainings that are known before the analysis starts, so that jobs can share them."""
    import_plugins(config.plugins)
    select_measures("optional", config.measures.compare)  # an unknown name fails before training
    check_windows(data.trajectories, config)
    if data.has_conditions or "auto" in (config.q, config.lag) or config.history != 1:
        return []
    folds = data.get_folds(config)
    scales = resolve_scale(config, folds[0].p), folds[0].p
    return [task for q in scales for task in create_tasks(q, folds, config) if task.is_named]


def run_analysis(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """A study of a design, a contrast of two conditions, or else a scan or a fit."""
    list_known_tasks(data, config)
    analysis = study if data.design else contrast if data.second else scan
    with limit_threads():
        result: AnalysisResult = analysis.run(data, config, trainer)
        if config.measures.equations:
            add_equations(result, config.measures.equation_constants)
    return result
