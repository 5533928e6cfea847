"""A fitted model as users hold it: with its channels' names and its measures."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from numbers import Real
from os import PathLike
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from nisrun.analysis.result import AnalysisResult
from nisrun.core.config import Factory
from nisrun.core.errors import DataError, SettingError
from nisrun.core.file_config import FileConfig
from nisrun.core.types import Row
from nisrun.io.table import find_channel_indices
from nisrun.models.base import MacroModel
from nisrun.results.base import LazyRecord, Result, convert_path
from nisrun.storage.models import read_model, write_model
from nisrun.storage.records import JobRecord, read_record, write_record

SAVED_METADATA = ("config", "versions", "data_hash", "command")
SAVED_ARRAYS = ("attributions", "centroids", "rollout_mae", "surrogates")  # none holds the data


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Fit(Result):
    """A coarse-graining and its macro dynamics.

    `encode`, `decode` and `predict` take an array [..., channel], a DataFrame, or a list of either,
    and return an array or a list of arrays to match.

    Attributes:
        channels: The channels that the model reads and predicts, in order.
        excluded_channels: The columns of the training data that were not used, such as constant
            ones. They may be present in the input, and are not in the output.
        lag: The frames that one step advances.
        reading: The `sim.*` options that the data were read with.
        summary: The held-out measures, as in a row of /summary.
    """

    model: MacroModel
    channels: list[str]
    excluded_channels: list[str]
    lag: int
    reading: dict[str, Any]
    summary: Row

    @classmethod
    def from_result(cls, result: AnalysisResult, reading: Row, record: LazyRecord) -> "Fit":
        assert result.evaluation
        return cls(
            model=result.evaluation.model,
            channels=list(result.trajectories.channels),
            excluded_channels=list(result.trajectories.excluded_channels),
            lag=result.evaluation.fold.lag,
            reading=reading,
            summary=result.rows[0],
            _record=record,
        )

    @classmethod
    def read_group(cls, group: h5py.Group, factories: Mapping[str, Factory]) -> "Fit":
        """The model of a saved file or of a job. A model file of format 1 has no record."""
        (model, stored), record = read_model(group, factories), read_record(group)
        record.tables.setdefault("summary", [{"status": "ok", **stored["summary"]}])
        record.texts.setdefault("channels", stored["channels"])
        return cls(
            model=model,
            channels=stored["channels"],
            excluded_channels=stored["set_aside"],
            lag=stored["lag"],
            reading=stored["reading"],
            summary=stored["summary"],
            _record=LazyRecord(record),
        )

    def write_group(self, group: h5py.Group) -> None:
        stored = {
            "channels": self.channels,
            "set_aside": self.excluded_channels,
            "lag": self.lag,
            "reading": self.reading,
            "summary": self.summary,
        }
        write_model(group, self.model, stored)

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file that `nisrun.load` reads. It holds numbers and text, but no frames."""
        record: JobRecord = self._record.get_record()
        arrays = {name: array for name, array in record.arrays.items() if name in SAVED_ARRAYS}
        # Without a job's identity, the file is never taken for one of `jobs/`.
        metadata = {
            name: record.metadata[name] for name in SAVED_METADATA if name in record.metadata
        }
        record = replace(record, metadata=metadata, arrays=arrays)
        write_record(convert_path(path), record, self.write_group, "model")

    @property
    def p(self) -> int:
        """The number of channels."""
        return self.model.p

    @property
    def q(self) -> int:
        """The number of macro variables."""
        return self.model.q

    @property
    def history(self) -> int:
        """The frames, one lag apart, that the measured predictions read."""
        return self.model.history

    @property
    def j(self) -> float:
        """Effective information of the macro dynamics, in nats per dimension."""
        return float(self.summary["j"])

    @property
    def delta_j(self) -> float:
        """`j` less that of the micro model."""
        return float(self.summary["delta_j"])

    def __repr__(self) -> str:
        return f"Fit(p={self.p}, q={self.q}, j={self.j:.3f}, delta_j={self.delta_j:.3f})"

    @cached_property
    def _frame_transforms(self) -> tuple[str, ...]:
        return FileConfig.with_defaults(**self.reading | {"path": "x"}).frame_transforms

    def _select_channels(self, x: Any) -> NDArray:
        """[..., p]: the model's channels, selected by name or by their column in the data."""
        if transforms := self._frame_transforms:
            raise DataError(
                f"This model was fitted after sim.{transforms[0]}, so single frames do not suit "
                "it. Use nisrun.apply(fit, recordings), which treats whole recordings the same way."
            )
        names = (*self.channels, *self.excluded_channels)
        is_numbered = all(name.isdecimal() and name != "0" for name in names)
        labels = x.axes[-1] if hasattr(x, "iloc") else None
        if labels is not None and type(labels).__name__ != "RangeIndex":  # which names nothing
            indices = find_channel_indices(self.channels, [str(name).strip() for name in labels])
            if None not in indices:
                x, is_numbered = x.take(indices, axis=x.ndim - 1), False
            elif not is_numbered:
                missing = self.channels[indices.index(None)]
                raise DataError(f"The model's channel {missing!r} is not among the columns.")
        array = _convert_to_floats(x)
        if is_numbered and self.excluded_channels and array.shape[-1] == len(names):
            columns = np.array(self.channels, dtype=int) - 1
            array = array[..., columns] if columns.max() < len(names) else array
        missing_values = np.array(self.reading.get("missing", ()), object).ravel()
        if codes := [float(each) for each in missing_values if isinstance(each, Real)]:
            array = np.where(np.isin(array, codes), np.nan, array)
        if array.shape[-1] != self.p:
            raise DataError(f"The model reads {self.p} channels, but x has shape {array.shape}.")
        return array

    def encode(self, x: Any) -> Any:
        """The macro states [..., q] of micro states x [..., p], which are in the data's units."""
        if _is_array_list(x):
            return [self.encode(each) for each in x]
        frames = self._select_channels(x)
        return self.model.encode(frames.reshape(-1, self.p)).reshape(*frames.shape[:-1], self.q)

    def decode(self, y: Any) -> Any:
        """The micro states [..., p] of macro states y [..., q]; probabilities if discrete."""
        if _is_array_list(y):
            return [self.decode(each) for each in y]
        states = _convert_to_floats(y)
        if states.shape[-1] != self.q:
            raise DataError(f"The model has q={self.q}, but y has shape {states.shape}.")
        return self.model.decode(states.reshape(-1, self.q)).reshape(*states.shape[:-1], self.p)

    def predict(self, x: Any, steps: int = 1, past: Any = None) -> Any:
        """[..., steps, p]: the micro states 1 to `steps` lags after each state of x [..., p].

        Args:
            past: [..., time, p], the consecutive frames that lead up to each state of x. A model
                with `history` over 1 then uses the last (history − 1) · lag of them.
        """
        if _is_array_list(x):
            pasts = [None] * len(x) if past is None else past
            return [
                self.predict(each, steps, before) for each, before in zip(x, pasts, strict=False)
            ]
        if not isinstance(steps, int | np.integer) or steps < 1:
            raise SettingError(f"steps={steps}: must be a whole number from 1.")
        frames = self._select_channels(x)
        windows = frames[..., None, :]
        if past is not None:
            earlier, span = self._select_channels(past), (self.history - 1) * self.lag
            if (
                earlier.ndim < 2
                or earlier.shape[:-2] != frames.shape[:-1]
                or earlier.shape[-2] < span
            ):
                raise DataError(
                    f"past must have {span} frames for each state, not {earlier.shape}."
                )
            windows = np.concatenate(
                [windows, earlier[..., -self.lag * np.arange(1, self.history), :]], -2
            )
        states = list(islice(self.model.rollout(windows.reshape(-1, *windows.shape[-2:])), steps))
        return np.stack(states, axis=1).reshape(*frames.shape[:-1], steps, self.p)


def _is_array_list(x: Any) -> bool:
    return isinstance(x, list | tuple) and len(x) > 0 and getattr(x[0], "ndim", 0) > 1


def _convert_to_floats(x: ArrayLike) -> NDArray:
    try:
        is_masked = isinstance(x, np.ma.MaskedArray)
        array = np.atleast_1d(np.ma.filled(np.ma.array(x, float), np.nan) if is_masked else x)
        return array if array.dtype.kind == "f" else array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(f"Expected a rectangular array of numbers ({error!s:.80}).") from None
