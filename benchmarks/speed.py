"""Time the product against B, the papers' training steps, measured in the same run.

python -m benchmarks.speed [SECTION ...] [--data DIRECTORY] [--against DIRECTORY]
"""

import argparse
import shutil
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

import nisrun
from benchmarks.baseline import measure_baseline_seconds
from benchmarks.simulators import load_simulator_config, run_simulator
from benchmarks.systems import Planted, sample_curved_surface, sample_henon
from benchmarks.timing import NISRUN, Benchmark, Timing, time_call, time_process
from nisrun.data.folds import Fold, create_folds
from nisrun.data.trajectories import Trajectories
from nisrun.measures.discrete import determinism
from nisrun.measures.evaluation import Evaluation
from nisrun.measures.rosas import estimate_criteria
from nisrun.models.base import MacroModel
from nisrun.models.derivatives import integrate_gradients
from nisrun.report.page import write_report
from nisrun.stats.density import compute_paper_weights, compute_tempered_weights

SEED = 2027  # no setting was chosen on this seed
SIMULATORS = ("sir", "spring", "markov", "boolean", "boids", "life", "linear")
MODELS = ("nisplus", "nis", "nnplus", "nn", "vaeplus", "vae")
SIR_SWEEP = (
    "-m",
    "noise.sigma=1e-6,1e-5,1e-4,1e-3,1e-2,0.1,1,10,100",
    f"seed=range({SEED},{SEED + 5})",
)
SHAPES = (  # trajectories, frames in each, channels
    *((1, 500, 3), (1, 5000, 3), (1, 5000, 30), (1, 50_000, 30), (5000, 10, 30)),
    *((1, 500_000, 30), (1, 500, 1000), (1, 20_000, 1000)),
)
NO_REPORT = f"seed={SEED}", "report=false"
FIT_SCRIPT = "import sys, numpy, nisrun; nisrun.fit(numpy.load(sys.argv[1]), 2)"
COMPARISON_REPEAT_COUNT = 3


def sample_planted(*shape: int) -> np.ndarray:
    """Two slow variables in white noise, as [..., time, channel]."""
    rng = np.random.default_rng(SEED)
    return Planted(rng, 2, shape[-1]).sample(rng, *shape[:-1]).astype(np.float32)


def save_input(benchmark: Benchmark, x: np.ndarray) -> tuple[str, str]:
    """Save `x` as the section's x.npy, and return the overrides that read it."""
    np.save(path := benchmark.directory / "x.npy", x)
    return "sim=file", f"sim.path={path}"


def time_fit_process(benchmark: Benchmark) -> Timing:
    """Time a Python process that calls `nisrun.fit` on the section's x.npy."""
    command = sys.executable, "-c", FIT_SCRIPT, benchmark.directory / "x.npy"
    return benchmark.time_installations(command)


def build_recording_overrides(benchmark: Benchmark, condition: str) -> list[str]:
    """The overrides that read sub-*/`condition`.mat of the recordings."""
    overrides = ["sim=file", f"sim.path={benchmark.recordings_directory}/sub-*/{condition}.mat"]
    if benchmark.labels_path:
        overrides.append(f"sim.labels={benchmark.labels_path}")
    return overrides


def time_headline(benchmark: Benchmark) -> None:
    sir = "model=nisplus", "sim=sir", "noise.sigma=0.01", f"seed={SEED}"
    benchmark.report_command("SIR, one ΔJ", *sir, "report=false", target=1 / 220)
    benchmark.report_command("SIR, with the report", *sir)
    benchmark.print_timing("--help", benchmark.time_installations([*NISRUN, "--help"]))
    benchmark.report_command(title := "45-job sweep, with the report", *SIR_SWEEP, target=1 / 30)
    output_directory = benchmark.get_output_directory(title)
    timing = benchmark.time_installations([*NISRUN, *SIR_SWEEP, f"out={output_directory.name}"])
    benchmark.print_timing("the same sweep again", timing)
    benchmark.print_timing("its report alone", time_call(partial(write_report, output_directory)))


