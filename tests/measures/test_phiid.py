from itertools import permutations, product

import numpy as np
import pytest
from scipy.linalg import solve_discrete_lyapunov

from benchmarks.systems import Planted
from nisrun.core.errors import NisrunError
from nisrun.measures.phiid import decompose_covariance, estimate_phiid
from nisrun.stats.mutual_information import estimate_mutual_information

VARIABLES = {"r": [[0], [1]], "x": [[0]], "y": [[1]], "s": [[0, 1]]}
LOWER_NODES = {"r": "r", "x": "rx", "y": "ry", "s": "rxys"}
OWN = 0.510826
CASES = {
    "coupled": (
        np.full((2, 2), 0.4),
        np.eye(2),
        {"rtr": 0.212340, "rts": 0.105655, "str": 0.105655, "sts": 0.087177},
        (0.510826, 0.192831),
    ),
    "uncoupled": (
        0.8 * np.eye(2),
        np.eye(2),
        dict.fromkeys(("xtx", "yty", "rts", "str"), OWN)
        | dict.fromkeys(("xts", "yts", "stx", "sty"), -OWN)
        | {"sts": 1.021651},
        (1.021651, OWN),
    ),
    "asymmetric": (
        np.array([[0.5, 0.3], [-0.2, 0.6]]),
        np.array([[1, 0.3], [0.3, 1]]),
        {"rtr": 0.000210, "rtx": 0.107815, "rts": 0.116058, "xtx": 0.106365, "xts": -0.075620}
        | {"ytr": 0.107815, "ytx": -0.107815, "yty": 0.056677, "yts": -0.056677}
        | {"str": 0.086484, "stx": -0.030388, "sty": -0.056677, "sts": 0.201907},
        (0.456154, 0.201326),
    ),
}


def decompose_pair(now, later, estimator):
    atoms = {}
    for a, b in product("rxys", repeat=2):
        cumulative = min(
            estimate_mutual_information(now[:, u], later[:, v], estimator)
            for u, v in product(VARIABLES[a], VARIABLES[b])
        )
        lower = product(LOWER_NODES[a], LOWER_NODES[b])
        atoms[f"{a}t{b}"] = cumulative - sum(atoms.get(f"{c}t{d}", 0) for c, d in lower)
    return atoms


@pytest.mark.parametrize("name", CASES)
def test_atoms_match_reference(name):
    a, noise, expected, totals = CASES[name]
    c = solve_discrete_lyapunov(a, noise)
    result = decompose_covariance(np.block([[c, c @ a.T], [a @ c, c]]))
    for atom, matrix in result.atoms.items():
        assert matrix[0, 1] == pytest.approx(expected.get(atom, 0), abs=1e-6), atom
    actual = result.total_information[0, 1], result.emergence_capacity[0, 1]
    assert actual == pytest.approx(totals, abs=2e-6)


def test_kept_parity_is_pure_synergy():
    rng = np.random.default_rng(0)
    coin, parity = rng.integers(2, size=200_000), np.cumsum(rng.random(200_000) < 0.01) % 2
    result = estimate_phiid(np.c_[coin, coin ^ parity], estimator="discrete")
    for atom, matrix in result.atoms.items():
        assert matrix[0, 1] / np.log(2) == pytest.approx(0.919207 * (atom == "sts"), abs=0.01)


@pytest.mark.parametrize("estimator", ["gaussian", "discrete"])
def test_all_pairs_equal_single_pairs(estimator):
    rng = np.random.default_rng(1)
    x = Planted(rng, 2, 4).sample(rng, 3, 200) * [1, 1e-6, 1e4, 1] + [0, 0, 0, 1e5]
    now, later = x[:, :-2].reshape(-1, 4), x[:, 2:].reshape(-1, 4)
    if estimator == "discrete":
        now, later = now > now.mean(0), later > later.mean(0)
    atoms = estimate_phiid(x, lag=2, estimator=estimator).atoms
    for pair in permutations(range(4), 2):
        expected = decompose_pair(now[:, pair], later[:, pair], estimator)
        assert {name: atoms[name][pair] for name in atoms} == pytest.approx(expected, abs=1e-8)


def test_duplicate_and_constant_channels_add_no_synergy():
    x = np.random.default_rng(2).standard_normal(500).cumsum()
    result = estimate_phiid(np.c_[x, -3 * x, np.full(500, 0.1)])
    own = estimate_mutual_information(x[:-1], x[1:], "gaussian")
    assert result.redundancy[0, 1] == pytest.approx(own, abs=1e-6)
    assert result.synergy[np.triu_indices(3, 1)] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("shape", [(50,), (12, 2001), (2, 2, 2, 2)])
def test_invalid_shape_raises(shape):
    with pytest.raises(NisrunError, match="channel"):
        estimate_phiid(np.ones(shape))
