"""An estimate of a preset's training time on the papers' schedule."""

from math import ceil

from nisrun.runner.job import Job

# Seconds for a step of NIS+ on one core in each `sim`'s recipe. Files have fig-fmri's, at p = 200.
STEP_SECONDS = {"sir": 0.011, "boids": 0.03, "life": 0.12, "file": 2.0}
DEFAULT_STEP_SECONDS = 0.006
BASELINE_TIME_SHARE = 0.35  # of that time, for a model without a flow


def _list_trained_scales(job: Job) -> list[int | str]:
    if job.model.codec == "identity":
        return ["micro"]
    has_micro_level = job.train.micro == "level" and job.train.stacked
    return [job.q] if job.train.micro == "linear" or has_micro_level else ["micro", job.q]


def estimate_training_seconds(jobs: list[Job]) -> float:
    """Core-seconds for each job's macro model, and for the micro models that they share."""
    models = {
        (job.data_key, job.model, job.train, q): job
        for job in jobs
        for q in _list_trained_scales(job)
    }
    return sum(
        job.train.steps
        * STEP_SECONDS.get(job.names["sim"], DEFAULT_STEP_SECONDS)
        * (1 if job.model.codec == "flow" else BASELINE_TIME_SHARE)
        for job in models.values()
    )


def format_duration(seconds: float) -> str:
    minutes = ceil(seconds / 60)
    return f"{minutes / 60:.1f} hours" if minutes > 90 else f"{minutes} min"
