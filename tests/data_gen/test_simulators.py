"""The seven simulators: their shared contract, known answers, and vectorised code against loops."""

from importlib.resources import files
from itertools import product
from pkgutil import resolve_name

import numpy as np
import pytest
import yaml
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError
from pytest import approx

from nisrun.core.errors import SettingError
from nisrun.data_gen import boids, boolean, life, linear

DIMENSIONS = {  # channels, true macro variables
    "sir": (4, 2),
    "spring": (4, 2),
    "markov": (8, 1),
    "boolean": (4, 1),
    "boids": (64, 8),
    "life": (648, 36),
    "linear": (4, 1),
}
SMALL_SIZES = {"trajectories": 6, "steps": 3, "test_trajectories": 4, "test_steps": 10}


def simulate(name, seed=0, **overrides):
    """Run a simulator with its default settings and small sizes."""
    settings = yaml.safe_load((files("nisrun.conf") / "sim" / f"{name}.yaml").read_text("utf-8"))
    del settings["paper"]
    function = resolve_name(settings.pop("_target_"))
    return function(np.random.default_rng(seed), **settings | SMALL_SIZES | overrides)


def estimate_transition_matrix(states, size):
    """The observed transition matrix of [trajectory, time] state indices."""
    counts = np.zeros((size, size))
    np.add.at(counts, (states[:, :-1], states[:, 1:]), 1)
    return counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("name", DIMENSIONS)
def test_shapes_and_names(name):
    result, (p, k) = simulate(name), DIMENSIONS[name]
    assert (result.train.observed.shape, result.train.truth.shape) == ((6, 4, p), (6, 4, k))
    assert (result.test.observed.shape, result.test.truth.shape) == ((4, 11, p), (4, 11, k))
    assert (len(set(result.channels)), len(set(result.truth_names))) == (p, k)
    assert np.isfinite(result.train.observed).all()


@pytest.mark.parametrize("name", DIMENSIONS)
def test_seed_determines_data_and_test_set_is_independent_of_training_size(name):
    first = simulate(name)
    assert_array_equal(first.train.observed, simulate(name).train.observed)
    assert_array_equal(first.test.observed, simulate(name, trajectories=9).test.observed)
    assert not np.array_equal(first.train.observed, simulate(name, seed=1).train.observed)
    same_size = simulate(name, trajectories=4, steps=10)
    assert not np.array_equal(same_size.train.observed, same_size.test.observed)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        *product(DIMENSIONS, ["trajectories"], [0, 10**12]),
        *product(DIMENSIONS, ["test_steps", "unknown"], [9]),
        ("sir", "sigma", -1),
        ("sir", "sigma", float("nan")),
        ("sir", "dt", 0),
        ("sir", "dt", 1.5),
        ("sir", "train_region", "outside"),
        ("spring", "steps", 10**5),
        ("markov", "matrix", [[0.5, 0.4], [0, 1]]),
        ("markov", "matrix", [[1.5, -0.5], [0, 1]]),
        ("markov", "matrix", [[1, 0, 0], [0, 1, 0]]),
        ("boolean", "wiring", [[0, 2], [0, 1]]),
        ("boolean", "table", [0.3, 1]),
        ("boolean", "table", [0, 0, 0, 2]),
        ("boids", "start", "random"),
        ("boids", "alpha", 1.5),
        ("boids", "delta_max", -0.1),
        ("boids", "radius", -1),
        ("boids", "test_radius", 1000),
        ("life", "test_pattern", "blinker"),
        ("linear", "a", np.eye(4).tolist()),
        ("linear", "covariance", np.eye(3).tolist()),
        ("linear", "covariance", (-np.eye(4)).tolist()),
    ],
)
def test_invalid_setting_raises_error_with_its_key(name, key, value):
    with pytest.raises((SettingError, ValidationError), match=rf"(?m)^(sim\.)?{key}\b"):
        simulate(name, **{key: value})


def test_sir_matches_reference():
    for path in simulate("sir").test.truth:
        s, i = path[0]
        for state in path[1:]:
            s, i = s - 0.01 * s * i, i + 0.01 * (s * i - 0.5 * i)
            assert state == approx([s, i])


