"""Partition jobs into batches, each of which shares its data and training in one process."""

from collections import defaultdict
from math import ceil

from nisrun.runner.job_spec import JobSpec
from nisrun.runner.memory import estimate_input_bytes

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 6, 64
MAX_JOBS_PER_BASELINE = 32
MIN_BATCHES_FOR_EARLY_RESULT = 20  # for each worker
MAX_PACKED_DATA_BYTES = 20e6  # a job on more data shares its process with no other data


def create_batches(specs: list[JobSpec], worker_count: int, use_gpu: bool) -> list[list[JobSpec]]:
    """Keep the jobs that share a micro baseline together, and pack small groups into batches.

    A packed batch is no larger than one worker's share of the jobs. On the CPU, the last batches
    shrink, so that the workers finish together.
    """
    groups: dict[tuple[object, ...], list[JobSpec]] = defaultdict(list)
    keyed_specs = ((spec.job.training_data_key, spec) for spec in specs)
    for data_key, spec in sorted(keyed_specs, key=lambda pair: pair[0]):
        job = spec.job
        exclusive_id = spec.id if job.q == "auto" or job.contrast or job.study.design else None
        groups[data_key, job.seed, job.lag, job.model, job.train, job.device, exclusive_id].append(
            spec
        )
    round_count = ceil(
        len(specs) / ((GPU_BATCH_SIZE if use_gpu else CPU_BATCH_SIZE) * worker_count)
    )
    batch_size = ceil(len(specs) / max(round_count * worker_count, 1))
    batches: list[list[JobSpec]] = []
    open_batches: dict[tuple[object, ...], list[JobSpec]] = {}
    data_bytes: dict[object, float] = {}
    remaining_count = len(specs)
    for key, group in groups.items():
        job = group[0].job
        if worker_count > 1 and not use_gpu:
            batch_size = min(batch_size, ceil(remaining_count / worker_count))
        remaining_count -= len(group)
        if key[0] not in data_bytes:
            data_bytes[key[0]] = 0 if use_gpu else estimate_input_bytes(job)
        if key[-1] or len(group) >= batch_size or data_bytes[key[0]] > MAX_PACKED_DATA_BYTES:
            starts = range(0, len(group), MAX_JOBS_PER_BASELINE)
            batches += [group[start : start + MAX_JOBS_PER_BASELINE] for start in starts]
            continue
        kind = job.names["sim"], job.train, job.device
        if kind not in open_batches or len(open_batches[kind]) + len(group) > batch_size:
            batches.append([])
            open_batches[kind] = batches[-1]
        open_batches[kind] += group
    if len(batches) > MIN_BATCHES_FOR_EARLY_RESULT * worker_count:
        # One job runs first and alone, so that a long sweep gives a result, or an error, early.
        batches[:1] = filter(None, [batches[0][:1], batches[0][1:]])
    return batches
