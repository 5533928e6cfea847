"""Type aliases that several packages share."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.int64]
type Row = dict[str, Any]  # one row of a result table, by column name
type MapFunction = Callable[..., Iterable[Any]]  # the built-in map, or a parallel one