@pytest.mark.parametrize(("dt", "sequential"), [(1, None), (0.01, True)])
def test_sequential_sir_updates_infected_from_new_susceptible(dt, sequential):
    result = simulate("sir", dt=dt, sequential=sequential)
    for path in result.test.truth:
        s, i = path[0]
        for state in path[1:]:
            s -= dt * s * i
            i += dt * (s * i - 0.5 * i)
            assert state == approx([s, i])
        assert_allclose(result.step(path[:-1]), path[1:])


def test_sir_starts_and_noise():
    train = simulate("sir", sigma=0.1, trajectories=9000).train
    starts = train.truth[:, 0]
    assert starts.min() >= 0 and starts.sum(axis=1).max() <= 1
    assert_allclose(np.cov(starts.T), np.array([[2, -1], [-1, 2]]) / 36, atol=0.002)
    noise = (train.observed - np.tile(train.truth, 2)).reshape(-1, 4) / 0.1
    assert_allclose(np.cov(noise.T), np.kron([[1, -0.5], [-0.5, 1]], np.eye(2)), atol=0.03)


def test_sir_regions():
    result = simulate(
        "sir", train_region="partial", test_region="outside", trajectories=9000, steps=7
    )
    assert result.train.observed[:, 1:].shape == (6000, 7, 4)
    assert result.train.truth[:, 0, 0].min() == approx(1 / 3, abs=0.001)
    assert result.test.truth[..., 0].max() <= 0.3


def test_sir_line_and_outside_trajectories():
    sizes = {"trajectories": 90, "outside_trajectories": 9, "test_trajectories": 40}
    result = simulate("sir", train_region="partial", test_region="line", **sizes)
    starts = result.train.truth[:, 0, 0]
    assert ((starts >= 1 / 3).sum(), (starts <= 0.3).sum()) == (60, 9)
    line = np.tile(np.linspace(0, 0.3, 20), 2)
    assert_allclose(result.test.truth[:, 0], np.c_[line, (1 - line) / 2])


def test_spring_matches_reference_and_sensor_mean_equals_truth():
    train = simulate("spring", sigma=2, trajectories=2000).train
    z, v = train.truth[0, 0]
    for state in train.truth[0, 1:]:
        z, v = z + 0.1 * v, v - 0.1 * z
        assert state == approx([z, v])
    first, second = np.split(train.observed, 2, axis=-1)
    assert_allclose((first + second) / 2, train.truth, atol=1e-12)
    assert np.abs(first - train.truth).mean() == approx(2 * 0.798, rel=0.02)


def test_markov_follows_its_matrix_and_groups_equal_rows():
    matrix = [[0.2, 0.8, 0], [0.5, 0, 0.5], [0.2, 0.8, 0]]
    train = simulate("markov", matrix=matrix, trajectories=6000).train
    states = train.observed.argmax(axis=-1)
    assert_array_equal(train.observed, np.eye(3)[states])
    assert_array_equal(np.bincount(states[:, 0]), 2000)
    assert_allclose(estimate_transition_matrix(states, 3), matrix, atol=0.02)
    assert_array_equal(train.truth[..., 0], states == 1)


@pytest.mark.parametrize(("name", "sizes"), [("markov", [7, 1]), ("boolean", [9, 3, 3, 1])])
def test_default_group_sizes(name, sizes):
    groups = simulate(name, trajectories=sum(sizes)).train.truth[:, 0, 0]
    assert np.bincount(groups).tolist() == sizes


def test_boolean_matrix_and_samples_match_reference():
    wiring, table = [[2, 1], [0], [0, 2]], [[0.1, 0.9, 0.4, 1], [0.2, 0.7], [0, 0.5, 0.8, 0.3]]
    states, expected = list(product((0, 1), repeat=3)), np.ones((8, 8))
    for i, j, node in product(range(8), range(8), range(3)):
        on = table[node][int("".join(str(states[i][source]) for source in wiring[node]), 2)]
        expected[i, j] *= on if states[j][node] else 1 - on
    assert_allclose(boolean.compute_transition_matrix(wiring, table), expected)
    bits = simulate("boolean", wiring=wiring, table=table, trajectories=40000).train.observed
    assert_allclose(
        estimate_transition_matrix(bits.astype(int) @ [4, 2, 1], 8), expected, atol=0.02
    )


