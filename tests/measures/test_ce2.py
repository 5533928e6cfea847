from dataclasses import astuple

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import entropy

from nisrun.core.errors import NisrunError
from nisrun.core.measure_constants import MeasureConstants
from nisrun.measures.ce2 import compute_causal_lattice, compute_primitives, find_causal_path
from nisrun.measures.discrete import effective_information, macro_matrix
from nisrun.measures.partitions import enumerate_partitions

ONE_BLOCK = block_diag(np.full((3, 3), 1 / 3), 1)
FIXED_POINTS = block_diag(np.eye(4), np.full((4, 4), 1 / 4))
TWO_GROUPS = np.kron([[1 / 28, 3 / 14], [3 / 14, 1 / 28]], np.ones((4, 4)))
IRREGULAR = np.array([[2, 7, 1, 0], [2, 7, 1, 0], [2, 6, 2, 0], [2, 4, 1, 3]]) / 10
TWO_GROUPS_PATH = [0.136109, 0.142769, 0.157963, 0.169495, 0.204164, 0.231576, 0.408327]


def approx(expected):
    return pytest.approx(expected, abs=1e-6)


def create_cycles(length):
    return np.kron(np.eye(2), 0.2 * np.eye(length) + 0.8 * np.roll(np.eye(length), 1, axis=1))


def is_refinement(finer, coarser):
    return len(set(zip(finer, coarser, strict=True))) == len(set(finer)) > len(set(coarser))


def score_partition(matrix, labels):
    macro, divergence = macro_matrix(matrix, labels), 0
    for start, block in enumerate(labels):
        for steps in range(1, 6):
            summed = np.bincount(labels, np.linalg.matrix_power(matrix, steps)[start]).clip(1e-15)
            predicted = np.linalg.matrix_power(macro, steps)[block].clip(1e-15)
            divergence += summed @ np.log(summed / predicted)
    return effective_information(macro) / np.log2(max(len(macro), 2)), divergence < 0.01


def test_primitives_match_reference():
    assert astuple(compute_primitives(ONE_BLOCK)) == approx((0.405639, 0, 0.5, 0.833333))
    assert astuple(compute_primitives(FIXED_POINTS))[2:] == approx((0.625, 0.946429))
    assert astuple(compute_primitives(IRREGULAR)) == approx((0.308631, 0.219081, 0.455, 0.59))
    assert compute_primitives(IRREGULAR).total == approx(0.089550)


@pytest.mark.parametrize(
    ("matrix", "count", "primitives", "end", "emergence", "complexity"),
    [
        (ONE_BLOCK, 6, [0.405639, 0.579380, 1], "0001", 0.594361, 0.871694),
        (FIXED_POINTS, 262, [0.666667, 0.758039, 0.871049, 1], "01234444", 1 / 3, 1.570919),
        (TWO_GROUPS, 356, TWO_GROUPS_PATH, "00001111", 0.272218, 1.673241),
    ],
)
def test_path_matches_reference(matrix, count, primitives, end, emergence, complexity):
    path = find_causal_path(matrix)
    assert (path.consistent_count, "".join(map(str, path.partitions[-1]))) == (count, end)
    assert path.emergence == approx(emergence)
    assert path.primitives == approx(primitives)
    assert path.complexity == approx(complexity)


def test_equally_long_paths_give_complexity_range():
    path = find_causal_path(IRREGULAR)
    assert (path.consistent_count, path.partitions[-1].tolist()) == (8, [0, 0, 0, 1])
    assert path.primitives[-1] == approx(0.169195)
    assert (path.min_complexity, path.complexity) == pytest.approx((0.8864, 0.9249), abs=1e-4)


