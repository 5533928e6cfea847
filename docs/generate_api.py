"""Write api.md from the docstrings: `python docs/generate_api.py`."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import nisrun

PATH = Path(__file__).with_name("api.md")
SECTIONS = {
    "Calls": [
        "fit",
        "scan",
        "contrast",
        "run_study",
        "score_macro",
        "apply",
        "load",
        "read_results",
        "NIS",
    ],
    "Results": [
        "results.base.Result",
        "Fit",
        "Scan",
        "Contrast",
        "Study",
        "MacroScore",
        "results.equations.Equations",
    ],
    "Errors": ["NisrunError", "DataWarning"],
    "Extensions": [
        *("measures.registry.Measure", "measures.registry.MeasureInput"),
        *("measures.registry.MeasureResult", "core.columns.Column", "models.base.MacroModel"),
        "training.user_batch.TrainingBatch",
        *("io.registry.register_reader", "io.table.Table"),
    ],
}


def format_signature(name: str, function: Any) -> str:
    signature = inspect.signature(function).parameters.values()
    parameters = [each.replace(annotation=each.empty) for each in signature if each.name != "self"]
    return f"{name}{inspect.Signature(parameters)}"


def format_docstring(item: Any) -> str:
    """Google-style sections as Markdown lists."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(item) or "")
    text = re.sub(r"^ {4}([*\w, ]+): ", lambda m: f"- `{m[1]}`: ", text, flags=re.MULTILINE)
    text = re.sub(
        r"^Returns:\n((?: {4}.*\n?)+)",
        lambda m: "Returns: " + " ".join(m[1].split()),
        text,
        flags=re.MULTILINE,
    )
    return re.sub(r"^(Args|Attributes):$", r"\1:\n", text, flags=re.MULTILINE)


def render_item(name: str) -> list[str]:
    item, title = (
        resolve_name(f"nisrun.{name}") if "." in name else getattr(nisrun, name),
        f"nisrun.{name}",
    )
    if not inspect.isclass(item):
        return [f"### `{format_signature(title, item)}`", format_docstring(item)]
    blocks = [f"### `{title}`", format_docstring(item)]
    for member_name, member in vars(item).items():
        function = getattr(member, "fget", None) or getattr(member, "func", member)  # a property
        is_own = inspect.isfunction(function) and function.__module__.startswith("nisrun")
        if is_own and function.__doc__ and not member_name.startswith("_"):
            label = member_name if function is not member else format_signature(member_name, member)
            blocks += [f"#### `{label}`", format_docstring(function)]
    return blocks


def render_reference() -> str:
    blocks = ["# API reference", "Generated from the docstrings by `docs/generate_api.py`."]
    for title, names in SECTIONS.items():
        blocks += [f"## {title}", *(block for name in names for block in render_item(name))]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PATH.write_text(render_reference(), "utf-8")