def time_fits(benchmark: Benchmark) -> None:
    """Nonlinear and wide fits, and a scan that trains networks at several scales."""
    rng = np.random.default_rng(SEED)
    for title, x, target in (
        ("Hénon map", sample_henon(rng, 8000), None),
        ("curved surface", sample_curved_surface(rng, 8000), None),
        ("20,000 × 1,000", sample_planted(20_000, 1000), 1 / 55),
    ):
        benchmark.print_timing(f"fit({title}, q=2)", time_call(partial(nisrun.fit, x, 2)), target)
    boids = "sim=boids", "sim.start=free", "noise.delta_max=0.1", "q=auto"
    benchmark.report_command("free Boids, q=auto", *boids, *NO_REPORT, target=1 / 15)


def time_simulators(benchmark: Benchmark) -> None:
    for name, factor in product(SIMULATORS, (1, 10)):
        config, title = load_simulator_config(name), f"sim={name} ×{factor}"
        sizes = {key: config[key] * factor for key in ("trajectories", "test_trajectories")}
        simulation_seconds = time_call(partial(run_simulator, name, SEED, **sizes)).seconds
        overrides = (f"sim.{key}={size}" for key, size in sizes.items())
        timing = benchmark.time_command(title, f"sim={name}", *overrides, *NO_REPORT)
        target = None if factor > 1 else 1 / 2 if name == "life" else 1 / 15
        note = f"simulation {simulation_seconds / timing.seconds:.0%}"
        benchmark.print_timing(title, timing, target, note)


def time_models(benchmark: Benchmark) -> None:
    x = sample_henon(np.random.default_rng(SEED), 8000)
    for model in MODELS:
        for factor, target in ((1, 1 / 15), (10, None)):
            overrides = f"model={model}", f"sim.trajectories={9000 * factor}", *NO_REPORT
            benchmark.report_command(f"model={model}, SIR ×{factor}", *overrides, target=target)
        timing = time_call(partial(nisrun.fit, x, 2, model=model))
        benchmark.print_timing(f"fit(Hénon, q=2, model={model!r})", timing)


def _estimate_j(model: MacroModel, fold: Fold) -> float:
    return Evaluation(model, fold, fold.test).j


def time_measures(benchmark: Benchmark) -> None:
    rng = np.random.default_rng(SEED)
    fit = nisrun.fit(sample_henon(np.random.default_rng(SEED), 4000), 2, train="quick")
    for factor in (1, 10):
        frames = sample_henon(np.random.default_rng(SEED), 30_000 * factor)
        x, x_next, subset = frames[:-1], frames[1:], slice(2000 * factor)
        y, y_next, model = fit.encode(x), fit.encode(x_next), fit.model
        pairs, matrix = (x, x_next, y, y_next), rng.dirichlet(np.ones(256 * factor), 256 * factor)
        fold = create_folds(Trajectories.from_equal_lengths(frames[None], fit.channels))[0]
        calls = {
            "encode, 30,000 frames": partial(fit.encode, x),
            "predict 10 steps, 30,000 frames": partial(fit.predict, x, 10),
            "J, 6,000 pairs": partial(_estimate_j, model, fold),
            "density weights, 30,000 states": partial(compute_tempered_weights, y, rng),
            "the papers' weights, 30,000 states": partial(compute_paper_weights, y, rng),
            "Ψ Δ Γ Gaussian, 30,000 pairs": partial(estimate_criteria, *pairs, "gaussian"),
            "Ψ Δ Γ discrete, 30,000 pairs": partial(
                estimate_criteria, *(a > 0 for a in pairs), "discrete"
            ),
            "Ψ Δ Γ KSG, 2,000 pairs": partial(
                estimate_criteria, *(a[subset] for a in pairs), "ksg"
            ),
            "exact determinism, 256 states": partial(determinism, matrix),
            "integrated gradients, 2,000 frames": partial(
                integrate_gradients, model.compute_encoder_jacobians, x[subset], x.mean(0), 12
            ),
        }
        for title, call in calls.items():
            benchmark.print_timing(f"{title} ×{factor}", time_call(call))
    for override in (f"measures.{name}=true" for name in ("curves", "information", "field")):
        benchmark.report_command(f"SIR, {override}", override, *NO_REPORT)


