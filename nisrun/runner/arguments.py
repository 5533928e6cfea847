"""Quote paths and column names for Hydra, so that users need only the shell's quoting."""

import os
import re

from nisrun.runner.hydra_adapter import quote_string

COMMON_KEYS = ("out", "contrast", "sim.path", "study.design")
LIST_KEYS = (
    *("contrast", "sim.path", "sim.confounds", "sim.censor", "sim.variable", "sim.columns"),
    *("sim.drop", "sim.time", "sim.trajectory", "sim.confound_columns", "study.covariates"),
)
FILE_KEYS = (*COMMON_KEYS, *LIST_KEYS, "sim.group", "sim.labels", "sim.agent", "sim.atlas")


def quote_value(text: str) -> str:
    """Quote `text`, unless it is a keyword or is quoted already."""
    is_literal = text in ("null", "true", "false") or re.fullmatch(r"""'.*'|".*\"""", text)
    return text if is_literal else quote_string(text)


def _split_items(text: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    return re.findall(r"""'[^']*'(?=,|$)|"[^"]*"(?=,|$)|\[[^]]*](?=,|$)|[^,]+""", text)


def _quote_items(key: str, text: str) -> str:
    is_list = key in LIST_KEYS and re.fullmatch(r"\[[^][]*]", text) and not os.path.lexists(text)
    if not is_list:
        return quote_value(text)
    return f"[{','.join(quote_value(item.strip()) for item in _split_items(text[1:-1]))}]"


def quote_overrides(arguments: list[str], is_sweep: bool) -> list[str]:
    """Quote the values of text keys. In a sweep a comma separates values, except in `out`."""
    text_keys = FILE_KEYS if "sim=file" in arguments else COMMON_KEYS
    result = []
    for argument in arguments:
        key, _, text = argument.partition("=")
        if text and key.lstrip("+") in text_keys:
            values = _split_items(text) if is_sweep and key != "out" else [text]
            argument = f"{key}={','.join(_quote_items(key.lstrip('+'), each) for each in values)}"
        result.append(argument)
    return result
