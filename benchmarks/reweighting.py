"""Whether NIS+'s second stage helps where states are unseen or rarely seen.

python -m benchmarks.reweighting
"""

import argparse

import numpy as np
from scipy import stats

import nisrun
from benchmarks.simulators import run_simulator
from benchmarks.systems import sample_uneven_epidemics

SEED = 2027  # no setting was chosen on this seed or the next nine
MODELS = ("nisplus", "nis")


def measure_rollout_error(train: np.ndarray, test: np.ndarray, model: str, seed: int) -> float:
    """The mean absolute error over all steps from the first frame of each test trajectory."""
    fitted = nisrun.fit(train, 2, model=model, seed=seed)
    return float(np.abs(fitted.predict(test[:, 0], test.shape[1] - 1) - test[:, 1:]).mean())


def print_comparison(title: str, errors: np.ndarray) -> None:
    """Print the means of `errors` [seed, model], and a paired 95% interval of their difference."""
    low, high = stats.ttest_rel(*errors.T).confidence_interval()
    means = ", ".join(
        f"{name} {each.mean():.4f} (at most {each.max():.4f})"
        for name, each in zip(MODELS, errors.T, strict=True)
    )
    print(f"{title}: {means}; difference {low:+.4f} to {high:+.4f}", flush=True)


def compare_on_unseen_region() -> None:
    errors = []
    for seed in range(SEED, SEED + 5):
        regions = {"train_region": "partial", "test_region": "outside"}
        simulation = run_simulator("sir", seed, dt=1, sigma=0.03, **regions)
        train, test = simulation.train.observed, simulation.test.observed
        errors.append([measure_rollout_error(train, test, model, seed) for model in MODELS])
    print_comparison("Trained on S ≥ 1/3, 10-step MAE on S ≤ 0.3", np.array(errors))


def compare_on_sparse_region() -> None:
    errors = []
    for seed in range(SEED, SEED + 10):
        rng = np.random.default_rng(seed)
        train = sample_uneven_epidemics(rng, 9000, steps=3, sparse_share=0.02)
        test = sample_uneven_epidemics(rng, 1000, steps=10, sparse_share=1.0)
        errors.append([measure_rollout_error(train, test, model, seed) for model in MODELS])
    print_comparison("Unevenly sampled, 10-step MAE from the sparse region", np.array(errors))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    compare_on_unseen_region()
    compare_on_sparse_region()


if __name__ == "__main__":
    main()
