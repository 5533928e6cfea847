"""Type aliases that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Indices = NDArray[np.int64]
type Row = dict[str, Any]  # one row of a result table, by column name
