"""nisrun.fit beside deeptime's TICA and time-lagged autoencoder (TAE), at the same q.

    pip install deeptime; python -m benchmarks.peers [--data DIRECTORY]

All three get the same trajectories, and are scored on a held-out fifth, by the
one-step MAE in standard deviations.
"""

import argparse
import copy
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.io import loadmat

import nisrun
from benchmarks.accuracy import SEED
from benchmarks.simulators import run_simulator
from benchmarks.systems import sample_curved_surface, sample_henon
from nisrun.analysis.inputs import AnalysisData
from nisrun.analysis.scale_fitting import ScaleFitter
from nisrun.api.request import Request
from nisrun.training.device import limit_threads

BATCH_SIZE, EARLY_STOPPING_EPOCHS, MAX_EPOCHS = 256, 10, 500
STEP_BUDGETS = (0, 1, 10, 25, 50, 75, 100, 150, 200, 400, 800)  # train.steps


def split_pairs(x: NDArray) -> tuple[NDArray, NDArray]:
    """(x, x') of [trajectory, time, channel]."""
    return x[:, :-1].reshape(-1, x.shape[-1]), x[:, 1:].reshape(-1, x.shape[-1])


def compute_mae(predicted: NDArray, test: NDArray) -> float:
    return float(np.abs(predicted - split_pairs(test)[1]).mean())


def run_nisrun(train: NDArray, test: NDArray, q: int) -> tuple[float, float]:
    """The time includes the micro baseline and every measure."""
    start_time = time.perf_counter()
    fit = nisrun.fit(train, q)
    seconds = time.perf_counter() - start_time
    return compute_mae(fit.predict(split_pairs(test)[0])[:, 0], test), seconds


def run_macro_model(train: NDArray, test: NDArray, q: int, steps: int) -> tuple[float, float]:
    """The macro model of one fold alone, from the array on, with at most `steps` steps."""
    request = Request.from_arguments(q, "auto", "default", {"train.steps": steps}, {})
    start_time = time.perf_counter()
    data = AnalysisData(request.read_data(train, None))
    fitter = ScaleFitter(
        data.get_folds(request.config)[:1], request.config, request.create_trainer()
    )
    with limit_threads():
        fitter.fit_scales([q])
    (model,) = fitter.fitted[q].models
    seconds = time.perf_counter() - start_time
    return compute_mae(next(model.rollout(split_pairs(test)[0])), test), seconds


def run_tica(train: NDArray, test: NDArray, q: int) -> tuple[float, float]:
    """TICA's coordinates, with a least-squares map from them to the next frame."""
    from deeptime.decomposition import TICA

    start_time, (x, x_next) = time.perf_counter(), split_pairs(train)
    model = TICA(lagtime=1, dim=q).fit((x, x_next)).fetch_model()
    train_features, test_features = (
        np.c_[model.transform(frames), np.ones(len(frames))] for frames in (x, split_pairs(test)[0])
    )
    readout = np.linalg.lstsq(train_features, x_next)[0]
    return compute_mae(test_features @ readout, test), time.perf_counter() - start_time


def run_autoencoder(train: NDArray, test: NDArray, q: int) -> tuple[float, float, float]:
    """The error, the time of its best epoch, and the whole time."""
    from deeptime.decomposition.deep import TAE
    from deeptime.util.torch import MLP

    torch.manual_seed(SEED)
    p, validation_count, start_time = train.shape[-1], max(len(train) // 5, 1), time.perf_counter()
    encoder, decoder = MLP([p, 64, 64, q]), MLP([q, 64, 64, p])
    estimator, network = (
        TAE(encoder, decoder, learning_rate=3e-3),
        torch.nn.Sequential(encoder, decoder),
    )
    x, x_next = map(torch.from_numpy, split_pairs(train[validation_count:]))

    def compute_error(trajectories: NDArray) -> float:
        with torch.no_grad():
            return compute_mae(
                network(torch.from_numpy(split_pairs(trajectories)[0])).numpy(), trajectories
            )

    errors, times = [], []
    for epoch in range(MAX_EPOCHS):
        estimator.fit(
            [(x[rows], x_next[rows]) for rows in torch.randperm(len(x)).split(BATCH_SIZE)], 1
        )
        errors.append(compute_error(train[:validation_count]))
        times.append(time.perf_counter() - start_time)
        if np.argmin(errors) == epoch:
            best_state = copy.deepcopy(network.state_dict())
        elif epoch - np.argmin(errors) >= EARLY_STOPPING_EPOCHS:
            break
    network.load_state_dict(best_state)
    return compute_error(test), times[int(np.argmin(errors))], times[-1]


def generate_cases(recordings_directory: Path | None) -> Iterator[tuple[str, NDArray, int]]:
    rng = np.random.default_rng(SEED)
    yield "SIR", run_simulator("sir", SEED).train.observed, 2
    yield "Hénon", sample_henon(rng, 10_000).reshape(25, 400, -1), 2
    yield "curved surface", sample_curved_surface(rng, 10_000).reshape(25, 400, -1), 2
    if recordings_directory:
        x = np.stack(
            [
                loadmat(path)["ts"]
                for path in sorted(recordings_directory.glob("sub-*/documentary.mat"))
            ]
        )
        yield "film fMRI", (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True), 7


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the directory of sub-*/documentary.mat")
    recordings_directory = parser.parse_args().data
    warmup_data = sample_henon(np.random.default_rng(0), 500).reshape(5, 100, -1).astype(np.float32)
    for method in (run_nisrun, run_tica, run_autoencoder):  # so that no import is timed
        method(warmup_data, warmup_data, 1)
    print(f"{'error, seconds':<20}{'nisrun':<20}{'TICA':<20}{'TAE: best; stop':<20}nisrun to match")
    for name, x, q in generate_cases(recordings_directory):
        x = ((x - x.mean((0, 1))) / x.std((0, 1))).astype(np.float32)
        test, train = np.split(x, [max(len(x) // 5, 1)])
        results = [method(train, test, q) for method in (run_nisrun, run_tica, run_autoencoder)]
        cells = (
            f"{error:.4f} " + "; ".join(f"{seconds:.2f}" for seconds in times)
            for error, *times in results
        )
        budget_results = (
            (steps, *run_macro_model(train, test, q, steps)) for steps in STEP_BUDGETS
        )
        matching = (
            f"{seconds:.2f} ({steps} steps)"
            for steps, error, seconds in budget_results
            if error <= results[2][0]
        )
        print(
            *(f"{cell:<19}" for cell in (name, *cells)), next(matching, "not reached"), flush=True
        )


if __name__ == "__main__":
    main()
