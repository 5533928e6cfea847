"""The equations of a result, as users hold them."""

from typing import TYPE_CHECKING

from nisrun.core.types import Row
from nisrun.report.equation_text import format_equations
from nisrun.storage.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd

TERM_COLUMNS = ("variable", "term", "coefficient", "standard_error")


class Equations:
    """Sparse equations of the macro variables. Printing shows them, or why none fit."""

    def __init__(self, term_rows: list[Row], fit_rows: list[Row]) -> None:
        self._term_rows, self._fit_rows = term_rows, fit_rows

    @property
    def reason(self) -> str:
        """Why no short equation fits; empty if the equations fit."""
        return str(self._fit_rows[0]["reason"])

    @property
    def terms(self) -> "pd.DataFrame":
        """`variable`, `term`, `coefficient` and `standard_error`. Empty if no equation fits."""
        return to_frame(self._term_rows).reindex(columns=TERM_COLUMNS)

    @property
    def fits(self) -> "pd.DataFrame":
        """The table `equation_fits`: each variable's definition and held-out fit."""
        return to_frame(self._fit_rows)

    def __repr__(self) -> str:
        return format_equations(self._term_rows, self._fit_rows)