def time_shapes(benchmark: Benchmark) -> None:
    for shape in SHAPES:
        x, title = sample_planted(*shape), " × ".join(f"{size:,}" for size in shape)
        overrides = save_input(benchmark, x)
        benchmark.print_timing(f"{title}: fit(q=2)", time_call(partial(nisrun.fit, x, 2)))
        benchmark.report_command(f"{title}: command, q=2", *overrides, "q=2", *NO_REPORT)
        if x.size <= 2e6 and shape[-1] < 1000:
            benchmark.print_timing(f"{title}: scan", time_call(partial(nisrun.scan, x)))


def time_recordings(benchmark: Benchmark) -> None:
    """Film and rest of Song, Shim and Rosenberg, as sub-*/documentary.mat and sub-*/rest1.mat."""
    if not benchmark.recordings_directory:
        print("skipped: name the recordings with --data")
        return
    film, rest = (build_recording_overrides(benchmark, name) for name in ("documentary", "rest1"))
    contrast = f"contrast={benchmark.recordings_directory}/sub-*/rest1.mat"
    benchmark.report_command("film, q=7", *film, "q=7", target=1 / 15)
    benchmark.report_command("rest, verdict", *rest, target=1 / 2)
    benchmark.report_command("film against rest", *film, contrast, target=1 / 2)


def time_verdicts(benchmark: Benchmark) -> None:
    """Whole commands with default settings, so each includes its surrogates and its report."""
    overrides = save_input(benchmark, sample_planted(12_000, 30))
    benchmark.report_command("12,000 × 30: verdict and report", *overrides, target=1 / 100)
    overrides = save_input(benchmark, sample_planted(830, 290, 100))
    benchmark.report_command("830 × 290 × 100: verdict and report", *overrides, target=1 / 20)
    if benchmark.recordings_directory:
        film = build_recording_overrides(benchmark, "documentary")
        benchmark.report_command("film: verdict and report", *film, target=1 / 30)
    else:
        print("film: skipped; name the recordings with --data")


def time_compact(benchmark: Benchmark) -> None:
    """A short version of the default sections' commands, for use with --against."""
    benchmark.print_timing("--help", benchmark.time_installations([*NISRUN, "--help"]))
    benchmark.report_command("SIR, with the report", "sim=sir", f"seed={SEED}")
    small = "sim.trajectories=60", "sim.test_trajectories=10", "train=quick", "train.steps=40"
    for title, *overrides in (
        ("sim=boolean, train=quick", "sim=boolean", "train=quick", "train.steps=40"),
        ("sim=boids, reduced", "sim=boids", *small),
        ("sim=life, reduced", "sim=life", *small),
        ("train=paper, 100 steps", "train=paper", "train.steps=100", "train.first_stage=50"),
        ("2-job sweep, train=quick", "-m", "train=quick", "model=nis,vaeplus"),
    ):
        benchmark.report_command(title, *overrides, *NO_REPORT)
    overrides = save_input(benchmark, sample_planted(3000, 10))
    benchmark.report_command("3,000 × 10: linear verdict", *overrides, "train.steps=0", *NO_REPORT)
    save_input(benchmark, sample_henon(np.random.default_rng(SEED), 2000))
    benchmark.print_timing("fit(Hénon, q=2), in a new process", time_fit_process(benchmark))


def time_large(benchmark: Benchmark) -> None:
    """Up to a million frames, with the memory target."""
    for frame_count in (100_000, 1_000_000):
        overrides = save_input(benchmark, sample_planted(frame_count, 100))
        input_megabytes = (benchmark.directory / "x.npy").stat().st_size / 1e6
        title, note = f"{frame_count:,} × 100", f"memory limit {3 * input_megabytes + 1000:,.0f} MB"
        benchmark.report_command(f"{title}: command, q=2", *overrides, "q=2", *NO_REPORT, note=note)
    benchmark.print_timing(f"{title}: fit(q=2)", time_fit_process(benchmark), note=note)
    benchmark.report_command(f"{title}: verdict", *overrides, note=note)


