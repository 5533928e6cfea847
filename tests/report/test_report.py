"""report.html, from a few real jobs and from modified copies of them."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from nisrun.core.errors import StoreError
from nisrun.report.page import write_report
from nisrun.report.style import draw_mean_with_band
from nisrun.storage.files import open_hdf5
from nisrun.storage.merging import merge_results
from nisrun.storage.records import JobRecord, get_job_path, read_record, write_record
from processes import run_command

pytestmark = pytest.mark.filterwarnings("error")

UNSAFE_TEXT = '<img src=x>&amp; "$\\frac{a$ 脳波 हिन्दी {{7*7}}'
CHANNELS = [UNSAFE_TEXT, "b", "c", "d", "e", "f"]


def run_jobs(output_directory, *arguments):
    status, error = run_command(
        *arguments, "train=quick", "report=false", f"out={output_directory}"
    )
    assert status == 0, error
    with open_hdf5(output_directory / "results.h5") as file:
        return [read_record(group) for group in file["runs"].values()]


@pytest.fixture(scope="module")
def real_records(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("real"), np.random.default_rng(0)
    header = ",".join('"' + name.replace('"', '""') + '"' for name in CHANNELS)
    for subject in range(5):
        (directory / f"sub-{subject}").mkdir()
        for name, coefficient in (("film", 0.95), ("rest", 0.6)):
            latent = np.convolve(rng.normal(size=300), coefficient ** np.arange(50))[:300]
            x = latent[:, None] + rng.normal(size=(300, 6))
            path = directory / f"sub-{subject}" / f"{name}.csv"
            np.savetxt(path, x, delimiter=",", header=header, comments="", encoding="utf-8")
    film_overrides = "sim=file", f"sim.path={directory}/sub-*/film.csv", "train.steps=10"
    return {
        "scan": run_jobs(directory / "scan", *film_overrides)[0],
        "contrast": run_jobs(
            directory / "contrast", *film_overrides, f"contrast={directory}/sub-*/rest.csv"
        )[0],
        "markov": run_jobs(
            directory / "markov", "sim=markov", "sim.trajectories=4000", "sim.test_trajectories=500"
        )[0],
    }


@pytest.fixture
def render_page(tmp_path, parse_html):
    def render(*records):
        for record in records:
            failed = record.tables["summary"][0]["status"] != "ok"
            write_record(get_job_path(tmp_path, record.metadata["id"], failed), record)
        merge_results(tmp_path)
        write_report(tmp_path)
        return parse_html((tmp_path / "report.html").read_text("utf-8"))

    return render


def copy_record(record, index, path=None, **columns):
    """A copy of `record`, as job number `index` of a sweep."""
    record = copy.deepcopy(record)
    record.metadata.update(id=f"job{index}", key=f"key{index}", place=index)
    record.metadata["sweep_command"] = "nisrun -m the whole sweep"
    if path:
        record.metadata["config"]["sim"]["path"] = path
    for row in record.tables["summary"]:
        row.update(columns)
    return record


def create_failure(record, index, error, **columns):
    record = copy_record(record, index, **columns)
    label_columns = ("sim", "model", "train", "q_setting", "seed", "sigma", "delta_max", "alpha")
    row = {key: record.tables["summary"][0][key] for key in label_columns}
    row |= {"q": np.nan, "status": "failed", "error": error}
    del record.metadata["data_hash"]
    return JobRecord(record.metadata, {"summary": [row]}, texts={"traceback": ["in <module>"]})


def test_scan_report_shows_verdict_before_evidence(real_records, render_page):
    record = real_records["scan"]
    page, verdict = render_page(record), record.tables["verdict"][0]
    assert page.text.index(verdict["reason"]) < page.text.index("Notes on the data")
    page.assert_contains(
        *(verdict["statistic"], f"{verdict['best_q']} / 6", "Best scale at 50%", "Agreement"),
        *("J against q", "Skill kept against q", "Surrogates against the data", "sub-4"),
        *("Macro time series", "Predictions against data", "head motion"),
        *(
            record.metadata["command"],
            record.metadata["data_hash"],
            *record.texts["notes"],
            *CHANNELS,
        ),
    )


def test_contrast_report_shows_subjects_and_both_attributions(real_records, render_page):
    record = real_records["contrast"]
    render_page(record).assert_contains(
        record.tables["contrast"][0]["reason"],
        f"{record.tables['contrast_subjects'][-1]['delta_j_second']:.3f}",
        *("paired by subject", "rest.csv", "First condition", "Second condition"),
    )


def test_single_scale_report_has_no_verdict_and_lists_state_groups(real_records, render_page):
    first_group = ", ".join(f"state{index}" for index in range(1, 8))
    render_page(real_records["markov"]).assert_contains(
        "no verdict", "8 states into 2 groups", first_group, "Validation error"
    )


@pytest.mark.parametrize("is_flagged", [False, True])
def test_capped_values_and_large_errors_are_flagged(real_records, render_page, is_flagged):
    record = copy_record(
        real_records["markov"], 0, at_floor=is_flagged, nmae=0.29 + 0.02 * is_flagged, delta_j=1.5
    )
    page = render_page(record)
    for text in ("1.500*", "are bounds", "† nMAE is above 0.3"):
        assert (text in page.text) == is_flagged


def test_page_size_is_bounded_for_large_data(real_records, render_page):
    record, p, frame_count = copy_record(real_records["scan"], 0), 1000, 1_000_000
    rng = np.random.default_rng(1)
    record.texts["channels"] = [f"channel{index}." for index in range(p)]
    record.texts["channel_groups"] = ["quiet"] * 900 + [UNSAFE_TEXT] * 100
    record.arrays["attributions"] = np.tile([0.0] * 900 + [1.0] * 99 + [2.0], (64, 1))
    record.arrays["macro"] = rng.normal(size=(frame_count, 2)).astype(np.float32)
    record.arrays["macro_lengths"] = np.array([frame_count])
    for name, steps in (("observed", 201), ("one_step", 200), ("rollout", 200)):
        record.arrays[f"examples/{name}"] = rng.normal(size=(1, steps, p))
    record.arrays["examples/rollout"][0, 5:8] = np.array([[1e308], [np.inf], [np.nan]])
    page = render_page(record)
    page.assert_contains(
        "channel999.", "top 20 of 1,000", f"{UNSAFE_TEXT}10010.00", "rollout diverges"
    )
    assert "channel0." not in page.text
    assert len(page.source) < 300_000


def test_two_frames_and_constant_model_render(real_records, render_page):
    record = copy_record(real_records["scan"], 0)
    for name, steps in (("observed", 2), ("one_step", 1), ("rollout", 1)):
        record.arrays[f"examples/{name}"] = np.zeros((1, steps, 6))
    record.arrays.update(macro=np.zeros((4, 2)), macro_lengths=np.array([2, 2]))
    record.arrays.update(attributions=np.zeros((2, 6)), rollout_mae=np.zeros(1))
    record.tables["verdict"][0].update(ci_low=-np.inf, ci_high=np.inf, agreement=np.nan)
    record.tables.pop("curves", None)
    render_page(record).assert_contains("Macro time series", "Rollout error")


def test_sweep_report_averages_seeds_and_details_three_jobs(real_records, render_page):
    points = [(sigma, seed) for sigma in (0.0, 0.001, 0.1, 1.0) for seed in range(3)]
    records = [
        copy_record(real_records["markov"], index, sigma=sigma, seed=seed, delta_j=float(seed))
        for index, (sigma, seed) in enumerate(points)
    ]
    page = render_page(*records, create_failure(records[0], 99, UNSAFE_TEXT, sigma=5.0))
    page.assert_contains("13 jobs, of which 1 failed", "ΔJ against sigma", "1.000 ± 1.000")
    page.assert_contains(f"{UNSAFE_TEXT}sigma=5 seed=0", "nisrun -m the whole sweep")
    assert page.tags.count("details") == 3


@pytest.mark.parametrize("kind", ["scan", "contrast"])
def test_sweep_report_escapes_file_names(real_records, render_page, kind):
    paths = "$a_$ 脳<b>", "ह&amp;"
    page = render_page(
        *(copy_record(real_records[kind], index, path) for index, path in enumerate(paths))
    )
    page.assert_contains("Verdicts" if kind == "scan" else "Contrasts", "J against sim.path")
    assert ">$a_$ 脳&lt;b&gt;</text>" in page.source


def test_sweep_report_shows_each_jobs_lag_model_and_confidence(real_records, render_page):
    records = [copy_record(real_records["scan"], index) for index in range(2)]
    for record, setting, lag, model, confidence in zip(
        records, (1, "auto"), (1, 8), ("linear", "kernel"), (0.95, 0.9), strict=True
    ):
        record.metadata["config"]["lag"] = setting
        record.metadata["config"]["scan"]["confidence"] = confidence
        record.tables["verdict"][0] |= {"best_lag": lag, "history": 2, "delta_j": 0.5}
        for row in record.tables["summary"]:
            row |= {"lag": lag, "fitted_model": model}
    page = render_page(*records)
    page.assert_contains("lag=auto", "80.500", "10.500", "(95%)", "(90%)", "Fitted model", "kernel")


@pytest.mark.parametrize(("job_count", "title"), [(1, "The job failed"), (3, "All 3 jobs failed")])
def test_report_renders_when_all_jobs_failed(real_records, render_page, job_count, title):
    records = [
        create_failure(real_records["scan"], index, UNSAFE_TEXT, seed=index)
        for index in range(job_count)
    ]
    render_page(*records).assert_contains(title, UNSAFE_TEXT)


def test_write_report_needs_only_results_file_and_no_heavy_imports(
    real_records, render_page, tmp_path
):
    expected, directory = render_page(real_records["scan"]).source, tmp_path / "moved"
    directory.mkdir()
    (tmp_path / "results.h5").rename(directory / "results.h5")
    script = (
        "import json, pathlib, sys; from nisrun.report.page import write_report; "
        "write_report(pathlib.Path(sys.argv[1])); print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script, directory]))
    assert not {"torch", "pandas", "matplotlib.pyplot"} & set(modules)
    assert (directory / "report.html").read_text("utf-8") == expected


def test_corrupt_results_preserve_existing_report(tmp_path):
    (tmp_path / "results.h5").write_text("not HDF5")
    (tmp_path / "report.html").write_text("old")
    with pytest.raises(StoreError, match="damaged"):
        write_report(tmp_path)
    assert (tmp_path / "report.html").read_text() == "old"


def test_band_is_one_standard_deviation_about_mean():
    axes = Figure().add_subplot()
    draw_mean_with_band(axes, [0, 1], [[1, 2, 3], [5]])
    assert list(axes.lines[0].get_ydata()) == [2, 5]
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {1, 3, 5}
