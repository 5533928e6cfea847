"""How often scans and contrasts are right with default settings, on data with known answers.

python -m benchmarks.verdicts [SUITE ...] [--seed N] [--every N]
"""

import argparse
import os
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import Queue

import numpy as np
from numpy.typing import NDArray
from scipy.signal import butter, resample_poly, sosfiltfilt

import nisrun
from benchmarks import recordings
from benchmarks.recordings import ARTEFACT_KINDS, NOISE_KINDS
from benchmarks.systems import NULL_KINDS, Planted

SEED = 2028  # fixed before the figures in the docs were measured; the design used other seeds
ALL_NULL_KINDS = (*NULL_KINDS, *(f"filtered_{kind}" for kind in NULL_KINDS), *ARTEFACT_KINDS)
NULL_CHANNELS = (8, 16, 30, 50, 100)


def _get_shape(index: int, p: int) -> tuple[int, int, int]:
    """One long recording, 10 subjects or 60 short trials, with at least 80 frames a channel."""
    subject_count = (1, 10, 60)[index % 3]
    return subject_count, max(6000, 80 * p) // subject_count // 100 * 100, p


def _describe_scan(scan: nisrun.Scan) -> dict:
    return {
        scan.verdict: True,
        "q": scan.best_q,
        "lag": scan.best_lag,
        "history": scan.history,
        "model": scan.fit.summary["fitted_model"],
        "delta_j": round(scan.delta_j, 3),
        "gain": round(scan.details["collective_gain"], 4),
    }


def _explain_variance(macro: NDArray, target: NDArray) -> float:
    """R² of the regression of `target` [n, k] on `macro` [n, q]."""
    macro, target = macro - macro.mean(0), target - target.mean(0)
    return float(1 - np.var(target - macro @ np.linalg.lstsq(macro, target)[0]) / np.var(target))


def run_null_case(seed: int, index: int) -> dict:
    kind, p = ALL_NULL_KINDS[index % 20], NULL_CHANNELS[index // 20]
    x = recordings.create_null(np.random.default_rng([seed, 0, index]), kind, _get_shape(index, p))
    try:
        return {"kind": kind, "p": p} | _describe_scan(nisrun.scan(x, seed=index))
    except nisrun.NisrunError as error:
        return {"kind": kind, "p": p, "stopped": True, "message": str(error)[:70]}


def run_planted_case(seed: int, index: int) -> dict:
    rng, kind = np.random.default_rng([seed, 1, index]), NOISE_KINDS[index // 10]
    k, p = 1 + index % 6, int(rng.integers(15, 101))
    recording = recordings.create_planted(rng, kind, k, _get_shape(index + index // 6, p))
    try:
        scan = nisrun.scan(recording.frames, seed=index)
    except nisrun.NisrunError as error:
        return {"kind": kind, "k": k, "p": p, "stopped": True, "message": str(error)[:70]}
    outcome = {"kind": kind, "k": k, "p": p} | _describe_scan(scan)
    outcome["found"] = scan.verdict == "emergent" and scan.best_q == k
    if recording.noise_coefficients is not None:
        exact = recording.compute_delta_j(scan.best_lag, scan.history)
        outcome |= {
            "exact": round(exact, 3),
            "interval": (round(scan.ci_low, 3), round(scan.ci_high, 3)),
        }
        outcome |= {"has_exact": True, "covered": scan.ci_low <= exact <= scan.ci_high}
    return outcome


def run_rhythm_case(seed: int, index: int) -> dict:
    x = recordings.create_rhythms(np.random.default_rng([seed, 3]))
    if index == 3:
        x = sosfiltfilt(butter(4, (1, 40), "bandpass", fs=250, output="sos"), x, axis=0)
    scan = nisrun.scan(resample_poly(x, 1, (1, 2, 5, 1)[index]))
    name = ("250 Hz", "125 Hz", "50 Hz", "1 to 40 Hz")[index]
    return {"kind": name, "found": scan.best_q == 3} | _describe_scan(scan)


def run_curved_case(seed: int, index: int) -> dict:
    rng, p = np.random.default_rng([seed, 4, index]), (20, 100, 60, 600)[index]
    create = recordings.create_spike_counts if p == 60 else recordings.create_tuning_curves
    scan = nisrun.scan(create(rng, 10_000, p))
    kept = scan.details["skill_kept"]
    outcome = {
        "p": p,
        "found": bool(scan.best_q == 2 and kept >= 0.9),
        "skill_kept": round(kept, 3),
    }
    return outcome | _describe_scan(scan)


def run_periodic_case(seed: int, index: int) -> dict:
    rng, is_coupled = np.random.default_rng([seed, 5, index]), index % 2 == 0
    if index < 2:
        x = recordings.simulate_kuramoto(rng, 8000, 20, 2.0 * is_coupled)
        options, order = {"sim.period": 2 * np.pi}, np.c_[np.cos(x).mean(1), np.sin(x).mean(1)]
    else:
        x = recordings.simulate_vicsek(rng, 8000, 30, 1.5 * is_coupled)
        options = {
            "sim.period": 5,
            "sim.velocity": "only",
            "sim.axes": ["time", "channel", "channel"],
        }
        order = ((np.diff(x, axis=0, prepend=x[:1]) + 2.5) % 5 - 2.5).mean(1)
    scan = nisrun.scan(x, overrides=options)
    macro = nisrun.apply(scan.fit, x)
    explained = _explain_variance(macro.filter(regex=r"^y\d").to_numpy(), order[macro.row])
    outcome = {"kind": "kuramoto" if index < 2 else "vicsek", "coupled": int(is_coupled)}
    return outcome | {"explained": round(explained, 3)} | _describe_scan(scan)


def run_contrast_case(seed: int, index: int) -> dict:
    rng = np.random.default_rng([seed, 2, index])
    system = Planted(rng, 1 + index % 4, int(rng.integers(10, 41)))
    subject_count, length = ((1, 3000), (8, 400), (20, 150))[index % 3]
    lengths = length, int(length * rng.uniform(1.5, 4))
    first, second = (system.sample(rng, subject_count, each) for each in lengths)
    result = nisrun.contrast(first, second, seed=index)
    return {"q": result.q, "difference": round(result.difference, 3), "differs": result.differs}


SUITES = {
    "planted": (run_planted_case, 60),
    "rhythms": (run_rhythm_case, 4),
    "null": (run_null_case, 100),
    "curved": (run_curved_case, 4),
    "periodic": (run_periodic_case, 4),
    "contrast": (run_contrast_case, 20),
}


def _initialize_worker(cores: Queue) -> None:
    """A scan uses every core that it may, so each worker is pinned to one."""
    os.sched_setaffinity(0, {cores.get()})
    warnings.simplefilter("ignore", nisrun.DataWarning)


def create_pool() -> ProcessPoolExecutor:
    """One worker for each core."""
    allowed, cores = os.sched_getaffinity(0), Queue()
    for core in allowed:
        cores.put(core)
    return ProcessPoolExecutor(len(allowed), initializer=_initialize_worker, initargs=(cores,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES))
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--every", type=int, default=1, help="run only every Nth case")
    args = parser.parse_args()
    with create_pool() as pool:
        for name in args.suites:
            run_case, count = SUITES[name]
            started, totals = time.perf_counter(), Counter[str]()
            indices = range(0, count, args.every)
            for outcome in pool.map(partial(run_case, args.seed), indices):
                print(name, outcome, flush=True)
                totals.update(key for key, value in outcome.items() if value is True)
            seconds = time.perf_counter() - started
            print(f"{name}: {dict(totals)} of {len(indices)}, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
