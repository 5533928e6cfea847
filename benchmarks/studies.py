"""How often studies and windows are right with default settings, and their results on real fMRI.

python -m benchmarks.studies [SECTION ...] [--seed N] [--every N] [--song DIR] [--mice DIR]

`song` needs DIR/sub-*/{rest1,rest2,documentary,sitcomep1,gradCPTface}.mat, and `mice` needs
DIR/{awake,isoflurane}/*.npy. `--labels` names Song's regions, and `--out` keeps those results.
"""

import argparse
import os
import time
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import nisrun
from benchmarks.systems import sample_autoregressive
from benchmarks.timing import NISRUN, time_process

SEED = 17_000
ALPHA = 0.05
SONG_CONDITIONS = ("rest1", "rest2", "documentary", "sitcomep1", "gradCPTface")
MEAN_DELTA_J, SUBJECT_DEVIATION = 0.45, 0.1


@dataclass(frozen=True)
class SharedSources:
    """k AR(1) sources in p channels with white noise, at any chosen ΔJ."""

    mixing: NDArray
    noise: float = 0.5

    @classmethod
    def from_random(cls, rng: np.random.Generator, k: int, p: int) -> "SharedSources":
        return cls(np.linalg.qr(rng.standard_normal((p, k))).Q.T * np.sqrt(p / k))

    def sample(self, rng: np.random.Generator, frame_count: int, delta_j: float) -> NDArray:
        """ΔJ = −ln(1 − ρ²) · (1 − k / p) / 2 at lag 1, with ρ the sources' reliability times a."""
        k, p = self.mixing.shape
        correlation = np.sqrt(1 - np.exp(-2 * delta_j / (1 - k / p)))
        a = correlation * (1 + self.noise**2 * k / p)
        assert a < 1, f"delta_j={delta_j} is out of reach"
        sources = sample_autoregressive(rng, (frame_count, k), a)
        return sources @ self.mixing + self.noise * rng.standard_normal((frame_count, p))


def sample_equal_spectra(
    rng: np.random.Generator, frame_count: int, p: int, coupling: float, a: float = 0.85
) -> NDArray:
    """Each channel is an AR(1) signal plus white noise. `coupling` of that signal is shared."""
    shared, own = (sample_autoregressive(rng, (frame_count, n), a) for n in (1, p))
    signal = np.sqrt(coupling) * shared + np.sqrt(1 - coupling) * own
    return signal + rng.standard_normal((frame_count, p))


def write_design(directory: Path, recordings: Iterable[tuple[NDArray, dict]]) -> Path:
    """Save each array, and a design with its row of columns."""
    rows = []
    for index, (frames, row) in enumerate(recordings):
        np.save(directory / f"{index}.npy", frames)
        rows.append({"path": f"{index}.npy"} | row)
    pd.DataFrame(rows).to_csv(directory / "design.tsv", sep="\t", index=False)
    return directory / "design.tsv"


def _run_study(recordings: Iterable[tuple[NDArray, dict]], **arguments: object) -> nisrun.Study:
    with TemporaryDirectory() as directory:
        return nisrun.run_study(write_design(Path(directory), recordings), **arguments)


def _draw_subject_values(rng: np.random.Generator, count: int) -> NDArray:
    """Uniform, with the deviation SUBJECT_DEVIATION."""
    return MEAN_DELTA_J + SUBJECT_DEVIATION * np.sqrt(3) * rng.uniform(-1, 1, count)


