"""One macro model at a given q, and its micro baseline, on one fold."""

from nisrun.analysis.comparison import add_compared_measures
from nisrun.analysis.curves import create_curve_tables
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.model_selection import fit_models
from nisrun.analysis.nonlinear import select_fixed_scale_model
from nisrun.analysis.planning import is_plain_fit, plan_search, uses_collective_skill
from nisrun.analysis.result import AnalysisResult, create_notes
from nisrun.analysis.rows import create_summary_row, score_fold
from nisrun.analysis.tasks import create_task
from nisrun.core.config import AnalysisConfig
from nisrun.measures.collective_skill import create_skill_columns, measure_model_gains
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.registry import MeasureInput, select_measures
from nisrun.models.base import MacroModel
from nisrun.training.calibration import calibrate_rollout
from nisrun.training.task import Task
from nisrun.training.trainer import Trainer

MIN_TEST_PAIRS_PER_CHANNEL = 5  # with fewer, a note says that J is uncertain


def create_tasks(data: AnalysisData, config: AnalysisConfig) -> list[Task]:
    """The macro model and its micro baseline; none if they depend on a lag or history to choose."""
    assert config.q != "auto"
    fold = data.get_single_fold(config)
    tasks = [create_task(config.q, fold, config), create_task(fold.p, fold, config)]
    if tasks[0].has_micro_level:
        tasks[1] = tasks[0]
    elif config.train.micro == "linear" and tasks[0] != tasks[1]:
        tasks[1] = tasks[1].replace_with_linear_model()
    return tasks if is_plain_fit(config) else []


def _fit_as_scan(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """The model that a scan would fit at `config.q`, on the first fold."""
    assert config.q != "auto"
    search = plan_search([data.get_single_fold(config)], config, trainer).search
    q = create_task(config.q, search.folds[0], config).q
    search.fit_scales([q, search.p])
    return search.create_result(q, [q])


def run(data: AnalysisData, config: AnalysisConfig, trainer: Trainer) -> AnalysisResult:
    """A row for `config.q`, and one for each other level of a stacked encoder."""
    if not (tasks := create_tasks(data, config)):
        return _fit_as_scan(data, config, trainer)
    trained, fold = fit_models(tasks, trainer), tasks[0].fold
    macro, micro = (trained[task] for task in tasks)
    baseline = Evaluation(micro.get_models()[0], fold, fold.test)
    models = [each for each in macro.get_models()[::-1] if each.q < fold.p] or [baseline.model]
    models[0] = select_fixed_scale_model(models[0], baseline.model, tasks[0])

    def evaluate_model(model: MacroModel | None) -> Evaluation:
        """The macro `model` with its refit for rollouts; for None, the baseline."""
        evaluation = (
            Evaluation(calibrate_rollout(model, fold), fold, fold.test) if model else baseline
        )
        _ = evaluation.information, evaluation.prediction  # fills their caches in this thread
        return evaluation

    _, *evaluations = trainer.map(evaluate_model, [None, *models])
    levels = [MeasureInput(evaluation, baseline, config) for evaluation in evaluations]
    measures = select_measures("every_fold")
    rows = [create_summary_row([score_fold(measures, inputs)], inputs) for inputs in levels]
    if uses_collective_skill(fold, config):
        gains = measure_model_gains(fold, [models[0], baseline.model])
        rows[0] |= create_skill_columns(gains[0], max(gains), config.constants)
    notes = create_notes(fold, config)
    if len(fold.test) < MIN_TEST_PAIRS_PER_CHANNEL * fold.p // fold.site_count:
        notes.append(
            f"Only {len(fold.test):,} pairs were held out for {fold.p} channels, so J is "
            "uncertain. q=auto tests every pair and gives an interval."
        )
    tables = create_curve_tables([(macro, levels[0].macro)], [(micro, baseline)])
    result = AnalysisResult(data.trajectories, rows, levels[0].macro, tables, notes)
    add_compared_measures(result, levels[:1])
    return result
