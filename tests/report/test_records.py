"""Reports, summaries and plots of format 1 files, and of records that are constructed by hand."""

import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest

from nisrun.core.columns import COLUMNS, Column, register_columns
from nisrun.report.page import render_summary, write_record_report, write_report
from nisrun.report.plots import plot_attributions, plot_scales
from nisrun.storage.files import open_hdf5
from nisrun.storage.records import read_record

pytestmark = pytest.mark.filterwarnings("error")

FORMAT1_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "format1"
FORMAT1_NAMES = sorted({path.stem for path in FORMAT1_DIRECTORY.glob("*.h5")} - {"model"})
MAP_COLUMNS = "lag", "history", "q", "delta_j", "collective_gain", "collective_skill_kept"
MAP_ROWS = (
    *((1, 4, 1, 0.91, 0.12, 0.51), (1, 4, 2, 0.62, 0.12, 0.93), (1, 4, 4, -0.13, 0.12, 0.99)),
    *((2, 4, 1, 0.84, 0.21, 0.55), (2, 4, 2, 0.73, 0.21, 0.95)),
    (4, 8, 1, 0.07, 0.001, np.nan),
)


def load_record(name):
    """A format 1 record, with only the metadata that a Python result has."""
    with open_hdf5(FORMAT1_DIRECTORY / f"{name}.h5") as file:
        record = read_record(next(iter(file["runs"].values())))
    for key in set(record.metadata) - {"config", "versions", "data_hash"}:
        del record.metadata[key]
    record.metadata["config"]["sim"].pop("path", None)
    return record


def create_collective_scan(**verdict_columns):
    """A scan under the collective constraint, whose reported scale is q = 2 at lag 2."""
    record = load_record("scan")
    record.metadata["config"] |= {"lag": "auto", "history": "auto"}
    record.metadata["config"]["scan"]["confidence"] = 0.9
    record.tables["summary"].sort(key=lambda row: row["q"] != 2)
    for row in record.tables["summary"]:
        share = 0.55 if row["q"] == 1 else 0.962
        row |= {"lag": 2, "history": 4, "collective_gain": 0.205, "fitted_model": "kernel"}
        row |= {"collective_skill_kept": share, "collective_skill_kept_validation": share}
        row["skill_kept"] = 0.417
    record.tables["verdict"][0] |= {
        **{"best_q": 2, "best_lag": 2, "history": 4, "time_step": 0.004, "time_unit": "s"},
        **{"constraint": "collective", "collective_gain": 0.205, "collective_skill_kept": 0.962},
        **{"reversible": 1, "agreement": 0.97, "agreement_chance": 0.58, "statistic": "a gain"},
        **{"reason": "The reason."},
        **verdict_columns,
    }
    record.tables["scale_map"] = [dict(zip(MAP_COLUMNS, row, strict=True)) for row in MAP_ROWS]
    return record


def get_line(axes, label):
    return next(line for line in axes.lines if line.get_label().startswith(label))


