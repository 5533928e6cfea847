"""The one choice of analysis, for the command and for Python."""

from nisrun.analysis import contrast, fit, scan, study
from nisrun.analysis.equations import add_equations
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.result import AnalysisResult
from nisrun.analysis.rows import check_finite
from nisrun.analysis.windows import add_windows_at_reported_scale, check_windows
from nisrun.core.config import AnalysisConfig
from nisrun.core.plugins import import_plugins
from nisrun.measures.registry import select_measures
from nisrun.training.device import limit_threads
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer


def list_known_tasks(data: AnalysisData, config: AnalysisConfig) -> list[Task]:
    """The training tasks that are known before the analysis starts, so that jobs can share them."""
    import_plugins(config.plugins)
    select_measures("optional", config.measures.compare)  # an unknown name fails before training
    check_windows(data.trajectories, config)
    return [] if data.has_conditions or config.q == "auto" else fit.create_tasks(data, config)


def run_analysis(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """A study of a design, or a contrast of two conditions; else a scan at q=auto, or one fit."""
    list_known_tasks(data, config)
    with limit_threads():
        if data.has_conditions:
            result = (study if data.design else contrast).run(data, config, trainer)
        else:
            result = (scan if config.q == "auto" else fit).run(data, config, trainer)
            check_finite(result.rows[0])
            result.make_readable()
            if config.window.length:
                add_windows_at_reported_scale(result, config, trainer)
        if config.measures.equations:
            add_equations(result, config.measures.equation_constants)
    return result