def run_null_case(rng: np.random.Generator, index: int) -> dict:
    """Conditions of 300 and 1,200 frames, of 8 subjects or of 14 in two groups."""
    kind = ("paired", "unequal_groups", "missing_sessions", "unbalanced_sites")[index % 4]
    system = SharedSources.from_random(rng, int(rng.integers(1, 3)), 12)
    lengths, recordings = {"short": 300, "long": 1200, "medium": 600}, []
    for subject, value in enumerate(_draw_subject_values(rng, 14 if index % 2 else 8)):
        conditions, site = ["short", "long"], 0
        if kind == "missing_sessions":
            conditions = [name for name in lengths if rng.random() < 0.75] or ["short"]
        elif kind == "unequal_groups":
            conditions = ["short" if subject < 4 else "long"]
        elif kind == "unbalanced_sites":
            conditions, site = [conditions[subject // 7]], int(subject < 2 or subject > 8)
        for name in conditions:
            row = {"subject": subject, "condition": name, "site": site}
            recordings.append((system.sample(rng, lengths[name], value - 0.2 * site), row))
    study = _run_study(recordings, covariates=["site"] * (kind == "unbalanced_sites"), seed=index)
    effects = study.effects
    return {"kind": kind, "q": study.q, "difference": round(effects.difference[0], 3)} | {
        "tested": bool(effects.p_adjusted.notna().all()),
        "any_effect": bool((effects.p_adjusted <= ALPHA).any()),
    }


def run_power_case(rng: np.random.Generator, index: int) -> dict:
    """20 paired subjects, whose ΔJ is higher by one deviation in 300 frames than in 600."""
    k = 1 + index % 2
    system, recordings = SharedSources.from_random(rng, k, 12), []
    for subject, value in enumerate(_draw_subject_values(rng, 20)):
        for name, length, shift in (("high", 300, SUBJECT_DEVIATION), ("low", 600, 0)):
            row = {"subject": subject, "condition": name}
            recordings.append((system.sample(rng, length, value + shift), row))
    study = _run_study(recordings, seed=index)
    effect = study.effects.iloc[0]
    return {
        "scale": (study.q, study.lag, study.history),
        "difference": round(effect.difference, 3),
    } | {
        "found": bool(effect.p_adjusted <= ALPHA and effect.difference > 0),
        "covered": bool(effect.ci_low <= SUBJECT_DEVIATION <= effect.ci_high),
        "true_scale": (study.q, study.lag, study.history) == (k, 1, 1),
    }


def _describe_control(study: nisrun.Study) -> dict:
    effect = study.effects.iloc[0]
    return {"q": study.q, "difference": round(effect.difference, 3)} | {
        "significant": bool(effect.p_adjusted <= ALPHA),
        "survives": bool(effect.survives == 1),
    }


def run_autocorrelation_case(rng: np.random.Generator, index: int, q: int | str = "auto") -> dict:
    """Uncoupled channels of unequal memory, which is longer in the first condition."""
    coefficients = rng.uniform(0.1, 0.9, 12)
    recordings = (
        (
            sample_autoregressive(
                rng, (length, 12), coefficients * factor * rng.uniform(0.95, 1.05)
            ),
            {"subject": subject, "condition": name},
        )
        for subject in range(8)
        for name, length, factor in (("slow", 300, 1), ("fast", 600, 0.6))
    )
    return _describe_control(_run_study(recordings, q=q, seed=index))


def run_forced_scale_case(rng: np.random.Generator, index: int) -> dict:
    """The same at q = 2, where the slowest channels give an effect that the control must remove."""
    return run_autocorrelation_case(rng, index, 2)


def run_coupling_case(rng: np.random.Generator, index: int) -> dict:
    recordings = (
        (sample_equal_spectra(rng, length, 12, coupling), {"subject": subject, "condition": name})
        for subject in range(8)
        for name, length, coupling in (("strong", 300, 0.5), ("weak", 600, 0.1 * (index % 3)))
    )
    return _describe_control(_run_study(recordings, seed=index))


def _scan_windows(frames: NDArray, seed: int) -> pd.Series:
    scan = nisrun.scan(frames, seed=seed, overrides={"window.length": 200})
    return scan.get_table("changes").iloc[0]


def run_switch_case(rng: np.random.Generator, index: int) -> dict:
    """3,000 frames, whose channels keep their spectra and become coupled."""
    switch = int(rng.integers(750, 2250))
    parts = (sample_equal_spectra(rng, n, 12, c) for n, c in ((switch, 0), (3000 - switch, 0.8)))
    change = _scan_windows(np.vstack(list(parts)), index)
    is_located = change.changed and abs(change.frame - switch) <= 200
    return {"error": change.frame - switch, "located": bool(is_located)}


def run_stationary_case(rng: np.random.Generator, index: int) -> dict:
    frames = sample_equal_spectra(rng, 3000, 12, rng.uniform(0.4, 0.9), rng.uniform(0.7, 0.95))
    change = _scan_windows(frames, index)
    return {"tested": bool(change.p_value > 0), "changed": bool(change.changed)}


SECTIONS = {
    "null": (run_null_case, 100),
    "power": (run_power_case, 100),
    "autocorrelation": (run_autocorrelation_case, 20),
    "forced_scale": (run_forced_scale_case, 20),
    "coupling": (run_coupling_case, 20),
    "switch": (run_switch_case, 20),
    "stationary": (run_stationary_case, 40),
}


def _run_command(directory: Path, name: str, rows: list[dict], *settings: str) -> pd.DataFrame:
    """Run and time one command on the design `rows`, print its effects, and return /recordings."""
    pd.DataFrame(rows).to_csv(directory / f"{name}.tsv", sep="\t", index=False)
    command = [*NISRUN, "sim=file", f"study.design={name}.tsv", "sim.standardize=true", *settings]
    started = sum(os.times()[2:4])
    seconds = time_process([*command, f"out={name}"], directory).seconds
    study = nisrun.read_results(directory / name, "study").iloc[0]
    print(f"{name}: {seconds:.0f} s, {sum(os.times()[2:4]) - started:.0f} s of CPU; ", end="")
    print(f"q={study.q} lag={study.lag} history={study.history}. {study.reason}")
    for table, last in (("conditions", "surrogate_mean"), ("effects", "correlation")):
        frame = nisrun.read_results(directory / name, table).loc[:, :last]
        print(frame.to_string(index=False, float_format="{:.3g}".format), flush=True)
    return nisrun.read_results(directory / name, "recordings")


def report_song(args: argparse.Namespace, directory: Path) -> None:
    """At the default scale, with the time target B/8; and at q = 16 with three seeds."""
    rows = [
        {"path": path.absolute(), "subject": path.parent.name, "condition": name}
        for name in SONG_CONDITIONS
        for path in sorted(args.song.glob(f"sub-*/{name}.mat"))
    ]
    labels = [f"sim.labels={args.labels.absolute()}"] if args.labels else []
    _run_command(directory, "song", rows, *labels)
    values = [
        _run_command(directory, f"song_{seed}", rows, *labels, "q=16", f"seed={seed}").pivot(
            index="subject", columns="condition", values="delta_j"
        )
        for seed in range(args.seed, args.seed + 3)
    ]
    print("rest1 with rest2:", [round(each.rest1.corr(each.rest2), 3) for each in values])
    between_seeds = np.sqrt(np.nanmean(np.var(values, axis=0, ddof=1), axis=0))
    ratios = between_seeds / np.mean([each.std() for each in values], axis=0)
    print("Deviation between seeds over that between people:", ratios.round(3))


def report_mice(args: argparse.Namespace, directory: Path) -> None:
    rows = [
        {"path": path.absolute(), "subject": path.stem, "condition": path.parent.name}
        for path in sorted(args.mice.glob("*/*.npy"))
    ]
    _run_command(directory, "mice", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--every", type=int, default=1, help="run only every Nth case")
    for name in ("song", "mice", "labels", "out"):
        parser.add_argument(f"--{name}", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore", nisrun.DataWarning)
    for name in args.sections:
        if report := {"song": report_song, "mice": report_mice}.get(name):
            with TemporaryDirectory() as directory:
                report(args, args.out or Path(directory))
            continue
        run_case, count = SECTIONS[name]
        started, totals, indices = time.process_time(), Counter[str](), range(0, count, args.every)
        for index in indices:
            rng = np.random.default_rng([args.seed, list(SECTIONS).index(name), index])
            print(name, outcome := run_case(rng, index), flush=True)
            totals.update(key for key, value in outcome.items() if value is True)
        seconds = time.process_time() - started
        print(f"{name}: {dict(totals)} of {len(indices)}, {seconds:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
