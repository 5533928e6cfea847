"""Whether ΔJ is the same by every route and after small changes of the data, and is unbiased.

python -m benchmarks.consistency [SECTION ...] [--seed N] [--every N] [--data DIRECTORY]

`--data` adds the public recordings of RECORDINGS to `routes` and `perturbations`.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from torch import nn, tensor

import nisrun
from benchmarks import recordings
from benchmarks.studies import write_design
from benchmarks.systems import Planted, compute_sir_j, sample_autoregressive
from benchmarks.verdicts import create_pool
from nisrun.analysis.inputs import AnalysisData
from nisrun.api.request import Request
from nisrun.data.trajectories import Trajectories
from nisrun.runner.grid import Grid
from nisrun.runner.sources import load_source

SEED = 24_000
STANDARDIZED = {"sim.standardize": True}
RECORDINGS = {
    "film": ("song_schaefer200/*/documentary.mat", STANDARDIZED),
    "rest": ("song_schaefer200/*/rest1.mat", STANDARDIZED),
    "eyes_open": ("eeg_eyes/open.csv", {}),
    "eyes_closed": ("eeg_eyes/closed.csv", {}),
    "worm": ("celegans_kato/WT_NoStim_0.npz", {"sim.variable": "traces"}),
    "awake": ("mouse_fmri/awake", STANDARDIZED),
    "isoflurane": ("mouse_fmri/isoflurane", STANDARDIZED),
    "winds": ("qbo/data_mean_996_37.csv", {}),
    "measles": ("measles/*.csv", {}),
    "rest_mist": ("rpn_mist122", {"sim.drop": ["GlobSig"]}),
    "etroplus": (
        "fish_etroplus/rawdata_track.csv",
        {"sim.time": 1, "sim.agent": 2, "sim.columns": [3, 4]},
    ),
    "fish": ("fish_trajectorytools/*.npy", {"sim.axes": ["time", "channel", "channel"]}),
}
PLANTED_SHAPES = (1, 3000, 12), (8, 400, 30), (40, 100, 20)
SIMULATORS = (
    (("sim=sir",), 2),
    (("sim=spring",), 2),
    (("sim=boids", "sim.start=free", "noise.delta_max=0.1"), 8),
    (("sim=boids", "sim.start=free"), 8),
)
SINGLE_SHAPES = (300, 10), (600, 30), (1200, 30), (400, 100), (1200, 200)
SINGLE_KINDS = "planted", 0.0, 0.7, 0.95  # or the AR coefficient of independent channels


def run_simulator_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    """A simulator's training trajectories, as a user's array."""
    options, q = SIMULATORS[index]
    grid = Grid([*options, f"seed={rng.integers(2**31)}"], False, "config", None)
    data = load_source(grid.create_points()[0][0].job).data
    x = data.frames.reshape(len(data.lengths), data.lengths[0], -1)
    scan = nisrun.scan(x)
    outcome = {"sim": options, "scale": (scan.best_q, scan.best_lag, scan.history)}
    outcome |= {"found": (scan.verdict, scan.best_q) == ("emergent", q), "reason": scan.reason}
    if not index:
        outcome["error"] = nisrun.scan(x, lag=1, history=1).delta_j - compute_sir_j(0.01) / 2
    return outcome


def run_sensor_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    k = 1 + index % 4
    scan = nisrun.scan(recordings.create_sensor_pairs(rng, k, (1, 12)[index // 4 % 2]))
    return {"k": k, "q": scan.best_q, "found": (scan.verdict, scan.best_q) == ("emergent", k)}


def _read_case(
    rng: np.random.Generator, index: int, directory: Path | None
) -> tuple[str, Trajectories]:
    if index < len(PLANTED_SHAPES):
        x = recordings.create_planted(rng, "mixed_ar", 1 + index, PLANTED_SHAPES[index]).frames
        name, options = f"planted{x.shape}", {}
    else:
        name = list(RECORDINGS)[index - len(PLANTED_SHAPES)]
        x, options = str(directory / RECORDINGS[name][0]), RECORDINGS[name][1]
    return name, Request.from_arguments("auto", "auto", "default", options, {}).read_data(x, None)


def _analyze_data(data: Trajectories, q: int | str = "auto", **keys: object) -> dict:
    """The reported row, with the verdict of a scan."""
    result = Request.from_arguments(q, "auto", "default", None, keys).run(AnalysisData(data))
    return result.tables.get("verdict", [{}])[0] | result.rows[0]


def _split_trajectories(data: Trajectories) -> list[NDArray]:
    return np.split(data.frames, np.cumsum(data.lengths)[:-1])


def _pool_study(data: Trajectories, **keys: object) -> float:
    """The pooled ΔJ of a study of one condition, with a file for each subject."""
    subjects, gap = {}, np.full((1, data.frames.shape[1]), np.nan)
    for subject, frames in zip(data.subjects.tolist(), _split_trajectories(data), strict=True):
        subjects[subject] = (
            np.vstack([subjects[subject], gap, frames]) if subject in subjects else frames
        )
    rows = ((x, {"subject": subject, "condition": "all"}) for subject, x in subjects.items())
    options = {"sim.standardize": False, "sim.outliers": True, "sim.axes": ["time", "channel"]}
    with TemporaryDirectory() as directory:
        study = nisrun.run_study(write_design(Path(directory), rows), overrides=options, **keys)
    return study.fit.delta_j


def run_route_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    """Routes at the scan's scale, or at q = 3 where it chose none."""
    name, data = _read_case(rng, index, directory)
    scan = _analyze_data(data)
    keys = {name: scan[name] for name in ("q", "lag", "history")}
    keys["q"] = 3 if scan["q"] == scan["p"] else scan["q"]
    values = [scan["delta_j"]] * (keys["q"] == scan["q"]) + [_analyze_data(data, **keys)["delta_j"]]
    if data.parts is None:  # which arrays cannot state
        values.append(_pool_study(data, **keys))
    runs = _split_trajectories(data)
    encoder = nn.Linear(len(data.channels), 2, bias=False).requires_grad_(False)
    nn.init.eye_(encoder.weight)  # two channels, since an encoder reads each fold's standard units
    options = {
        "groups": data.subjects,
        "overrides": {"sim.standardize": False, "sim.outliers": True},
    }
    supplied = [
        nisrun.score_macro(runs, lambda x: x[:, :2], **options).delta_j,
        nisrun.fit(runs, 2, model=encoder, **options).delta_j,
    ]
    baseline = nisrun.fit(
        runs, keys.pop("q"), model=partial(_create_principal_encoder, data), **keys, **options
    )
    gains = (
        _analyze_data(data, baseline.q, **keys).get("collective_gain"),
        baseline.summary.get("collective_gain"),
    )
    return {"set": name, "routes": np.round(values, 3), "supplied": np.round(supplied, 3)} | {
        "agree": bool(max(np.ptp(values), np.ptp(supplied)) <= 0.02),
        "gains": np.round(np.array(gains, float), 4),
    }


