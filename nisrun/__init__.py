"""Find causal emergence in time series with the Neural Information Squeezer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nisrun.api.calls import contrast, fit, run_study, scan
    from nisrun.api.saved import apply, load
    from nisrun.api.scoring import score_macro
    from nisrun.core.errors import DataWarning, NisrunError
    from nisrun.estimator import NIS
    from nisrun.results.estimates import Contrast, MacroScore, Scan, Study
    from nisrun.results.fit import Fit
    from nisrun.storage.results import read_results

__all__ = [
    "NIS",
    "Contrast",
    "DataWarning",
    "Fit",
    "MacroScore",
    "NisrunError",
    "Scan",
    "Study",
    "apply",
    "contrast",
    "fit",
    "load",
    "read_results",
    "run_study",
    "scan",
    "score_macro",
]
_MODULES = {
    "api.calls": ("contrast", "fit", "run_study", "scan"),
    "api.saved": ("apply", "load"),
    "api.scoring": ("score_macro",),
    "core.errors": ("DataWarning", "NisrunError"),
    "estimator": ("NIS",),
    "results.estimates": ("Contrast", "MacroScore", "Scan", "Study"),
    "results.fit": ("Fit",),
    "storage.results": ("read_results",),
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command's help and errors do not wait for PyTorch."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"nisrun.{module}"), name)
    raise AttributeError(f"module 'nisrun' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
