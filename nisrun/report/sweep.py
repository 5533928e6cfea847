"""The overview of a sweep: the jobs' verdicts, contrasts, measures and failures."""

from collections import Counter, defaultdict

from nisrun.core.types import Row
from nisrun.io.messages import format_count
from nisrun.report.blocks import Fact, Headline, Report, Section, Table
from nisrun.report.contents import Contents
from nisrun.report.formatting import (
    MAX_TABLE_ROWS,
    describe_truncation,
    format_confidence,
    format_interval,
    format_key,
    format_number,
    format_overrides,
    format_p_value,
    format_setting,
)
from nisrun.report.headline import VERDICT_TITLES
from nisrun.report.measures import build_measures_table, list_warnings
from nisrun.report.sweep_charts import build_sweep_sections
from nisrun.storage.settings import group_by_setting

MAX_JOBS_PER_ERROR = 5


def format_job_name(contents: Contents, job_id: str) -> str:
    """The overrides that distinguish the job `job_id` from the others."""
    return format_overrides(contents.jobs[job_id], [*contents.keys, "seed"])


def _build_failure_section(contents: Contents, failed_rows: list[Row]) -> Section:
    names_by_error = defaultdict(list)
    for row in failed_rows:
        names_by_error[row["error"]].append(format_job_name(contents, row["run"]))
    cells = []
    for error, names in list(names_by_error.items())[:MAX_TABLE_ROWS]:
        ellipsis = "; …" if len(names) > MAX_JOBS_PER_ERROR else ""
        cells.append([error, "; ".join(names[:MAX_JOBS_PER_ERROR]) + ellipsis, str(len(names))])
    notes = describe_truncation(len(names_by_error))
    table = Table(["Cause", "Jobs", "Count"], cells, notes=notes, text_column_count=2)
    return Section("Failed jobs", "The same command runs them again.", tables=[table])


def _build_test_section(
    contents: Contents, title: str, rows: list[Row], estimate_column: str, estimate_label: str
) -> Section:
    """A table of verdict rows or of contrast rows."""
    cells = []
    for row in rows[:MAX_TABLE_ROWS]:
        job, config = contents.jobs[row["run"]], contents.metadata[row["run"]]["config"]
        verdict = f"{VERDICT_TITLES[row['verdict']]}. " if "verdict" in row else ""
        lag = row.get("best_lag", job.get("lag", config["lag"]))
        cells.append(
            [
                format_job_name(contents, row["run"]),
                verdict + row["reason"],
                format_setting(job["q"]),
                format_setting(lag),
                format_number(row[estimate_column]) + ("*" if job["at_floor"] == 1 else ""),
                f"{format_interval(row)} ({format_confidence(config)})",
                format_p_value(row),
            ]
        )
    header = ["Job", "Result", "q", "Lag (frames)", estimate_label, "Interval", "p-value"]
    notes = ["The p-values are not corrected for multiple comparisons."]
    notes += describe_truncation(len(rows))
    return Section(title, tables=[Table(header, cells, notes=notes, text_column_count=2)])


def _build_headline(contents: Contents, successful_rows: list[Row], failure_count: int) -> Headline:
    job_count = len(contents.jobs)
    if not successful_rows:
        return Headline(f"All {job_count:,} jobs failed", "failed", "The causes are listed below.")
    counts = Counter(row["verdict"] for row in contents.verdicts)
    facts = [
        Fact(title, f"{counts[verdict]:,}", f"of {format_count(counts.total(), 'scan')}")
        for verdict, title in VERDICT_TITLES.items()
        if counts
    ]
    if contents.contrasts:
        differing_count = sum(int(row["differs"]) for row in contents.contrasts)
        remark = f"of {format_count(len(contents.contrasts), 'contrast')}"
        facts.append(Fact("The conditions differ", f"{differing_count:,}", remark))
    has_seeds = len({row["seed"] for row in contents.rows}) > 1
    keys = [*contents.keys, "seed"] if has_seeds else contents.keys
    reason = f"They differ in {', '.join(map(format_key, keys)) or 'their settings'}."
    if not facts:
        reason += " Each fitted a given scale, so there is no verdict; q=auto gives one."
    title = f"{job_count:,} jobs"
    if failure_count:
        title += f", of which {failure_count:,} failed"
    return Headline(title, "plain", reason, facts, list_warnings(successful_rows))


def build_sweep_report(contents: Contents) -> Report:
    successful_rows = [row for row in contents.rows if row["status"] == "ok"]
    failed_rows = [row for row in contents.rows if row["status"] != "ok"]
    sections = [_build_failure_section(contents, failed_rows)] if failed_rows else []
    for title, rows, column, label in (
        ("Verdicts", contents.verdicts, "delta_j", "ΔJ"),
        ("Contrasts", contents.contrasts, "difference", "First − second"),
    ):
        if rows:
            sections.append(_build_test_section(contents, title, rows, column, label))
    if successful_rows:
        keys = [*contents.keys, "condition"] if contents.contrasts else contents.keys
        sections += build_sweep_sections(successful_rows, keys)
        has_scans = any(row["q_setting"] == "auto" for row in successful_rows)
        columns = [key for key in keys if key != "q_setting" or has_scans] + ["q"]
        table = build_measures_table(group_by_setting(successful_rows, keys), columns)
        sections.append(Section("Measures", tables=[table]))
    shared_keys = [key for key in ("sim", "model") if key not in contents.keys]
    description = f"Sweep {format_overrides(contents.rows[0], shared_keys)}"
    headline = _build_headline(contents, successful_rows, len(failed_rows))
    return Report(description, headline, sections)