def test_linear_is_stationary_with_the_given_dynamics():
    a, noise = np.array([[0.9, 0.3], [0, 0.5]]), np.array([[1, 0.4], [0.4, 0.5]])
    stationary = np.zeros((2, 2))
    for _ in range(500):
        stationary = a @ stationary @ a.T + noise
    assert_allclose(linear.stationary_covariance(a, noise), stationary)
    train = simulate("linear", a=a.tolist(), covariance=noise.tolist(), trajectories=40000).train
    x = train.observed
    assert_allclose(np.cov(x[:, 0].T), stationary, rtol=0.05)
    assert_allclose(np.cov((x[:, 3] - x[:, 2] @ a.T).T), noise, atol=0.02)
    assert_allclose(train.truth[..., 0], x @ [0.8, 0.6], atol=1e-12)


def step_flock_reference(flock, heading):
    """The next [boid, (x, y, vx, vy)] state of one flock, pushed along a unit 2-vector."""

    def clip_norm(vector):
        return vector * 0.5 / norm(vector) if norm(vector) > 0.5 else vector

    moved = []
    for position, velocity in flock.reshape(-1, 2, 2):
        separation, alignment, cohesion, spreading = np.zeros((4, 2))
        for neighbor, neighbor_velocity in flock.reshape(-1, 2, 2):
            distance = norm(neighbor - position)
            if distance < 1:
                separation += position - neighbor
            if distance < 80:
                alignment += neighbor_velocity
                cohesion += neighbor - position
            if distance < 180:
                spreading += position - neighbor
        steering = (
            clip_norm(separation)
            + clip_norm(alignment)
            + clip_norm(cohesion)
            + 0.5 * clip_norm(spreading)
        )
        velocity = velocity + clip_norm(steering)
        velocity = velocity / norm(velocity) + 0.2 * heading
        velocity = velocity / norm(velocity)
        position = position + velocity
        for axis in range(2):
            velocity[axis] += 0.3 * (max(5 - position[axis], 0) - max(position[axis] - 295, 0)) / 5
        moved.append([*position, *velocity])
    return np.array(moved)


@pytest.mark.parametrize(("low", "high"), [(149, 151), (0, 300), (-2, 8), (292, 302)])
def test_boids_step_matches_reference(low, high):
    rng = np.random.default_rng(0)
    flocks = np.concatenate([rng.uniform(low, high, (5, 8, 2)), rng.normal(size=(5, 8, 2))], -1)
    position, velocity = np.moveaxis(flocks.view(complex), -1, 0)
    actual = boids.step(position, velocity, np.array([0.6 + 0.8j]), np.zeros(8))
    expected = [step_flock_reference(flock, np.array([0.6, 0.8])) for flock in flocks]
    assert_allclose(np.stack(actual, axis=-1).view(float), expected, atol=1e-10)


def test_boids_paper_start_matches_reference():
    # At radius 0 the start is known exactly.
    frames = simulate("boids", radius=0).train.observed[0].reshape(4, 2, 8, 4)
    for index, (x, period) in enumerate([(148, 256), (152, -192)]):
        path = [np.tile([x, 150.0, 0, -1], (8, 1))]
        for time in range(23):
            angle = np.pi + 2 * np.pi * time / period
            path.append(step_flock_reference(path[-1], np.array([np.sin(angle), np.cos(angle)])))
        assert_allclose(frames[:, index], path[20:], atol=1e-9)