def time_many_jobs(benchmark: Benchmark) -> None:
    start_time, first_result_seconds = time.perf_counter(), []

    def check_first_result() -> None:
        if not first_result_seconds and any(benchmark.directory.glob("many/jobs/[!.]*.h5")):
            first_result_seconds.append(time.perf_counter() - start_time)

    command = *NISRUN, "-m", "train=quick", "q=1,2,3,4", "seed=range(250)", "out=many"
    timing = time_process(command, benchmark.directory, on_sample=check_first_result)
    peaks = (f"{quarter.max() / 1e6:.0f}" for quarter in np.array_split(timing.memory_samples, 4))
    note = f"MB in each quarter: {', '.join(peaks)}"
    benchmark.print_timing("1,000 quick jobs", timing, note=note)
    benchmark.print_timing("until the first has ended", Timing(first_result_seconds[0]))


def time_paper(benchmark: Benchmark) -> None:
    title = "train=paper, two seeds"
    timing = benchmark.time_command(title, "-m", "train=paper", "seed=0,1", "report=false")
    values = nisrun.read_results(benchmark.get_output_directory(title)).delta_j_paper
    benchmark.print_timing(title, timing, 0.6, f"delta_j_paper {values.round(2).tolist()}")


def time_devices(benchmark: Benchmark) -> None:
    """The same commands on the CPU and on a GPU."""
    if not torch.cuda.is_available():
        print("skipped: no GPU")
        return
    file_overrides = save_input(benchmark, sample_planted(8, 1200, 200))
    commands = {
        **{f"sim={name}": (f"sim={name}", *NO_REPORT) for name in ("sir", "boids", "life")},
        "8 × 1,200 × 200, verdict": (*file_overrides, *NO_REPORT),
        "45-job sweep": (*SIR_SWEEP, "report=false"),
        "train=paper, 3,000 steps": ("train=paper", "train.steps=3000", *NO_REPORT),
    }
    for (name, arguments), device in product(commands.items(), ("cuda", "cpu")):
        timing = benchmark.time_command(
            title := f"{name}, {device}", *arguments, f"device={device}"
        )
        delta_j = nisrun.read_results(benchmark.get_output_directory(title)).delta_j.mean()
        benchmark.print_timing(title, timing, note=f"mean ΔJ {delta_j:.3f}")


DEFAULT_SECTIONS = {
    "headline": time_headline,
    "fits": time_fits,
    "simulators": time_simulators,
    "models": time_models,
    "measures": time_measures,
    "shapes": time_shapes,
    "recordings": time_recordings,
    "verdict_times": time_verdicts,
}
SECTIONS = DEFAULT_SECTIONS | {
    "compact": time_compact,
    "large": time_large,
    "many_jobs": time_many_jobs,
    "paper": time_paper,
    "devices": time_devices,
}


def resolve_path(text: str) -> Path:
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=resolve_path, help=time_recordings.__doc__)
    parser.add_argument("--labels", type=resolve_path, help="a table of those recordings' regions")
    parser.add_argument("--keep", type=Path, help="a new directory that keeps the runs' results")
    parser.add_argument(
        "--against",
        type=resolve_path,
        metavar="DIRECTORY",
        help="another installation of nisrun, as from `pip install --target DIRECTORY`. Each "
        "command alternates between the two, and the ratio of the fastest times is printed. "
        "In-process calls are not compared. The default section is then compact",
    )
    parser.add_argument(
        "--repeats",
        type=int,
        help=f"runs of each command; default 1, or {COMPARISON_REPEAT_COUNT} with --against",
    )
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)!r}: choose from {', '.join(SECTIONS)}")
    if args.against and not (args.against / "nisrun" / "conf").is_dir():
        parser.error(f"--against: {args.against} holds no installation of nisrun")
    return args


def main() -> None:
    args = parse_arguments()
    repeat_count = args.repeats or (COMPARISON_REPEAT_COUNT if args.against else 1)
    baseline_seconds = measure_baseline_seconds()
    print(f"B = {baseline_seconds:.0f} s")
    for name in args.sections or (["compact"] if args.against else DEFAULT_SECTIONS):
        print(f"\n{name}")
        with tempfile.TemporaryDirectory() as directory:
            options = args.data, args.labels, args.against, repeat_count
            SECTIONS[name](Benchmark(Path(directory), baseline_seconds, *options))
            if args.keep:
                shutil.copytree(directory, args.keep / name)


if __name__ == "__main__":
    main()
