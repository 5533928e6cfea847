"""The main result of one job: its verdict, its contrast or study, or its ΔJ at one scale."""

from collections.abc import Iterator

from nisrun.core.types import Row
from nisrun.io.messages import format_count
from nisrun.report.blocks import Fact, Headline
from nisrun.report.formatting import (
    format_confidence,
    format_interval,
    format_number,
    format_p_value,
    format_share,
    get_measure_label,
)
from nisrun.report.measures import format_measure, list_warnings
from nisrun.report.rows import (
    get_constraint_column,
    get_required_share,
    get_seconds_per_frame,
    get_verdict,
    has_value,
    select_reported_rows,
)
from nisrun.storage.records import JobRecord

VERDICT_TITLES = {
    "emergent": "Emergent",
    "not_emergent": "Not emergent",
    "inconclusive": "Inconclusive",
}
MAX_CONDITION_FACTS = 9
SKILL_NAMES = {"collective_skill_kept": "collective skill", "skill_kept": "skill"}


def _format_ratio(row: Row, column: str) -> str:
    return format_number(row[column], ".1%") if has_value(row, column) else "undefined"


def _describe_estimate(record: JobRecord, label: str, value: str, row: Row) -> Fact:
    confidence = format_confidence(record.metadata["config"])
    return Fact(label, value, f"{confidence} interval {format_interval(row)}")


def _describe_compression(row: Row) -> Fact:
    q, p = row["q"], row["p"]
    return Fact("Compression q/p", f"{q} / {p}", f"{q / p:.3g} of the size")


def _describe_p_value(verdict: Row) -> Fact:
    if not verdict["surrogates"]:
        return Fact("p-value", "not tested", "scan.surrogates=99 runs the surrogates")
    count = format_count(verdict["surrogates"], "surrogate")
    return Fact("p-value", format_p_value(verdict), f"{count}; statistic: {verdict['statistic']}")


def _describe_lag(verdict: Row) -> Fact:
    lag = format_count(int(verdict["best_lag"]), "frame")
    history = f"predictors see {format_count(int(verdict['history']), 'past frame')}"
    if time_step := get_seconds_per_frame(verdict):
        return Fact("Lag", f"{verdict['best_lag'] * time_step:.4g} s", f"{lag}; {history}")
    return Fact("Lag", lag, history)


def _describe_skills(record: JobRecord) -> Iterator[Fact]:
    """The collective skill kept, where it was measured, and the total skill kept."""
    verdict, row = get_verdict(record), record.tables["summary"][0]
    skills = f"skill {format_number(row['skill'])}, micro {format_number(row['skill_micro'])}"
    remarks = {"skill_kept": f"on test data: {skills}"}
    labels = {"skill_kept": "Skill kept"}
    row = row | {key: verdict[key] for key in verdict if key.startswith("collective_")}
    if has_value(row, "collective_gain"):
        gain = format_number(row["collective_gain"], ".1%")
        remarks["collective_skill_kept"] = f"collective gain {gain} over the channels' own past"
        labels = {
            "collective_skill_kept": "Collective skill kept",
            "skill_kept": "Total skill kept",
        }
    for column, label in labels.items():
        remark = remarks[column]
        if not has_value(row, column):
            remark += "; too little to form a ratio"
        elif verdict and column == get_constraint_column(record):
            remark += f"; {format_share(get_required_share(record))} required on validation data"
        yield Fact(label, _format_ratio(row, column), remark)


def _describe_mixing(verdict: Row) -> Fact:
    label = "Explained by mixing"
    if verdict["reversible"]:
        return Fact(label, "Yes", "a mixture of independent sources gives these macro dynamics")
    return Fact(label, "No", "the lagged covariances are asymmetric, which mixing cannot produce")


def _describe_agreement(verdict: Row) -> Fact:
    remark = f"mean canonical correlation between the macro variables of {verdict['folds']} folds"
    if has_value(verdict, "agreement_chance"):
        remark = f"chance level {format_number(verdict['agreement_chance'], '.2f')}; {remark}"
    return Fact("Agreement between folds", format_number(verdict["agreement"], ".2f"), remark)


