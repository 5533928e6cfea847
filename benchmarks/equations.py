"""The readable macro variables and their equations, against known systems.

    python -m benchmarks.equations [SECTION ...] [--seed 100] [--data DIRECTORY]

The section `lorenz` also runs pysindy if it is installed. Ground truth only scores results.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import nisrun
from benchmarks.dynamics import compute_lorenz_rates, sample_lorenz, sample_random_network
from benchmarks.systems import sample_autoregressive
from nisrun.analysis.dispatch import run_analysis
from nisrun.runner.grid import Grid
from nisrun.runner.ground_truth import add_ground_truth
from nisrun.runner.sources import load_source
from nisrun.storage.analysis_records import create_record
from nisrun.storage.records import JobRecord
from nisrun.training.trainer import Trainer

EQUATIONS = {"measures.equations": True}
LINEAR_EQUATIONS = EQUATIONS | {"train.steps": 0}
SIR = ("sim=sir", "noise.sigma=0.03", "measures.equations=true")
SIR_TERMS = {("y1", "y1*y2"): -1.0, ("y2", "y2"): -0.5, ("y2", "y1*y2"): 1.0}
LORENZ_STEP, LORENZ_FRAMES = 0.01, 10_000


def run_simulator_job(seed: int, *overrides: str) -> JobRecord:
    job = Grid([*overrides, f"seed={seed}"], False, "config", None).create_points()[0][0].job
    source = load_source(job)
    result = run_analysis(source.analysis_data, job, Trainer())
    record = create_record(result, job, {}, {})
    add_ground_truth(record, result, source.simulation, job)
    return record


def compute_relative_error(actual: NDArray, expected: NDArray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def get_terms(record: JobRecord) -> dict[tuple[str, str], tuple[float, float]]:
    return {
        (row["variable"], row["term"]): (row["coefficient"], row["standard_error"])
        for row in record.tables.get("equations", [])
    }


def report_sir_field(arguments: argparse.Namespace) -> None:
    print("SIR from S ≥ 1/3: the field's error inside (target 15%) and at S ≤ 0.3 (30%)")
    errors = []
    for seed in range(arguments.seed, arguments.seed + 10):
        record = run_simulator_job(seed, *SIR, "sim.train_region=partial", "measures.field=true")
        susceptible, true = record.arrays["field/micro"][:, 0], record.arrays["field/true_micro"]
        fields = (record.arrays.get(f"field/{n}_micro", 0 * true) for n in ("learned", "equations"))
        masks = susceptible >= 1 / 3, susceptible <= 0.3
        errors.append([compute_relative_error(f[m], true[m]) for f in fields for m in masks])
    for name, values in (("mean", np.mean(errors, 0)), ("worst", np.max(errors, 0))):
        print("  {}: model {:.1%}, {:.1%}; equations {:.1%}, {:.1%}".format(name, *values))


def report_sir_terms(arguments: argparse.Namespace) -> None:
    print("SIR from the whole triangle: exact terms, and β and γ within 5%, on 9 seeds of 10")
    counts, expected = np.zeros(3, int), np.array(list(SIR_TERMS.values()))
    for seed in range(arguments.seed, arguments.seed + 10):
        terms = get_terms(run_simulator_job(seed, *SIR))
        print(f"  {seed}:", *(f"{v} {t} {c:.3f} ± {e:.3f};" for (v, t), (c, e) in terms.items()))
        if terms.keys() == SIR_TERMS.keys():
            values, errors = np.transpose([terms[key] for key in SIR_TERMS])
            deviations = values / expected - 1
            beta = np.average(deviations[::2], weights=errors[::2] ** -2)
            counts += True, max(abs(beta), abs(deviations[1])) < 0.05, abs(deviations).max() < 0.05
    print(
        "  exact terms: {}; also γ and the weighted mean of the two β: {}; "
        "also each of the three coefficients: {}".format(*counts)
    )


def report_spring(arguments: argparse.Namespace) -> None:
    print("Spring: the angular frequency, which is 1 (target 2%)")
    for seed in range(arguments.seed, arguments.seed + 3):
        terms = get_terms(run_simulator_job(seed, "sim=spring", "measures.equations=true"))
        matrix = [[terms.get((v, t), (0, 0))[0] for t in ("y1", "y2")] for v in ("y1", "y2")]
        print(f"  {seed}: {np.linalg.eigvals(matrix).imag.max():.4f}, with {len(terms)} terms")


def score_lorenz_field(y: NDArray, rates: NDArray, states: NDArray) -> float:
    """The error of `rates` at y, in the true coordinates that an affine map of y gives."""
    alignment = np.linalg.lstsq(np.c_[y, np.ones(len(y))], states)[0][:-1]
    return compute_relative_error(rates @ alignment, compute_lorenz_rates(states))


def compute_equation_rates(fit: nisrun.Fit, y: NDArray) -> NDArray:
    """The rates [n, q] that the table of terms gives at y."""
    rates = np.zeros_like(y)
    for row in fit.equations.terms.itertuples():
        factors = (factor.partition("^") for factor in row.term.split("*") if factor != "1")
        values = np.prod([y[:, int(v[1:]) - 1] ** int(power or 1) for v, _, power in factors], 0)
        rates[:, int(row.variable[1:]) - 1] += row.coefficient * values
    return rates


def score_pysindy(x: NDArray, clean: NDArray, states: NDArray) -> Iterator[float]:
    """On three principal components: its defaults first, then smoothed and weak forms."""
    import pysindy

    axes = np.linalg.svd(x - x.mean(0), full_matrices=False).Vh[:3].T
    axes /= np.sqrt(x.shape[1] / 3)  # to about the units of the state
    train, y = (x - x.mean(0)) @ axes, (clean - x.mean(0)) @ axes
    monomials, times = pysindy.PolynomialLibrary(2), LORENZ_STEP * np.arange(len(x))
    settings: list[dict] = [
        {"differentiation_method": pysindy.SmoothedFiniteDifference(smoother_kws=keys)}
        for keys in ({"window_length": length} for length in (7, 11, 21))
    ]
    for half_width in (0.1, 0.25):
        np.random.seed(0)  # noqa: NPY002 - pysindy draws its windows from this generator
        weak = pysindy.WeakPDELibrary(monomials, 0, times, K=1000, H_xt=half_width)
        settings.append({"feature_library": weak})
    models = [pysindy.SINDy()] + [
        pysindy.SINDy(optimizer=pysindy.STLSQ(threshold, alpha=0), **keys)
        for keys, threshold in product(settings, (0.0, 0.01, 0.1))
    ]
    for model in models:
        coefficients = model.fit(train, t=times).coefficients()
        yield score_lorenz_field(y, np.asarray(monomials.fit_transform(y)) @ coefficients.T, states)


def report_lorenz(arguments: argparse.Namespace) -> None:
    print("Lorenz in 20 channels: the field's error on a new trajectory (target 10%, and pysindy)")
    for (noise, memory), offset in product(
        ((0.1, 0), (0.5, 0), (0.3, 0.7)), range(arguments.repeats)
    ):
        rng = np.random.default_rng(arguments.seed + offset)
        train, states = np.split(sample_lorenz(rng, LORENZ_FRAMES + 2000), [LORENZ_FRAMES])
        x = train @ (mixing := rng.standard_normal((3, 20)))
        x += noise * x.std(0) * sample_autoregressive(rng, x.shape, memory)
        fit = nisrun.fit(x, 3, overrides=EQUATIONS | {"sim.time_step": LORENZ_STEP})
        y = fit.encode(states @ mixing)
        error = score_lorenz_field(y, compute_equation_rates(fit, y), states)
        line = f"  noise {noise:.0%}, AR {memory}: {error:.1%} ({fit.summary['fitted_model']})"
        if find_spec("pysindy"):
            errors = list(score_pysindy(x, states @ mixing, states))
            line += f"; pysindy {errors[0]:.1%}, smoothed {min(errors[1:10]):.1%}"
            line += f", weak {min(errors[10:]):.1%} (each the best by the truth)"
        print(line, fit.equations.reason, flush=True)


def report_boids(arguments: argparse.Namespace) -> None:
    print("Free-start Boids: each variable's attribution on one flock (target 80%)")
    for seed in range(arguments.seed, arguments.seed + 3):
        record = run_simulator_job(seed, "sim=boids", "sim.start=free")
        shares = record.arrays["attributions"].reshape(8, 2, -1).sum(2)
        shares /= shares.sum(1, keepdims=True)
        print(f"  {seed}: at least {shares.max(1).min():.1%}, on flocks {shares.argmax(1) + 1}")


def report_coverage(arguments: argparse.Namespace) -> None:
    print("dy/dt = −0.05 y with process noise, 25 runs: accepted, mean, and cover of ± 2 errors")
    for noise, memory in ((0, 0), (0.7, 0), (0.7, 0.5)):
        rng, estimates = np.random.default_rng(arguments.seed), []
        for _ in range(25):
            x = sample_autoregressive(rng, (20_000, 1), np.exp(-0.05))
            x = x + (noise or 0.01) * sample_autoregressive(rng, (20_000, 2), memory)
            terms = nisrun.fit(x, 1, overrides=LINEAR_EQUATIONS).equations.terms
            estimates += terms.loc[terms.term == "y1", terms.columns[2:]].to_numpy().tolist()
        values, errors = np.transpose(estimates)
        cover = np.mean(np.abs(values + 0.05) < 2 * errors)
        print(f"  noise {noise}, AR {memory}: {len(values)}, {values.mean():.4f}, {cover:.0%}")


def report_rejections(arguments: argparse.Namespace) -> None:
    print("Systems without short equations: how many get equations")
    samplers: dict[str, Callable[[np.random.Generator], NDArray]] = {
        "white noise": lambda rng: rng.standard_normal((5000, 10)),
        "chaotic network": lambda rng: sample_random_network(rng, 5000),
    }
    for name, sample in samplers.items():
        recordings = (sample(np.random.default_rng(arguments.seed + k)) for k in range(10))
        reasons = [
            nisrun.fit(x, 3, overrides=LINEAR_EQUATIONS).equations.reason for x in recordings
        ]
        print(f"  {name}: {reasons.count('')} of {len(reasons)}")


def report_recordings(arguments: argparse.Namespace) -> None:
    print("Real recordings")
    recordings = {
        "song_schaefer200/*/documentary.mat": {"sim.standardize": True},
        "mouse_fmri/awake/*.npy": {"sim.standardize": True},
        "eeg_eyes/closed.csv": {},
        "celegans_kato/WT_NoStim_0.npz": {"sim.variable": "traces"},
        "qbo/*.csv": {},
    }
    for (pattern, options), q in product(recordings.items() if arguments.data else (), (1, 2, 4)):
        fit = nisrun.fit(arguments.data / pattern, q, overrides=LINEAR_EQUATIONS | options)
        print(f"  {pattern}, q = {q}: {fit.equations}", flush=True)


SECTIONS = {
    "sir-field": report_sir_field,
    "sir-terms": report_sir_terms,
    "spring": report_spring,
    "lorenz": report_lorenz,
    "boids": report_boids,
    "coverage": report_coverage,
    "rejections": report_rejections,
    "recordings": report_recordings,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=100, help="the first seed")
    parser.add_argument("--repeats", type=int, default=2, help="seeds for each Lorenz case")
    parser.add_argument("--data", type=Path, help="the directory of the real recordings")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.sections or SECTIONS:
        SECTIONS[name](arguments)


if __name__ == "__main__":
    main()
