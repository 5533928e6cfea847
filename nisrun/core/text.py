"""Text that can be stored in HDF5 files, in DataFrames and in spreadsheets."""

FORMULA_START = r"^(?=[=+\-@\t\r])"  # a spreadsheet runs such text, unless ' is put before it


def escape_text(text: str) -> str:
    """Escape NUL, and the surrogates that stand for the bytes of a file name that is not UTF-8."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", r"\x00")
