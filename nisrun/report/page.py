"""Assemble the HTML report of a results directory or of one record."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nisrun.report.attributions import build_attribution_sections
from nisrun.report.blocks import Report, Section, Table
from nisrun.report.comparison import build_comparison_section
from nisrun.report.contents import Contents, read_contents
from nisrun.report.dynamics import build_dynamics_sections
from nisrun.report.equations import build_equations_section
from nisrun.report.formatting import describe_truncation, format_overrides, list_unique
from nisrun.report.headline import build_headline
from nisrun.report.measures import build_measures_section
from nisrun.report.rows import normalize_record, select_reported_rows
from nisrun.report.scale_map import build_scale_map_section
from nisrun.report.scales import build_scales_section
from nisrun.report.study import build_study_sections
from nisrun.report.study_methods import build_methods_section
from nisrun.report.style import use_style
from nisrun.report.sweep import build_sweep_report, format_job_name
from nisrun.report.uncertainty import build_contrast_section, build_uncertainty_section
from nisrun.report.windows import build_window_section
from nisrun.storage.files import write_atomically
from nisrun.storage.records import JobRecord

MAX_COMMANDS, MAX_PATHS, MAX_HASHES = 20, 3, 4


def _describe_job(record: JobRecord) -> str:
    """The data, the main settings, and the model that was kept."""
    config, rows = record.metadata["config"], select_reported_rows(record.tables["summary"])
    first, second = (
        ", ".join(list_unique(map(str, paths if isinstance(paths, list) else [paths]), MAX_PATHS))
        for paths in (config["sim"].get("path") or [], config.get("contrast") or [])
    )
    data = f"First: {first} · Second: {second}" if second else first or f"sim={rows[0]['sim']}"
    data = config.get("study", {}).get("design") or data
    overrides = format_overrides(rows[0], ["model", "train", "seed"])
    parts = [data, f"{overrides} {format_overrides(config, ['lag', 'history'])}"]
    if fitted_models := list_unique(filter(None, (row.get("fitted_model") for row in rows))):
        parts.append(f"fitted model: {' and '.join(fitted_models)}")
    return " · ".join(parts)


def _build_note_sections(notes: list[str]) -> list[Section]:
    return [Section("Notes on the data", list_items=list_unique(notes))] if notes else []


def _build_job_sections(record: JobRecord) -> Iterator[Section]:
    summary = record.tables["summary"]
    if "scale_map" in record.tables:
        yield build_scale_map_section(record)
    yield from _build_note_sections(record.texts.get("notes", []))
    if summary[0]["status"] != "ok":
        if traceback := record.texts.get("traceback"):
            yield Section("Traceback", code_lines=traceback)
        return
    if "contrast" in record.tables:
        yield build_contrast_section(record)
    if "study" in record.tables:
        yield from build_study_sections(record)
        yield build_methods_section(record)
    if "windows" in record.tables:
        yield build_window_section(record)
    if len(summary) > len(select_reported_rows(summary)):
        yield build_scales_section(record)
    if "verdict" in record.tables:
        yield build_uncertainty_section(record)
    yield build_measures_section(record)
    if "measures" in record.tables:
        yield build_comparison_section(record)
    if "equation_fits" in record.tables:
        yield build_equations_section(record)
    yield from build_attribution_sections(record)
    yield from build_dynamics_sections(record)


def _build_job_report(record: JobRecord, description: str, last_section: Section) -> Report:
    record = normalize_record(record)
    return Report(description, build_headline(record), [*_build_job_sections(record), last_section])


def _build_provenance_section(metadata: list[dict[str, Any]], commands: list[str]) -> Section:
    values_by_label = {
        label: [job[key] for job in metadata if key in job]
        for label, key in (("Data hash", "data_hash"), ("Code hash", "code_hash"))
    }
    values_by_label["Versions"] = [
        ", ".join(f"{name} {version}" for name, version in job["versions"].items())
        for job in metadata
    ]
    cells = [
        [label, "; ".join(list_unique(values, MAX_HASHES))]
        for label, values in values_by_label.items()
        if values
    ]
    commands = list(dict.fromkeys(commands))
    return Section(
        "Provenance",
        "".join(describe_truncation(len(commands), MAX_COMMANDS)),
        tables=[Table([], cells, text_column_count=2)],
        code_lines=commands[:MAX_COMMANDS],
    )


def _build_sweep_reports(contents: Contents) -> tuple[Report, list[Report]]:
    """The overview of a sweep, and the reports of its first jobs."""
    overview, metadata = build_sweep_report(contents), list(contents.metadata.values())
    commands = [job.get("sweep_command") or job["command"] for job in metadata]
    overview.sections.extend(_build_note_sections(contents.notes))
    overview.sections.append(_build_provenance_section(metadata, commands))
    details = [
        _build_job_report(
            record,
            format_job_name(contents, record.metadata["id"]),
            Section("Command for this job", code_lines=[record.metadata["command"]]),
        )
        for record in contents.records
    ]
    return overview, details


def _render_template(name: str, **variables: object) -> str:
    environment = Environment(
        loader=PackageLoader("nisrun.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(variables)


def _write_page(path: Path, main: Report, details: Sequence[Report], job_count: int) -> None:
    css = Markup(files("nisrun.report").joinpath("page.css").read_text("utf-8"))
    page = _render_template("page.html", main=main, details=details, job_count=job_count, css=css)
    with write_atomically(path, "report") as temporary_path:
        temporary_path.write_text(page, "utf-8", "backslashreplace")


def write_record_report(record: JobRecord, path: Path) -> None:
    """Write the self-contained HTML report of one job's `record` to `path`."""
    commands = [record.metadata["command"]] if "command" in record.metadata else []
    provenance = _build_provenance_section([record.metadata], commands)
    with use_style(), np.errstate(all="ignore"):
        report = _build_job_report(record, _describe_job(record), provenance)
    _write_page(path, report, [], 1)


def write_report(output_directory: Path) -> None:
    """Write report.html in `output_directory`, from the results.h5 there."""
    contents = read_contents(output_directory / "results.h5")
    path = output_directory / "report.html"
    if len(contents.jobs) == 1:
        write_record_report(contents.records[0], path)
        return
    with use_style(), np.errstate(all="ignore"):
        overview, details = _build_sweep_reports(contents)
    _write_page(path, overview, details, len(contents.jobs))


def render_summary(record: JobRecord) -> str:
    """The headline, facts and notes of `record` as an escaped HTML fragment, for a notebook."""
    return _render_template(
        "summary.html",
        description=_describe_job(record),
        headline=build_headline(normalize_record(record)),
        notes=list_unique(record.texts.get("notes", [])),
    )
