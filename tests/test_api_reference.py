"""docs/api.md follows the docstrings."""

import nisrun
from docs.generate_api import PATH, render_reference


def test_api_reference_is_current_and_complete():
    text = PATH.read_text("utf-8")
    assert text == render_reference(), "Run python docs/generate_api.py"
    assert all(f"nisrun.{name}" in text for name in nisrun.__all__)
