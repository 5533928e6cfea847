"""A methods paragraph of a study, from the settings and the choices that its record holds."""

from collections.abc import Iterator
from typing import Any

from nisrun.core.types import Row
from nisrun.preprocessing.notes import format_count, format_list
from nisrun.report.blocks import Section
from nisrun.report.formatting import format_confidence, format_share, get_measure_label
from nisrun.report.rows import get_seconds_per_frame, has_value
from nisrun.storage.records import JobRecord

TRANSFORMS = {
    "confounds": "had its confounds regressed out",
    "detrend": "was linearly detrended",
    "standardize": "was standardised channel by channel",
    "velocity": "was given each channel's change per frame",
    "fill": "had short gaps interpolated",
}


def _describe_data(record: JobRecord, study: Row, config: dict[str, Any]) -> Iterator[str]:
    conditions = dict.fromkeys(row["condition"] for row in record.tables["conditions"])
    time_step = get_seconds_per_frame(study)
    yield (
        f"We analysed {format_count(study['recordings'], 'recording')} of "
        f"{format_count(study['subjects'], 'subject')} in "
        f"{format_count(len(conditions), 'condition')} ({format_list(conditions, 12)}), with "
        f"{study['p']} channels{f' sampled every {time_step:g} s' if time_step else ''}, using "
        f"nisrun {record.metadata['versions']['nisrun']} (seed {config['seed']})."
    )
    if steps := [text for key, text in TRANSFORMS.items() if config["sim"].get(key)]:
        yield f"Each run {' and '.join(steps)}."
    if config["sim"].get("censor"):
        yield "Frames that each run's mask marks were censored."


def _describe_model(study: Row, config: dict[str, Any]) -> Iterator[str]:
    groups = f"{study['blocks']} blocks of time" if study["blocks"] else "Subjects"
    if 0 < study["blocks"] < study["units"]:
        groups = f"Subjects and {groups}"
    lag = format_count(study["lag"], "frame")
    if time_step := get_seconds_per_frame(study):
        lag += f" ({study['lag'] * time_step:g} s)"
    yield (
        f"{groups} were divided into {study['folds']} folds. For each fold, a macro model "
        f"({study['fitted_model']}) with q = {study['q']} variables and a micro model were fitted "
        f"on all conditions of the other folds, at a lag of {lag} "
        f"and with {format_count(study['history'], 'past frame')}."
    )
    if chosen := [name for name in ("lag", "history") if config[name] == "auto"]:
        yield f"The choice of {' and '.join(chosen)} was made on validation data."
    if has_value(study, "share") and study["q"] < study["p"]:
        yield (
            f"The scale q was chosen on validation data, to keep {format_share(study['share'])} of "
            f"the {study['constraint']} skill."
        )


def _describe_values(record: JobRecord, study: Row, config: dict[str, Any]) -> Iterator[str]:
    segments = f"as a mean over segments of {study['segment_pairs']:,} pairs that cover it"
    method = (
        "from the correlations between its macro states and their predictions along the training "
        "data's canonical axes, with a split-half jackknife correction for its length"
    )
    if study["counted"]:
        method = f"from counted transitions, {segments}"
    yield f"ΔJ was evaluated on all frames of each held-out recording, {method}."
    if study["divisions"] > 1:
        yield f"It was averaged over {study['divisions']} random divisions into folds."
    others = dict.fromkeys(row["measure"] for row in record.tables["conditions"])
    if names := [
        get_measure_label(name) for name in others if name not in ("delta_j", "autocorrelation")
    ]:
        yield f"Each recording also gave {format_list(names, 30)}, {segments}."
    if "windows" in record.tables:
        yield f"ΔJ was also evaluated in windows of {config['window']['length']:,} frames."


def _describe_tests(record: JobRecord, study: Row, config: dict[str, Any]) -> Iterator[str]:
    tested = [row for row in record.tables.get("effects", []) if not row["note"]]
    if not tested:
        yield "No effect was tested."
        return
    units = "blocks" if study["blocks"] == study["units"] else "subjects"
    covariates = f", adjusted for {study['covariates']}" if study["covariates"] else ""
    yield (
        f"Conditions were compared in a linear model{covariates}, by generalised least squares "
        f"with a common correlation within subjects. t-tests and {format_confidence(config)} "
        f"intervals used jackknife standard errors over {units}, widened by any covariance "
        "within folds."
    )
    if len(tested) > 1:
        yield f"Holm's method corrected {len(tested)} tests, at α = {config['scan']['alpha']:g}."
    if any(has_value(row, "survives") for row in tested):
        yield (
            "As a control, the same models were evaluated on surrogates that keep each channel's "
            "own dynamics and remove the coupling between channels, one for each recording, "
            "and the same tests were applied to the data's excess over them."
        )
    if "effects_by_lag" in record.tables and any(has_value(row, "survives") for row in tested):
        yield "For that control, monotone and cubic trends were first removed from each run."
    yield "The tests were repeated with the channels' mean autocorrelation as a covariate."
    if "reliability" in record.tables:
        yield "Retest reliability is the one-way intraclass correlation, ICC(1,1)."


def build_methods_section(record: JobRecord) -> Section:
    (study,), config = record.tables["study"], record.metadata["config"]
    sentences = [
        *_describe_data(record, study, config),
        *_describe_model(study, config),
        *_describe_values(record, study, config),
        *_describe_tests(record, study, config),
    ]
    return Section("Methods", " ".join(sentences))
