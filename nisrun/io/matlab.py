"""The arrays of MAT files, named by their paths through structs and cells, such as data/trial/1."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nisrun.io.variables import Variable

NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint")
OTHER = Variable((), tuple)  # text, an object or an empty array


def _list_v5_variables(name: str, item: Any) -> Iterator[tuple[str, Variable]]:
    if hasattr(item, "toarray"):
        yield name, Variable(item.shape, item.toarray, item.dtype)
    elif type(item) is not np.ndarray:
        yield name, OTHER
    elif not item.dtype.hasobject:
        yield name, Variable(item.shape, item.view, item.dtype) if item.size else OTHER
    elif item.dtype.names and item.size == 1:
        for key in item.dtype.names:
            yield from _list_v5_variables(f"{name}/{key}", item[key].item())
    else:
        cells = item.ravel(order="F")
        for i in range(item.size):
            cell = cells[i : i + 1] if item.dtype.names else cells[i]
            yield from _list_v5_variables(f"{name}/{i + 1}", cell)


def load_v5_variables(path: Path) -> dict[str, Variable] | None:
    """None for version 7.3. Earlier versions cannot exceed the limits, so they are loaded."""
    from scipy.io import loadmat, matlab

    with path.open("rb") as file:
        if matlab.matfile_version(file)[0] == 2:
            return None
        items = {n: item for n, item in loadmat(file, spmatrix=False).items() if n[:2] != "__"}
    return dict(pair for name, item in items.items() for pair in _list_v5_variables(name, item))


def _load_dense(dataset: Any) -> NDArray:
    """MATLAB stores its axes in reverse, and a complex number as a record."""
    array = dataset[()].T
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def list_v73_variables(item: Any, name: str = "") -> Iterator[tuple[str, Variable]]:
    """The arrays under an h5py group or dataset."""
    from scipy.sparse import csc_array

    matlab_class = np.asarray(item.attrs.get("MATLAB_class", "double"), str).item()
    if "MATLAB_sparse" in item.attrs:
        shape = (int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1)
        parts = [item.get(key, np.zeros(0, int)) for key in ("data", "ir", "jc")]
        yield name, Variable(shape, lambda: csc_array(tuple(p[:] for p in parts), shape).toarray())
    elif not hasattr(item, "dtype"):
        for key in (key for key in item if not key.startswith("#")):
            yield from list_v73_variables(item[key], f"{name}/{key}".lstrip("/"))
    elif item.dtype.hasobject:
        for i, reference in enumerate(item[()].ravel()):
            yield from list_v73_variables(item.file[reference], f"{name}/{i + 1}")
    elif matlab_class.startswith(NUMERIC_CLASSES) and "MATLAB_empty" not in item.attrs:
        dtype = np.dtype(complex) if item.dtype.names else item.dtype
        yield name, Variable(item.shape[::-1], lambda: _load_dense(item), dtype)
    else:
        yield name, OTHER