def _list_scan_facts(record: JobRecord) -> Iterator[Fact]:
    verdict, row = get_verdict(record), record.tables["summary"][0]
    delta_j, constraint_column = format_measure([row], "delta_j"), get_constraint_column(record)
    yield _describe_estimate(record, "ΔJ, nats per dimension", delta_j, verdict)
    yield _describe_p_value(verdict)
    yield _describe_compression(row)
    if has_value(verdict, "best_lag"):
        yield _describe_lag(verdict)
    yield from _describe_skills(record)
    if has_value(verdict, "reversible"):
        yield _describe_mixing(verdict)
    if has_value(verdict, "agreement"):
        yield _describe_agreement(verdict)
    for percent in (80, 50):
        if has_value(verdict, f"best_q_{percent}") and has_value(row, constraint_column):
            q, delta_j = verdict[f"best_q_{percent}"], format_number(verdict[f"delta_j_{percent}"])
            yield Fact(f"Best scale at {percent}% kept", f"q = {q}", f"ΔJ = {delta_j}")


def _list_contrast_facts(record: JobRecord, rows: list[Row]) -> Iterator[Fact]:
    contrast, column = record.tables["contrast"][0], get_constraint_column(record)
    difference = format_number(contrast["difference"])
    yield _describe_estimate(record, "First − second, nats per dimension", difference, contrast)
    pairing = "paired by subject" if contrast["paired"] else "unpaired"
    yield Fact("p-value", format_p_value(contrast), f"of no difference in ΔJ, {pairing}")
    yield _describe_compression(rows[0])
    for row in rows:
        remark = f"{SKILL_NAMES[column]} kept: {_format_ratio(row, column)}"
        yield Fact(f"ΔJ, {row['condition']} condition", format_measure([row], "delta_j"), remark)


def _describe_direction(effect: Row) -> str:
    higher, lower = (effect["first"], effect["second"])[:: 1 if effect["difference"] > 0 else -1]
    return f"{get_measure_label(effect['measure'])} is higher in {higher} than in {lower}"


def _build_study_headline(record: JobRecord) -> Headline:
    (study,), alpha = record.tables["study"], record.metadata["config"]["scan"]["alpha"]
    tested = [row for row in record.tables.get("effects", []) if has_value(row, "p_adjusted")]
    differs = any(row["p_adjusted"] <= alpha for row in tested)
    title = "No clear difference"
    if differs:
        title = _describe_direction(min(tested, key=lambda row: row["p_adjusted"]))
    counts = (format_count(study[f"{noun}s"], noun) for noun in ("subject", "condition"))
    lag = _describe_lag(study | {"best_lag": study["lag"]})
    facts = [Fact("Recordings", f"{study['recordings']:,}", " in ".join(counts))]
    facts += [_describe_compression(study), lag]
    facts += [
        _describe_estimate(
            record, f"ΔJ within, {row['condition']}", format_number(row["mean"]), row
        )
        for row in record.tables["conditions"][:MAX_CONDITION_FACTS]
        if row["measure"] == "delta_j"
    ]
    return Headline(title if tested else "Nothing was compared", "plain", study["reason"], facts)


def build_headline(record: JobRecord) -> Headline:
    """The headline of a `record` that has passed through `normalize_record`."""
    rows = select_reported_rows(record.tables["summary"])
    row = rows[0]
    if row["status"] != "ok":
        return Headline("The job failed", "failed", row["error"])
    warnings = list_warnings(rows)
    if "contrast" in record.tables:
        contrast, facts = record.tables["contrast"][0], list(_list_contrast_facts(record, rows))
        higher = "first" if contrast["difference"] > 0 else "second"
        title = (
            f"ΔJ is higher in the {higher} condition"
            if contrast["differs"]
            else "No clear difference"
        )
        return Headline(title, "plain", contrast["reason"], facts, warnings)
    if "study" in record.tables:
        return _build_study_headline(record)
    if verdict := get_verdict(record):
        name, facts = verdict["verdict"], list(_list_scan_facts(record))
        return Headline(VERDICT_TITLES[name], name, verdict["reason"], facts, warnings)
    j, j_micro, delta_j = (format_measure([row], name) for name in ("j", "j_micro", "delta_j"))
    reason = (
        "One scale was fitted, so there is no verdict: a positive ΔJ alone does not show "
        "emergence. Run with q=auto to search the scales and test the best one."
    )
    facts = [Fact("J, nats per dimension", j, f"micro {j_micro}"), _describe_compression(row)]
    if has_value(row, "ci_low"):  # earlier releases stored none for a fit
        facts.insert(0, _describe_estimate(record, "ΔJ, nats per dimension", delta_j, row))
        facts.append(_describe_lag(row | {"best_lag": row["lag"]}))
    facts += _describe_skills(record)
    return Headline(f"ΔJ = {delta_j} at q = {row['q']}", "plain", reason, facts, warnings)
