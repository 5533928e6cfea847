"""The reader of each file suffix. A built-in reader's module is imported on first use."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nisrun.core.file_config import FileConfig
from nisrun.core.registry import Registry

if TYPE_CHECKING:
    from nisrun.io.table import Table

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".1d", ".dat", ".xvg", ".colvar")
COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf")
FORMAT_OPTIONS = ("variable", "axes", "header", "separator", "decimal", "atlas")


@dataclass(frozen=True)
class Format:
    read: Callable[[Path, FileConfig], "Table"]
    options: tuple[str, ...]
    list_companions: Callable[[Path], list[Path]] | None


FORMATS = Registry[Format]("file suffix")


def register_reader(
    suffixes: Iterable[str],
    reader: Callable[[Path, FileConfig], "Table"],
    *,
    options: Iterable[str] = (),
    list_companions: Callable[[Path], list[Path]] | None = None,
) -> None:
    """Read the files that end in one of `suffixes` with `reader`.

    Args:
        suffixes: Such as [".abf"] or [".ptseries.nii"], in any case. The longest match is used.
        reader: From a path and the `sim.*` options to a `nisrun.io.table.Table` of raw values.
            Selection, validation and transforms follow, as for every format.
        options: Those of FORMAT_OPTIONS that `reader` honours. The others are refused by name.
        list_companions: The other files that `reader` opens for a path. Job hashes cover them.
    """
    for suffix in [suffixes] if isinstance(suffixes, str) else suffixes:
        name = "." + suffix.lower().lstrip(".")
        FORMATS.register(name, Format(reader, tuple(options), list_companions))


def find_suffix(path: Path) -> str:
    """The longest registered suffix of `path`, or "". PLUMED's name COLVAR counts as one."""
    name = path.name.lower()
    rest = name if name.startswith("colvar") else name.partition(".")[2]
    while rest and f".{rest}" not in FORMATS:
        rest = rest.partition(".")[2]
    return rest and f".{rest}"


def _defer_import(module: str, function: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(import_module(f"nisrun.io.{module}"), function)(*arguments)


register_reader(
    [
        suffix + compression
        for suffix in TEXT_SUFFIXES
        for compression in ("", *COMPRESSION_MODULES)
    ],
    _defer_import("text", "read_text"),
    options=("axes", "header", "separator", "decimal"),
)
register_reader(
    [".xlsx"], _defer_import("text", "read_xlsx"), options=("variable", "axes", "header")
)
register_reader([".parquet"], _defer_import("dataframes", "read_parquet"), options=["axes"])
register_reader(ARRAY_SUFFIXES, _defer_import("arrays", "read_array"), options=("variable", "axes"))
register_reader(
    [".nc", ".nc4"], _defer_import("netcdf", "read_netcdf"), options=("variable", "axes")
)
register_reader([".nwb"], _defer_import("nwb", "read_nwb"), options=["variable"])
register_reader([".slp"], _defer_import("tracks", "read_slp"))
register_reader([".nii", ".nii.gz"], _defer_import("fmri", "read_image"), options=["atlas"])
register_reader(
    [".edf", ".bdf", ".fif", ".fif.gz", ".vhdr", ".set"],
    _defer_import("eeg", "read_eeg"),
    list_companions=_defer_import("eeg", "list_companions"),
)