def _create_principal_encoder(data: Trajectories, p: int, q: int) -> nn.Module:
    """The leading principal components of all frames, which favours them."""
    encoder = nn.Linear(p, q, bias=False)
    axes = np.linalg.eigh(np.corrcoef(data.frames.T)).eigenvectors[:, : -q - 1 : -1]
    encoder.weight = nn.Parameter(tensor(axes.T.copy(), dtype=encoder.weight.dtype), False)
    return encoder


def _iterate_variants(
    data: Trajectories, rng: np.random.Generator
) -> Iterator[tuple[Trajectories, int]]:
    """Another seed, order of channels and order of files, and each run without its first 2%."""
    yield data, int(rng.integers(1, 1000))
    order = rng.permutation(len(data.channels))
    parts, resolution = (
        None if each is None else each[order] for each in (data.parts, data.resolution)
    )
    yield replace(data, frames=data.frames[:, order], parts=parts, resolution=resolution), 0
    runs, order = (
        _split_trajectories(data),
        np.argsort(rng.random(len(data.subject_names))[data.subjects], kind="stable"),
    )
    frames, indices = (
        np.vstack([runs[k] for k in order]),
        np.unique(data.runs[order], return_inverse=True)[1],
    )
    changes = {
        "lengths": data.lengths[order],
        "subjects": data.subjects[order],
        "runs": np.cumsum(np.diff(indices, prepend=indices[0]) != 0),
    }
    yield replace(data, frames=frames, rows=None, **changes), 0
    counts = np.round(0.02 * data.lengths).astype(int)
    frames = np.vstack([run[count:] for run, count in zip(runs, counts, strict=True)])
    yield replace(data, frames=frames, lengths=data.lengths - counts, rows=None), 0