def test_boids_truth_is_each_flocks_mean_without_observation_noise():
    clean, noisy = (simulate("boids", start="free", delta_max=size) for size in (0, 0.5))
    for column, name in enumerate(clean.truth_names):
        members = [
            f"{flock}_{channel.split('_')[1]}" == name
            for flock, channel in zip(clean.channel_groups, clean.channels, strict=True)
        ]
        assert sum(members) == 8
        assert_allclose(noisy.test.truth[..., column], clean.test.observed[..., members].mean(-1))
    assert (noisy.test.observed - clean.test.observed).std() == approx(0.5, rel=0.05)


def test_alpha_changes_direction_and_preserves_speed():
    def measure_turns(alpha):
        frames = simulate("boids", alpha=alpha, radius=0, trajectories=50).train.observed
        velocity = frames.view(complex)[..., 1::2]
        assert_allclose(np.abs(velocity), 1)
        return np.angle(velocity[:, 1:] / velocity[:, :-1])

    assert np.abs(measure_turns(0)).max() < 0.04
    assert measure_turns(1).std() == approx(np.pi / np.sqrt(3), rel=0.05)


def test_free_start_randomizes_centres_and_headings():
    truth = simulate("boids", start="free", trajectories=400).train.truth[:, 0]
    assert_allclose(truth.mean(axis=0), [150, 150, 0, 0] * 2, atol=5)
    assert_allclose(truth.std(axis=0), [32, 32, 0.7, 0.7] * 2, rtol=0.1)
    assert_allclose(np.corrcoef(truth.T)[:4, 4:], 0, atol=0.2)


def test_test_radius_affects_only_test_sample():
    default, wide = simulate("boids"), simulate("boids", test_radius=60)
    assert_array_equal(default.train.observed, wide.train.observed)
    default_width, wide_width = (
        run.test.observed[:, 0, :32:4].std(axis=1) for run in (default, wide)
    )
    assert wide_width.mean() > 5 * default_width.mean()


def advance_board_reference(board):
    following = np.zeros_like(board)
    for row, column in product(range(18), repeat=2):
        neighborhood = product(
            (row - 1, row, (row + 1) % 18), (column - 1, column, (column + 1) % 18)
        )
        neighbours = sum(board[cell] for cell in neighborhood) - board[row, column]
        following[row, column] = neighbours == 3 or (neighbours == 2 and board[row, column])
    return following


def test_life_matches_reference():
    frames = simulate("life").train.observed
    assert frames.dtype == np.float32 and set(np.unique(frames)) == {0, 1}
    for history in life.to_boards(frames).reshape(6, 8, 18, 18):
        assert_array_equal(history[1:], [advance_board_reference(board) for board in history[:-1]])


def test_life_channels_are_ordered_by_block():
    boards, result = life.to_boards(np.arange(648)), simulate("life")
    for channel, index in enumerate(np.ndindex(6, 6, 2, 3, 3)):
        block_row, block_column, generation, cell_row, cell_column = index
        row, column = 3 * block_row + cell_row, 3 * block_column + cell_column
        assert boards[generation, row, column] == channel
        assert result.channels[channel] == f"row{row + 1:02}_col{column + 1:02}_gen{generation + 1}"
    cells = life.to_boards(result.train.observed)
    assert_array_equal(result.train.truth[..., 8], cells[..., 3:6, 6:9].sum(axis=(2, 3, 4)))
    assert result.lattice == (6, 6)


def test_gliders_cover_all_directions_positions_and_phases():
    result = simulate("life", test_pattern="glider", test_trajectories=400)
    assert_array_equal(result.train.observed, simulate("life").train.observed)
    boards = life.to_boards(result.test.observed)
    assert_array_equal(boards.sum(axis=(-2, -1)), 5)
    start, later = boards[:, 0, 0], boards[:, 2, 0]
    matches = np.array(
        [(np.roll(start, move, (1, 2)) == later).all((1, 2)) for move in product((-1, 1), repeat=2)]
    )
    assert matches.any(axis=0).all() and matches.any(axis=1).all()
    assert (start.sum(axis=0) > 0).mean() > 0.98
    inside = [cells for cells in map(np.argwhere, start) if np.ptp(cells, axis=0).max() == 2]
    assert len({(cells - cells.min(axis=0)).tobytes() for cells in inside}) == 16
