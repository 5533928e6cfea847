"""The values, effects and reliability of a study."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from nisrun.core.types import Row
from nisrun.report.blocks import Chart, Section, Table
from nisrun.report.charts import create_axes, draw_reference_line, render_chart, set_category_ticks
from nisrun.report.formatting import (
    MISSING,
    describe_truncation,
    format_confidence,
    format_interval,
    format_number,
    get_measure_label,
)
from nisrun.report.rows import get_number, has_value
from nisrun.report.study_patterns import build_pattern_section
from nisrun.report.style import BLUE, GREY, VERMILION
from nisrun.storage.records import JobRecord

MAX_ROWS, MAX_DRAWN_SUBJECTS, MAX_MEASURE_CHARTS = 500, 200, 12
CONTROL_NOTE = (
    "Surrogates keep each channel's spectrum and lose the coupling between channels. An effect "
    "survives if it is significant, and so is its excess over the surrogates' effect without each "
    "run's slow trend. Drift and uncoupled channels then cannot explain it, but coupled channels "
    "that only become smoother still can."
)
PARTIAL_NOTE = (
    "The partial difference has each recording's mean autocorrelation as a further covariate. That "
    "is a strict control, since coupling can itself raise autocorrelation."
)


def _group_by_subject(record: JobRecord) -> dict[str, dict[str, list[Row]]]:
    """The rows of `recordings`, by subject and then by condition."""
    subjects: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    is_paired = record.tables.get("contrast", [{"paired": True}])[0]["paired"]
    for row in record.tables["recordings"]:
        name = row["subject"] if is_paired else f"{row['subject']} ({row['condition']})"
        subjects[name][row["condition"]].append(row)
    return subjects


def _build_condition_chart(record: JobRecord, measure: str) -> Chart:
    """Each subject's values, joined across conditions, beside the conditions' means."""
    means = [row for row in record.tables["conditions"] if row["measure"] == measure]
    names, positions = [row["condition"] for row in means], np.arange(len(means))
    axes = create_axes("", measure if measure == "delta_j" else get_measure_label(measure), 0.85)
    subjects = list(_group_by_subject(record).values())[:MAX_DRAWN_SUBJECTS]
    for index, (rows, offset) in enumerate(
        zip(subjects, np.linspace(-0.12, 0.12, len(subjects)), strict=True)
    ):
        points = [
            (k + offset, row[measure]) for k, n in enumerate(names) for row in rows.get(n, ())
        ]
        label = None if index else "each subject"
        axes.plot(*np.transpose(points), "o-", color=GREY, alpha=0.4, lw=0.5, ms=2.5, label=label)
    values = {name: [row[name] for row in means] for name in means[0]}
    label = f"mean, with its {format_confidence(record.metadata['config'])} interval"
    axes.vlines(positions + 0.25, values["ci_low"], values["ci_high"], color=BLUE)
    axes.plot(positions + 0.25, values["mean"], "s", color=BLUE, label=label)
    if np.isfinite(values["surrogate_mean"]).any():
        axes.plot(
            positions + 0.25, values["surrogate_mean"], "^", color=VERMILION, label="surrogates"
        )
    set_category_ticks(axes, names)
    return render_chart(axes, f"{get_measure_label(measure)} by condition")


def _build_condition_section(record: JobRecord) -> Section:
    rows = record.tables["conditions"]
    measures = list(dict.fromkeys(row["measure"] for row in rows if has_value(row, "mean")))
    cells = [
        [
            *(get_measure_label(row["measure"]), row["condition"]),
            *(str(row["subjects"]), str(row["recordings"])),
            *(format_number(row["mean"]), format_interval(row)),
            format_number(row["surrogate_mean"]),
        ]
        for row in rows[:MAX_ROWS]
    ]
    header = ["Measure", "Condition", "Subjects", "Recordings", "Mean", "Interval", "Surrogates"]
    notes = [
        "Means are not adjusted for covariates. Autocorrelation is the channels' mean at the lag; "
        "it is shown for comparison, and is not tested.",
        "These values use an estimator that does not depend on a recording's length. Compare them "
        "within this study, and not with the ΔJ of a scan or of pooled recordings.",
        *describe_truncation(len(rows), MAX_ROWS),
    ]
    charts = [_build_condition_chart(record, name) for name in measures[:MAX_MEASURE_CHARTS]]
    return Section("Conditions", "", charts, [Table(header, cells, "", notes, 2)])


def _describe_control(row: Row, alpha: float) -> str:
    if not has_value(row, "survives") or row["p_adjusted"] > alpha:
        return MISSING
    return "survives" if row["survives"] else "does not survive"


def _build_effect_chart(rows: list[Row], confidence: str) -> Chart:
    axes, positions = create_axes("", "First − second (nats per dim.)", 1.5), np.arange(len(rows))
    values = {name: [row[name] for row in rows] for name in rows[0]}
    axes.vlines(positions, values["ci_low"], values["ci_high"], color=BLUE)
    axes.plot(values["difference"], "s", color=BLUE, label=f"data, with {confidence} interval")
    if np.isfinite(values["surrogate_difference"]).any():
        axes.plot(values["surrogate_difference"], "^", color=VERMILION, label="surrogates")
    draw_reference_line(axes, 0)
    labels = [f"{row['first']:.11} − {row['second']:.11}" for row in rows]
    axes.set_xticks(positions, labels, rotation=90 * (len(rows) > 1), fontsize=7)
    return render_chart(axes, "Differences in ΔJ")


def _build_lag_chart(rows: list[Row], confidence: str) -> Chart:
    """The effect of one pair of conditions at each lag, from their `rows` of `effects_by_lag`."""
    lags, *values = np.array(
        [[row[k] for k in ("lag", "difference", "ci_low", "ci_high")] for row in rows]
    ).T
    axes = create_axes("Lag (frames)", "delta_j")
    axes.fill_between(lags, *values[1:], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(lags, values[0], "s-", color=BLUE, label=f"difference, with {confidence} interval")
    axes.set_xscale("log", base=2)
    axes.set_xticks(lags, [f"{lag:g}" for lag in lags])
    draw_reference_line(axes, 0)
    return render_chart(axes, f"{rows[0]['first']:.20} − {rows[0]['second']:.20}, by lag")


def _build_effect_section(record: JobRecord) -> Section:
    rows, config = record.tables["effects"], record.metadata["config"]
    alpha, confidence = config["scan"]["alpha"], format_confidence(config)
    header = ["Measure", "First", "Second", "Difference", f"{confidence} interval", "Effect size"]
    header += ["p", "p adjusted", "On surrogates", "Control", "Partial (p adjusted)", "r"]
    cells = [
        [
            *(get_measure_label(row["measure"]), row["first"], row["second"]),
            format_number(row["difference"]) if not row["note"] else "not estimable",
            *(format_interval(row), format_number(row["effect_size"], ".2f")),
            *(format_number(row[name], ".2g") for name in ("p_value", "p_adjusted")),
            *(format_number(row["surrogate_difference"]), _describe_control(row, alpha)),
            f"{format_number(row['partial_difference'])} "
            f"({format_number(row['partial_p_adjusted'], '.2g')})",
            format_number(row["correlation"], ".2f"),
        ]
        for row in rows[:MAX_ROWS]
    ]
    notes = [
        f"Highlighted rows have an adjusted p of at most {alpha:g}. Intervals are not adjusted. "
        "The effect size is in standard deviations between recordings, and r is the correlation "
        "between the subjects' values in the two conditions.",
        CONTROL_NOTE if config["scan"]["surrogates"] != 0 else "No surrogates were run.",
        PARTIAL_NOTE,
        *dict.fromkeys(row["note"] for row in rows if row["note"]),
        *describe_truncation(len(rows), MAX_ROWS),
    ]
    significant = [k for k, row in enumerate(rows) if row["p_adjusted"] <= alpha]
    drawn = [row for row in rows if row["measure"] == "delta_j" and not row["note"]]
    charts = [_build_effect_chart(drawn, confidence)] if 1 < len(drawn) <= 28 else []
    by_pair = defaultdict(list)
    for row in record.tables.get("effects_by_lag", []):
        if row["measure"] == "delta_j" and not row["note"]:
            by_pair[row["first"], row["second"]].append(row)
    lag_rows = [own for own in by_pair.values() if len(own) > 1][:MAX_MEASURE_CHARTS]
    charts += [_build_lag_chart(own, confidence) for own in lag_rows]
    return Section("Effects", "", charts, [Table(header, cells, "", notes, 3, significant)])


def _build_reliability_section(record: JobRecord) -> Section:
    cells = [
        [
            *(get_measure_label(row["measure"]), row["condition"], str(row["subjects"])),
            *(format_number(row["icc"]), format_interval(row), format_number(row["correlation"])),
        ]
        for row in record.tables["reliability"]
    ]
    header = ["Measure", "Condition", "Subjects with repeats", "ICC(1,1)", "Interval", "r"]
    note = "r is the correlation between each subject's first two recordings."
    return Section("Retest reliability", tables=[Table(header, cells, "", [note], 2)])


def _build_subject_section(record: JobRecord) -> Section:
    def format_recordings(rows: list[Row]) -> str:
        texts = (
            f"{format_number(row['delta_j'])} ± "
            f"{format_number(get_number(row, 'ci_high') - row['delta_j'])}"
            for row in rows
            if has_value(row, "delta_j")
        )
        return "; ".join(texts) or MISSING

    subjects = _group_by_subject(record)
    names = list(dict.fromkeys(row["condition"] for row in record.tables["recordings"]))
    cells = [
        [subject, *(format_recordings(rows.get(name, [])) for name in names)]
        for subject, rows in list(subjects.items())[:MAX_ROWS]
    ]
    confidence = format_confidence(record.metadata["config"])
    text = (
        f"The held-out ΔJ within each recording, with the half-width of its {confidence} interval."
    )
    table = Table(["Subject", *names], cells, notes=describe_truncation(len(subjects), MAX_ROWS))
    return Section("Subjects", text, tables=[table])


def build_study_sections(record: JobRecord) -> Iterator[Section]:
    """A contrast has its own table of subjects."""
    if "effects" in record.tables:
        yield _build_effect_section(record)
    yield _build_condition_section(record)
    if "reliability" in record.tables:
        yield _build_reliability_section(record)
    if "contrast" not in record.tables:
        yield _build_subject_section(record)
    if "study_patterns/overall" in record.arrays:
        yield build_pattern_section(record)