@pytest.mark.parametrize(
    ("length", "expected"),
    [
        (3, {"012345": 0.720720, "000123": 0.008557, "012333": 0.008557, "000111": 0.270723}),
        (4, {"01234567": 0.759357, "00001111": 0.240643}),
    ],
)
def test_emergent_hierarchy_matches_reference(length, expected):
    lattice = compute_causal_lattice(create_cycles(length))
    gains = zip(lattice.labels, lattice.gains, strict=True)
    assert {"".join(map(str, k)): gain for k, gain in gains if gain > 0} == approx(expected)


def test_partition_counts_are_bell_numbers():
    counts = [len(np.unique(enumerate_partitions(n), axis=0)) for n in range(1, 9)]
    assert counts == [1, 2, 5, 15, 52, 203, 877, 4140]


@pytest.mark.parametrize("seed", range(6))
def test_lattice_and_path_equal_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.dirichlet(np.full(5, 0.3), 2)[[0, 0, 0, 1, 1]] + 0.02 * rng.random((5, 5))
    matrix /= matrix.sum(1, keepdims=True)
    lattice, path = compute_causal_lattice(matrix), find_causal_path(matrix)
    scores = {tuple(labels): score_partition(matrix, labels) for labels in lattice.labels}
    values = {labels: value for labels, (value, _) in scores.items()}
    finer = [max([0, *(values[a] for a in values if is_refinement(a, b))]) for b in values]
    assert lattice.primitives == approx(list(values.values()))
    assert lattice.is_consistent.tolist() == [is_consistent for _, is_consistent in scores.values()]
    assert lattice.gains == approx(lattice.primitives - finer)
    consistent = [labels for labels in values if scores[labels][1]]
    chains = [[tuple(range(5))]]
    for chain in chains:
        coarser = (b for b in consistent if is_refinement(chain[-1], b))
        chains += [[*chain, b] for b in coarser if values[b] >= values[chain[-1]]]
    best = max(chains, key=lambda chain: (values[chain[-1]], len(chain)))
    rivals = [chain for chain in chains if (chain[-1], len(chain)) == (best[-1], len(best))]
    entropies = [entropy(np.diff([values[k] for k in chain]), base=2) for chain in rivals]
    assert path.emergence == approx(values[best[-1]] - values[best[0]])
    assert (path.min_complexity, path.complexity) == approx((min(entropies), max(entropies)))


@pytest.mark.parametrize("matrix", [ONE_BLOCK, FIXED_POINTS, TWO_GROUPS, create_cycles(4)])
def test_search_finds_exact_emergence(matrix):
    path = find_causal_path(matrix, constants=MeasureConstants(ce2_exact_states=2))
    assert not path.is_exact
    assert path.emergence == approx(find_causal_path(matrix).emergence)


@pytest.mark.parametrize(
    ("matrix", "block_count"),
    [(np.kron(np.eye(3)[[1, 2, 0]], np.full((7, 7), 1 / 7)), 3), (create_cycles(8), 2)],
)
def test_search_recovers_planted_blocks(matrix, block_count):
    order = np.random.default_rng(0).permutation(len(matrix))
    path = find_causal_path(matrix[order][:, order])
    assert (path.primitives[-1], path.partitions[-1].max() + 1) == approx((1, block_count))


def test_sampled_counts_keep_consistent_scale():
    counts = np.random.default_rng(0).multinomial(200, TWO_GROUPS)
    path = find_causal_path(counts, is_sampled=True)
    assert path.partitions[-1].tolist() == [0] * 4 + [1] * 4
    assert path.emergence == pytest.approx(0.272218, abs=0.05)


@pytest.mark.parametrize("matrix", [np.eye(5), np.full((5, 5), 0.2), [[0.9, 0.1], [0.2, 0.8]]])
def test_chain_without_emergence_has_one_scale(matrix):
    path = find_causal_path(matrix)
    assert (len(path.partitions), path.emergence, path.complexity) == (1, 0, 0)


def test_too_many_states_raise():
    with pytest.raises(NisrunError, match="11 states"):
        compute_causal_lattice(np.eye(11))
    with pytest.raises(NisrunError, match="257 states"):
        find_causal_path(np.eye(257))