def run_perturbation_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    name, data = _read_case(rng, index, directory)
    first = _analyze_data(data)
    others = [_analyze_data(variant, seed=seed) for variant, seed in _iterate_variants(data, rng)]
    rows = [first, *others]
    return {
        "set": name,
        "interval": np.round([first["ci_low"], first["ci_high"]], 2),
        "runs": [
            (r["verdict"][:3], r["q"], r["lag"], r["history"], round(r["delta_j"], 2)) for r in rows
        ],
        "flips": {"emergent", "not_emergent"} <= {row["verdict"] for row in rows},
    } | {
        f"inside_{kind}": bool(first["ci_low"] <= row["delta_j"] <= first["ci_high"])
        for kind, row in zip(("seed", "channels", "files", "frames"), others, strict=True)
    }


def run_bias_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    """40 single recordings of one shape and kind, at q = 1 to 3. Large shapes get 20."""
    shape, kind = SINGLE_SHAPES[index // len(SINGLE_KINDS)], SINGLE_KINDS[index % len(SINGLE_KINDS)]
    errors, covered = [], []
    for k in 1 + np.arange(40 if shape[1] < 100 else 20) % 3:
        system = Planted(rng, k, shape[1])
        is_planted = kind == "planted"
        x = system.sample(rng, shape[0]) if is_planted else sample_autoregressive(rng, shape, kind)
        row, exact = nisrun.fit(x, int(k)).summary, system.delta_j * is_planted
        errors.append(row["delta_j"] - exact)
        covered.append(row["ci_low"] <= exact <= row["ci_high"])
    return {"shape": shape, "kind": kind, "bias": round(np.mean(errors), 3)} | {
        "deviation_by_q": np.round([np.std(errors[k::3], ddof=1) for k in range(3)], 3),
        "coverage": np.mean(covered),
        "unbiased": bool(abs(np.mean(errors)) <= 0.05),
    }


def _draw_drifting_runs(rng: np.random.Generator, index: int, run_count: int) -> NDArray:
    shape = run_count, int(rng.integers(60, 301)), int(rng.integers(6, 21))
    return recordings.create_drift(rng, recordings.DRIFT_KINDS[index % 3], shape, index // 3 % 2)


def run_drift_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    x = _draw_drifting_runs(rng, index, int(rng.choice([1, 4, 12, 30])))
    try:
        return {"shape": x.shape, nisrun.scan(x).verdict: True}
    except nisrun.NisrunError:
        return {
            "shape": x.shape,
            "stopped": True,
            nisrun.scan(x, overrides=STANDARDIZED).verdict: True,
        }


def run_drift_study_case(rng: np.random.Generator, index: int, directory: Path | None) -> dict:
    """Ten subjects, whose channels drift in one of two conditions."""
    drifting = _draw_drifting_runs(rng, index, 10)
    conditions = {"drifting": drifting, "steady": sample_autoregressive(rng, drifting.shape, 0.5)}
    rows = (
        (run, {"subject": subject, "condition": name})
        for name, runs in conditions.items()
        for subject, run in enumerate(runs)
    )
    with TemporaryDirectory() as path:
        effect = nisrun.run_study(
            write_design(Path(path), rows), overrides=STANDARDIZED
        ).effects.iloc[0]
    return {"significant": bool(effect.p_adjusted <= 0.05), "survives": bool(effect.survives == 1)}


SECTIONS = {
    "simulators": (run_simulator_case, len(SIMULATORS)),
    "sensors": (run_sensor_case, 20),
    "routes": (run_route_case, len(PLANTED_SHAPES)),
    "perturbations": (run_perturbation_case, len(PLANTED_SHAPES)),
    "bias": (run_bias_case, len(SINGLE_SHAPES) * len(SINGLE_KINDS)),
    "drift": (run_drift_case, 120),
    "drift_studies": (run_drift_study_case, 60),
}


def _run_case(name: str, args: argparse.Namespace, index: int) -> dict:
    rng = np.random.default_rng([args.seed, list(SECTIONS).index(name), index])
    return SECTIONS[name][0](rng, index, args.data)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--every", type=int, default=1, help="run only every Nth case")
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    with create_pool() as pool:
        for name in args.sections:
            has_recordings = args.data and name in ("routes", "perturbations")
            indices = range(
                0, SECTIONS[name][1] + len(RECORDINGS) * bool(has_recordings), args.every
            )
            started, totals = time.perf_counter(), Counter[str]()
            for outcome in pool.map(partial(_run_case, name, args), indices):
                print(name, outcome, flush=True)
                totals.update(key for key, value in outcome.items() if value is True)
            print(
                f"{name}: {dict(totals)} of {len(indices)}, {time.perf_counter() - started:.0f} s"
            )


if __name__ == "__main__":
    main()
