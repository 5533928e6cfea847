"""Every preset and its drawing, at a tiny size."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from matplotlib.image import imread

from nisrun import read_results
from nisrun.core.errors import SettingError
from nisrun.figures import command, discrete, fmri, life, published, sir
from nisrun.figures.duration import STEP_SECONDS, estimate_training_seconds, format_duration
from nisrun.figures.protocols import PAPER_OVERRIDES
from nisrun.figures.sweep import Sweep
from nisrun.runner.grid import Grid
from nisrun.storage.records import JobRecord

ROOT = Path(__file__).parents[2]
TINY_TRAINING = ["seed=0", "workers=1", "train.steps=2", "train.refresh=1", "train.first_stage=1"]
TINY_TRAINING += ["train.hidden=4", "train.batch=16", "train.restarts=1"]
SMALL_DATA = ["sim.trajectories=120", "sim.test_trajectories=40"]
DISCRETE_DATA = ["sim.trajectories=3000", "sim.test_trajectories=500", "q=1,2"]
BOIDS_DATA = [
    "sim.trajectories=20",
    "sim.test_trajectories=12",
    "sim.steps=12",
    "sim.test_steps=10",
]
BOIDS_CASES = (
    "sim.paper.case={alpha:0.001},{test_radius:6},"
    "{curves:true,delta_max:0.1},{curves:true,delta_max:0.1,start:free}"
)
PRESETS = {  # the overrides, and the expected number of panels
    "spring": ([*SMALL_DATA, "q=2,4", "sim.test_steps=10,30"], 7),
    "information": ([*SMALL_DATA, "q=1,2"], 4),
    "markov": (DISCRETE_DATA, 6),
    "boolean": (DISCRETE_DATA, 6),
    "sir-training": (SMALL_DATA, 4),
    "sir-field": (SMALL_DATA, 6),
    "sir-generalization": ([*SMALL_DATA, "model=nisplus,vae"], 2),
    "sir-noise": ([*SMALL_DATA, "noise.sigma=0.01,0.1", "seed=0,1"], 6),
    "boids": ([*BOIDS_DATA, BOIDS_CASES, "model=nisplus"], 15),
    "boids-noise": ([*BOIDS_DATA, "noise={alpha:0.0},{alpha:0.4},{delta_max:0.3}"], 8),
    "life": (
        ["sim.trajectories=30", "sim.test_trajectories=4", "model=nisplus"],
        10,
    ),
}


@pytest.fixture
def make_figure(tmp_path, monkeypatch):
    """Run a target in this process, and return its figure and its sweep."""
    drawn, save = [], command.save_figure
    monkeypatch.setattr(command, "DOTS_PER_INCH", 40)
    monkeypatch.setattr(
        command, "save_figure", lambda *arguments: drawn.append((save(*arguments), arguments[1]))
    )

    def run(name, *arguments):
        assert command.make_figures([name, "--out", str(tmp_path), *TINY_TRAINING, *arguments]) == 0
        return drawn[-1]

    return run


def list_panels(figure):
    return [axes for axes in figure.axes if axes.get_title("left")]


def get_line(axes, label):
    return next(line for line in axes.lines if line.get_label() == label)


def list_jobs(*overrides):
    return [point.job for point in Grid(list(overrides), is_sweep=True).create_points()[0]]


def test_every_preset_has_draw_function_and_documented_image():
    presets = {path.stem.replace("_", "-") for path in (ROOT / "conf/experiment").glob("*.yaml")}
    assert presets == set(command.DRAW_FUNCTIONS) == {*PRESETS, "fmri"}
    manual = (ROOT / "docs/reproduction.md").read_text()
    for name in presets:
        assert f"(figures/{name}.png)" in manual
        assert (ROOT / f"docs/figures/{name}.png").stat().st_size < 80_000


@pytest.mark.parametrize("name", PRESETS)
def test_preset_runs_and_renders(name, make_figure, tmp_path):
    overrides, panel_count = PRESETS[name]
    figure, sweep = make_figure(name, *overrides, f"--small={tmp_path}")
    for directory in (tmp_path / name, tmp_path):
        assert imread(directory / f"{name}.png")[..., :3].std() > 0.02
    assert (tmp_path / name / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    assert len(list_panels(figure)) == panel_count
    for axes in list_panels(figure):
        assert axes.get_ylabel() and np.isfinite(axes.dataLim.bounds).all(), axes.get_title("left")
    assert ("random weights" in figure.get_suptitle()) != sweep.rows["train.warm"].all()


def test_figure_uses_requested_jobs_and_reuses_stored_results(make_figure, tmp_path):
    arguments = [*SMALL_DATA, "seed=0,1", "measures.rosas=gaussian"]
    make_figure("sir-noise", *arguments, "noise.sigma=0.01,0.1,1")
    jobs = {path: path.stat().st_mtime_ns for path in tmp_path.glob("sir-noise/jobs/*")}
    figure, _ = make_figure("sir-noise", *arguments, "noise.sigma=0.01,0.1")
    assert jobs == {path: path.stat().st_mtime_ns for path in tmp_path.glob("sir-noise/jobs/*")}

    means = read_results(tmp_path / "sir-noise").groupby("sigma").mean(numeric_only=True)
    delta_j_axes, paper_axes = list_panels(figure)[1], list_panels(figure)[4]
    assert get_line(delta_j_axes, "NIS+").get_xdata().tolist() == [0.01, 0.1]
    assert get_line(delta_j_axes, "NIS+").get_ydata() == pytest.approx(
        means["delta_j"][:0.1].tolist()
    )
    assert get_line(paper_axes, "NIS+").get_ydata()[0] == pytest.approx(
        means["delta_j_paper"][0.01]
    )
    assert max(get_line(paper_axes, "Published").get_ydata()) == 1.49
    assert delta_j_axes.collections, "two seeds give a band"

    moved_path = (tmp_path / "sir-noise/results.h5").rename(tmp_path / "alone.h5")
    assert len(list_panels(sir.draw_noise(Sweep.read(moved_path)))) == 6


def test_fmri_attributes_each_condition_to_its_driven_network(make_figure, tmp_path):
    rng = np.random.default_rng(0)
    for name, driven in (("z film", slice(0, 4)), ("a rest", slice(4, 8))):
        latent = np.convolve(rng.standard_normal(1229), np.ones(30) / 3, "valid")
        x = rng.standard_normal((1200, 8))
        x[:, driven] += latent[:, None]
        np.save(tmp_path / f"{name}.npy", x)
    regions = (
        f"r{index},{'Vis' if index < 4 else 'Default'},{index},{index % 3},{index % 2}\n"
        for index in range(8)
    )
    (tmp_path / "labels.csv").write_text("name,network,x,y,z\n" + "".join(regions))
    files = {"--film": "z film.npy", "--rest": "a rest.npy", "--labels": "labels.csv"}
    figure, sweep = make_figure(
        "fmri", *(f"{flag}={tmp_path / name}" for flag, name in files.items())
    )
    assert len(list_panels(figure)) == 12
    assert get_line(list_panels(figure)[0], "NIS").get_xdata().tolist() == [1, 2, 4]
    for title, network in (("Film: NIS+", "Vis"), ("Rest: NIS+", "Default")):
        bars = next(axes for axes in list_panels(figure) if title in axes.get_title("left"))
        assert bars.get_yticklabels()[-1].get_text() == network
    assert fmri.compute_region_attributions(sweep).mean() == pytest.approx(1)


def test_fmri_is_skipped_or_refused_without_recordings(monkeypatch, capsys):
    calls = []
    monkeypatch.setattr(command.run, "run_jobs", lambda grid: calls.append(grid) or 1)
    assert command.make_figures(["all"]) == 1
    assert len(calls) == len(PRESETS), "a failed sweep does not stop the others"
    printed = capsys.readouterr()
    assert "Skipped: fig-fmri needs recordings" in printed.out and "not drawn" in printed.err
    with pytest.raises(SettingError, match="FILM="):
        command.make_figures(["fmri", "--film", "film.csv"])


def test_paper_schedule_prints_estimate_and_uses_separate_directory(monkeypatch, capsys):
    calls = []

    def interrupt(grid):
        calls.append((capsys.readouterr().out, *grid.create_points()))
        return 130

    monkeypatch.setattr(command.run, "run_jobs", interrupt)
    assert command.make_figures(["sir-field", "--train", "paper", "seed=0", "workers=1"]) == 130
    printed, points, options = calls[0]
    seconds = 2 * 30_001 * STEP_SECONDS["sir"]  # two macro models, and no micro model
    assert f"about {format_duration(seconds)} on 1 CPU core" in printed
    assert Path(options.out) == Path("outputs/figures/sir-field-paper")
    for job in (point.job for point in points):
        assert (job.train.warm, job.train.steps, job.train.batch) == (False, 30_001, 700)
        assert (job.sim["dt"], job.constants.paper_bandwidth) == (1, 0.02)


@pytest.mark.parametrize("name", ["life", "fmri"])
def test_paper_protocol_runs_and_renders(name, make_figure, tmp_path):
    if name == "fmri":
        for condition in ("film", "rest"):
            np.save(tmp_path / f"{condition}.npy", np.random.default_rng(0).normal(size=(300, 4)))
        overrides = [f"--{each}={tmp_path / each}.npy" for each in ("film", "rest")]
        overrides.append("model=nisplus")
    else:
        overrides = PRESETS[name][0]
    figure, sweep = make_figure(
        name, "--train=paper", *overrides, "+constants.validation_divisor=5"
    )
    assert "The paper's schedule" in figure.get_suptitle()
    assert np.isfinite(sweep.rows["j"]).all()


@pytest.mark.parametrize("name", ["sir-training", "boids", "boids-noise"])
def test_paper_overrides_are_valid(name):
    preset = f"experiment={name.replace('-', '_')}"
    jobs = list_jobs(preset, "train=paper", *PAPER_OVERRIDES[name], "model=nisplus", "seed=0")
    assert all(job.train.steps > 30_000 and not job.train.warm for job in jobs)


def test_paper_bars_are_means_over_checkpoints(make_figure, monkeypatch):
    monkeypatch.setattr(published, "SIR_FIRST_CHECKPOINT_STEP", 1)
    figure, sweep = make_figure("sir-generalization", "--train=paper", *SMALL_DATA, "model=nis")
    rows = sweep.filter_rows({"sim.train_region": "partial"}).first_record.tables["watched"]
    errors = [row["mae_rollout"] for row in rows if row["scale"] == "macro"]
    heights = [bar.get_height() for bar in list_panels(figure)[1].patches]
    assert len(errors) == 3 and heights == pytest.approx([np.mean(errors[1:]), 0.040])


def test_comparison_of_untrained_models_is_refused(make_figure):
    with pytest.raises(SettingError, match="model=nisplus gave fitted_model=linear"):
        make_figure("sir-field", *SMALL_DATA, "train.steps=0")


def test_glider_is_centered_across_the_edge():
    boards = np.zeros((1, 18, 18))
    boards[0, [17, 0], 4] = 1
    centered = np.roll(boards, life.compute_centering_shift(boards), (1, 2))
    assert np.argwhere(centered[0]).tolist() == [[8, 10], [9, 10]]


def test_time_estimate_counts_shared_micro_model_once():
    one = estimate_training_seconds(list_jobs("train=paper", "train.micro=linear"))
    assert estimate_training_seconds(list_jobs("train=paper", "q=1,2,3")) == pytest.approx(4 * one)
    assert estimate_training_seconds(list_jobs("train=paper", "train.stacked=true")) == one


def test_exact_values():
    assert sir.compute_exact_j(np.array([1e-4, 1e-2, 1])) == pytest.approx(
        [8.04, 3.44, 0.02], abs=0.005
    )
    assert published.SIR_BY_SIGMA["psi"][0.01] == pytest.approx(3.2855, abs=1e-4)  # 4.74 bits
    markov = JobRecord({}, {}, {"states/matrix": np.eye(2), "states/group": np.arange(8) // 7})
    assert discrete.compute_group_information(markov) == pytest.approx(0.543564)


def test_makefile_forwards_variables():
    arguments = ["make", "-n", "-o", ".venv/ready", "fig-fmri", "FILM=sub-*/a b.mat", "TRAIN=paper"]
    arguments += ["ARGS=seed=0", "--no-print-directory"]
    printed = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert '--film "sub-*/a b.mat"' in printed and '--train "paper"' in printed
    assert printed.split()[-2:] == ["fmri", "seed=0"]
