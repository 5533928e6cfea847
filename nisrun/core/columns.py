"""The registry of result columns: how the terminal, the report and DataFrames show each one."""

from collections.abc import Iterable
from dataclasses import dataclass

from nisrun.core.errors import SettingError
from nisrun.core.registry import Registry

NATS_PER_DIMENSION = "nats per dimension"


@dataclass(frozen=True)
class Column:
    """The specification of one column of a result table.

    Attributes:
        name: Its name in results.h5.
        label: Its heading in the terminal and the report.
        unit: Such as "nats"; empty for a pure number.
        number_format: A format specification for its values.
        in_terminal, in_report: Whether their tables of measures show it.
        is_flag: Whether it is stored as 0 or 1, and read into Python as a bool.
        is_capped: Whether it is only a bound in rows with `at_floor`.
        shows_spread: Whether its mean over seeds is shown with the standard deviation.
    """

    name: str
    label: str
    unit: str = ""
    number_format: str = ".3f"
    in_terminal: bool = False
    in_report: bool = True
    is_flag: bool = False
    is_capped: bool = False
    shows_spread: bool = False


COLUMNS: Registry[Column] = Registry("column")

_BUILT_IN_NAMES = {  # those of /summary and /recordings that have no `Column`; the others are added
    *("sim", "model", "train", "p", "q", "q_setting", "seed", "sigma", "delta_max", "alpha"),
    *("lag", "history", "status", "error", "seconds", "run", "fitted_model", "parameters"),
    *(
        "j_paper",
        "j_paper_micro",
        "j_validation",
        "ci_low",
        "ci_high",
        "p_value",
        "log_loss",
        "mae_micro",
    ),
    *("mae_rollout", "rollout_steps", "skill_micro", "rosas_delta", "rosas_gamma"),
    *("skill_kept_validation", "collective_skill_kept_validation"),
    *("path", "subject", "condition", "pairs", "autocorrelation", "standard_error"),
    *(
        f"{name}_{scale}"
        for name in ("ei_bits", "determinism_bits", "degeneracy_bits", "states")
        for scale in ("micro", "macro")
    ),
}


def check_column_names(names: Iterable[str]) -> None:
    """Refuse the names of a plugin's columns if nisrun writes one of them itself."""
    if taken := sorted(_BUILT_IN_NAMES.intersection(names)):
        raise SettingError(f"A plugin may not overwrite the built-in column {taken[0]}: rename it.")


def register_columns(*columns: Column, is_built_in: bool = False) -> None:
    """Make `columns` known. A plugin's column may replace only another plugin's."""
    names = [column.name for column in columns]
    if is_built_in:
        _BUILT_IN_NAMES.update(names)
    else:
        check_column_names(names)
    for column in columns:
        COLUMNS.register(column.name, column)


register_columns(
    Column("ei", "EI", "nats", in_terminal=True, is_capped=True),
    Column("j", "J", NATS_PER_DIMENSION, in_terminal=True, is_capped=True, shows_spread=True),
    Column("j_micro", "J micro", NATS_PER_DIMENSION, in_terminal=True, is_capped=True),
    Column(
        "delta_j", "ΔJ", NATS_PER_DIMENSION, in_terminal=True, is_capped=True, shows_spread=True
    ),
    Column("mae", "MAE", "the data's units", "#.3g", in_terminal=True),
    Column("nmae", "nMAE", "standard deviations", "#.3g", in_terminal=True),
    Column("skill", "Skill", in_terminal=True),
    Column("skill_kept", "Skill kept", in_terminal=True),
    Column("collective_skill_kept", "Collective skill kept", in_terminal=True),
    Column("collective_gain", "Collective gain"),
    Column("determinism", "Determinism", NATS_PER_DIMENSION, is_capped=True),
    Column("degeneracy", "Degeneracy", NATS_PER_DIMENSION, is_capped=True),
    Column("delta_j_paper", "ΔJ paper", NATS_PER_DIMENSION),
    Column("psi", "Ψ", "nats"),
    *(
        Column(name, name, in_report=False, is_flag=True)
        for name in ("at_floor", "nonlinear", "differs", "paired", "changed")
    ),
    is_built_in=True,
)
