"""PLUMED's and GROMACS's tables, which name their columns in directives."""

import re
from collections.abc import Iterable

import numpy as np

from nisrun.core.errors import DataError
from nisrun.io.table import Table

DIRECTIVE = re.compile(r"\s*(#!\s+FIELDS|@\s*(TYPE|title|xaxis|yaxis|s\d+\s+legend))\b")


def read_molecular_table(lines: Iterable[str], source: object) -> Table:
    """The table in `lines`, named by PLUMED's `#! FIELDS` or by an XVG file's legends."""
    lines = [" ".join(line.split()) for line in lines]
    directives = "\n".join(line for line in lines if line.startswith(("#", "@")))
    rows = [line for line in lines if line and not line.startswith(("#", "@"))]
    fields = {tuple(each.split()) for each in re.findall(r"(?m)^#! FIELDS (.*)", directives)}
    if len(fields) > 1 or "&" in rows[:-1]:
        raise DataError(f"{source} holds several tables: save each in a file of its own.")
    values = np.loadtxt(rows, comments=("#", "&"), ndmin=2)
    if fields:
        return Table(values, fields.pop())
    legends = dict(re.findall(r'(?m)^@\s*s(\d+)\s+legend\s+"(.*)"', directives))
    axis = re.findall(r'(?m)^@\s*xaxis\s+label\s+"(.+)"', directives) or ["time"]
    return Table(
        values, [axis[0], *(legends.get(str(i), f"s{i}") for i in range(values.shape[1] - 1))]
    )