def get_tick_labels(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


@pytest.fixture
def render_page(tmp_path, parse_html):
    def render(record):
        write_record_report(record, tmp_path / "page.html")
        return parse_html((tmp_path / "page.html").read_text("utf-8"))

    return render


@pytest.mark.parametrize("name", FORMAT1_NAMES)
def test_format1_results_render(name, tmp_path, parse_html):
    shutil.copy(FORMAT1_DIRECTORY / f"{name}.h5", tmp_path / "results.h5")
    write_report(tmp_path)
    page = parse_html((tmp_path / "report.html").read_text("utf-8"))
    page.assert_contains("Predictions against data", "Provenance")
    page.assert_omits("Scale in space and time", "fitted model:", "Total skill kept")


def test_scan_report_starts_with_scale_map(render_page):
    page = render_page(create_collective_scan())
    titles = "The reason.", "Scale in space and time", "Notes on the data", "J against q"
    assert sorted(titles, key=page.text.index) == list(titles)
    page.assert_contains(
        *("Lag (s)", "0.008 s", "2 frames; predictors see 4 past frames", "lag=auto history=auto"),
        *("Collective skill kept96.2%collective gain 20.5%", "Total skill kept41.7%"),
        *("own past; 95% required", "0.97chance level 0.58", "Collective gain (share)"),
        *("fitted model: kernel", "Fitted model", "90% interval"),
    )
    page.assert_omits("95% interval")


@pytest.mark.parametrize(
    ("time_step", "time_unit", "axis_label", "ticks"),
    [
        (0.004, "s", "Lag (s)", ["0.004", "0.008", "0.016"]),
        (720, "s", "Lag (s)", ["720", "1440", "2880"]),
        (0.004, "", "Lag (frames)", ["1", "2", "4"]),
        (np.nan, "s", "Lag (frames)", ["1", "2", "4"]),
    ],
)
def test_scale_map_lags_are_in_seconds_only_where_known(time_step, time_unit, axis_label, ticks):
    axes = plot_scales(create_collective_scan(time_step=time_step, time_unit=time_unit)).axes[0]
    assert (axes.get_xlabel(), get_tick_labels(axes.xaxis)) == (axis_label, ticks)


def test_scale_map_marks_candidates_and_reported_scale():
    delta_j, skill_kept, *_ = plot_scales(create_collective_scan()).axes
    assert get_tick_labels(delta_j.yaxis) == ["1", "2", "4"]
    assert {text.get_position(): text.get_text() for text in delta_j.texts} == {
        **{(0, 0): "0.91", (0, 1): "0.62", (0, 2): "−0.13"},
        **{(1, 0): "0.84", (1, 1): "0.73", (2, 0): "0.07"},
    }
    assert [text.get_text() for text in skill_kept.texts][-2:] == ["95%", "–"]
    assert get_line(delta_j, "keeps 95%").get_xydata().round().tolist() == [[0, 2], [1, 1]]
    assert get_line(delta_j, "reported").get_xydata()[:4].mean(0).tolist() == [1, 1]


def test_scale_map_includes_reported_scale_that_it_did_not_try():
    record = create_collective_scan(best_q=5)
    record.tables["summary"].sort(key=lambda row: -row["q"])
    axes = plot_scales(record).axes[0]
    assert get_tick_labels(axes.yaxis) == ["1", "2", "4", "5"]
    assert get_line(axes, "reported").get_xydata()[:4].mean(0).tolist() == [1, 3]


@pytest.mark.parametrize(("constraint", "expected"), [("collective", 1), ("total", 2)])
def test_threshold_is_drawn_only_for_constrained_skill(constraint, expected):
    all_axes = plot_scales(create_collective_scan(constraint=constraint)).axes[2:]
    labels = [[line.get_label() for line in axes.lines] for axes in all_axes]
    assert [index for index in range(3) if "95% kept" in labels[index]] == [expected]


@pytest.mark.parametrize(("reversible", "expected"), [(1, ["Yes"]), (0, ["No"]), (np.nan, [])])
def test_summary_states_whether_mixing_explains_result(reversible, expected, parse_html):
    text = parse_html(render_summary(create_collective_scan(reversible=reversible))).text
    assert [word for word in ("Yes", "No") if f"Explained by mixing{word}" in text] == expected


def test_scan_without_collective_gain_shows_no_ratio(render_page):
    undefined = {"collective_gain": -0.002, "collective_skill_kept": np.nan}
    record = create_collective_scan(**undefined)
    for row in record.tables["summary"] + record.tables["scale_map"]:
        row |= undefined | {"collective_skill_kept_validation": np.nan}
    page = render_page(record)
    page.assert_contains("Collective skill keptundefinedcollective gain −0.2%")
    page.assert_omits("Collective skill kept against q", "Best scale at")


@pytest.mark.parametrize("name", ["continuous", "scan", "contrast"])
def test_format1_ratio_of_negative_skills_is_not_shown(name, render_page):
    record = load_record(name)
    for row in record.tables["summary"]:
        row |= {"skill": -0.13, "skill_micro": -0.13, "skill_kept": 1.0}
    page = render_page(record)
    page.assert_contains("undefined")
    page.assert_omits("100.0%", "1.000", "Skill kept against q")
    assert [axes.get_ylabel() for axes in plot_scales(record).axes] == ["J (nats per dimension)"]
    assert record.tables["summary"][0]["skill_kept"] == 1, "the record is not modified"


def test_registered_columns_appear_in_measures_table(render_page):
    record = load_record("continuous")
    record.tables["summary"][0] |= {"shown": 0.125, "hidden": 0.375, "at_floor": True}
    columns = (
        Column("shown", "Shown <b>", "bits", ".1%", is_capped=True),
        Column("hidden", "Hidden", in_report=False),
        Column("absent", "Absent"),
    )
    register_columns(*columns)
    try:
        page = render_page(record)
    finally:
        for column in columns:
            COLUMNS.unregister(column.name)
    page.assert_contains("12.5%*", "Shown <b> in bits")
    page.assert_omits("Hidden", "Absent")


def test_measures_table_of_record_gets_section(render_page):
    record = load_record("continuous")
    columns = "measure", "unit", "value", "ci_low", "ci_high", "null_mean", "p_value"
    rows = ("psi", "nats", 0.25, -0.1, 0.6, 0.01, 0.04), ("own", "", 2.0, *[np.nan] * 4)
    record.tables["measures"] = [dict(zip(columns, row, strict=True)) for row in rows]
    record.tables.update(curves=[], scale_map=[])
    page = render_page(record)
    page.assert_contains("Ψnats0.250−0.100 to 0.6000.0100.04", "own2.000–––")
    page.assert_omits("Validation error")


def test_summary_is_small_and_escaped(parse_html):
    record = create_collective_scan(reason="<script>a</script>")
    record.texts["notes"] = ["<img src=x>"]
    summary = parse_html(render_summary(record))
    summary.assert_contains("Emergent", "<script>a</script>", "<img src=x>", "96.2%")
    assert len(summary.source) < 5000
    assert "<style" not in summary.source, "it would restyle the notebook"


@pytest.mark.parametrize(("name", "label"), [("continuous", "test"), ("contrast", "second")])
def test_plot_scales_shows_summary_values(name, label):
    record = load_record(name)
    rows = [row for row in record.tables["summary"] if row.get("condition") != "first"]
    for axes, column in zip(plot_scales(record).axes, ("j", "skill_kept"), strict=True):
        expected = sorted([row["q"], row[column]] for row in rows)
        assert get_line(axes, label).get_xydata().tolist() == expected


def test_plot_attributions_ranks_channels_by_mean_share():
    record = load_record("continuous")
    record.texts["channels"] = ["a", "$\\frac{b$", "c", "d"]
    record.arrays["attributions"] = np.array([[0, 1, 0, 0], [10, 0, 30, 0]])
    figure = plot_attributions(record)
    assert get_tick_labels(figure.axes[0].yaxis) == ["$\\frac{b$", "c", "a", "d"]
    assert [bar.get_width() for bar in figure.axes[0].patches] == [0.5, 0.375, 0.125, 0]
    figure.draw_without_rendering()


def test_plots_leave_rc_params_unchanged_and_display_in_notebooks():
    with mpl.rc_context({"font.size": 13}):
        expected = mpl.rcParams.copy()
        for plot in (plot_scales, plot_attributions):
            assert plot(create_collective_scan())._repr_png_().startswith(b"\x89PNG")
        assert dict(mpl.rcParams.copy()) == dict(expected)


def test_plots_do_not_import_pyplot():
    script = "import sys, nisrun.report.plots; assert 'matplotlib.pyplot' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
