"""Animal trackers: SLEAP, DeepLabCut and TRex, and the likelihoods of tracked points."""

import json
import pickletools
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.messages import import_extra
from nisrun.io.table import Table, check_size
from nisrun.io.variables import Variable

LIKELIHOOD = re.compile(r"(?i)(?:(.*)[ _.])?(likelihood|confidence|(?<=\.)score)(#\d+)?")
COORDINATE = re.compile(r"(?i)(?:(.*)[ _.])?[xyz](#\d+)?")
DEFAULT_MIN_LIKELIHOOD = 0.6  # DeepLabCut's pcutoff; SLEAP's scores are not probabilities


def _convert_poses(poses: NDArray, tracks: list[str], nodes: list[str]) -> Table:
    """`poses` is [frame, track, node, (x, y, perhaps score)]."""
    levels = [nodes, ["x", "y", "score"][: poses.shape[3]]]
    names = map(".".join, product(*([tracks] if poses.shape[1] > 1 else []), *levels))
    return Table(poses.reshape(len(poses), -1), list(names), only_channels=True)


def read_slp(path: Path, config: FileConfig) -> Table:
    labels = import_extra("sleap_io", "tracks").load_slp(str(path), open_videos=False)
    if len(labels.videos) != 1:
        raise DataError(
            f"{path} has {len(labels.videos)} videos: export one analysis file for each."
        )
    if not labels.tracks and any(len(frame) > 1 for frame in labels):
        raise DataError(f"{path} has several animals but no tracks: run SLEAP's tracking first.")
    tracks, nodes = [track.name for track in labels.tracks], labels.skeleton.node_names
    check_size(path, len(labels), 2 * len(tracks) * len(nodes), config)
    return _convert_poses(labels.numpy(return_confidence=True), tracks, nodes)


def _read_sleap_analysis(file: Any, config: FileConfig) -> Table:
    """Read with h5py, as SLEAP's documentation does."""
    is_transposed = file.attrs.get("transpose", True)
    default = '["track","xy","node","frame"]' if is_transposed else '["frame","node","xy","track"]'
    dimensions = json.loads(file["tracks"].attrs.get("dims", default))
    order = [dimensions.index(name) for name in ("frame", "track", "node", "xy")]
    frame_count = file["tracks"].shape[order[0]]
    check_size(file.filename, frame_count, file["tracks"].size // frame_count, config)
    poses = file["tracks"][()]
    if "point_scores" in file:
        scores = np.expand_dims(file["point_scores"][()], order[3])
        poses = np.concatenate([poses, scores], axis=order[3])
    tracks, nodes = ([n.decode() for n in file[key][()]] for key in ("track_names", "node_names"))
    return _convert_poses(poses.transpose(order), tracks, nodes)


def _list_pickled_strings(content: bytes) -> list[str]:
    """The strings in a pickle, in order, from its opcodes: nothing in it is executed."""
    strings, memo, previous = [], dict[int, str | None](), None
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if argument is None else argument] = previous
            continue
        previous = memo.get(argument or 0) if opcode.name.endswith("GET") else argument
        previous = previous if isinstance(previous, str) else None
        strings += [] if previous is None else [previous]
    return strings


def _read_pandas_table(dataset: Any) -> Table:
    """DeepLabCut's table, whose column names pandas stores as pickled tuples."""
    records, names = dataset[()], []
    blocks = [name for name in records.dtype.names if name.startswith("values_block_")]
    for block in blocks:
        strings = _list_pickled_strings(bytes(dataset.attrs[f"{block}_kind"]))
        levels = np.reshape(strings, (records[block].shape[1], -1))
        names += [".".join(column[len(column) > 2 :]) for column in levels]  # without the scorer
    table = Table(np.hstack([records[block] for block in blocks]), names)
    if records["index"].dtype.kind == "i":
        table.times = records["index"].astype(np.float64)
    return table


def _read_trex(variables: dict[str, Variable], x: str) -> Table:
    positions = np.column_stack([variables[name].load() for name in (x, "Y" + x[1:])])
    if "missing" in variables:
        positions[variables["missing"].load() > 0] = np.nan
    frames = variables["frame"].load().astype(np.float64)
    table = Table(positions, ["X", "Y"], times=frames, only_channels=True)
    if "time" in variables:
        table.time_step = float(np.nanmedian(np.diff(variables["time"].load()) / np.diff(frames)))
    table.notes.append(f"Read TRex's {x} and Y{x[1:]}; sim.variable chooses others.")
    return table


def read_tracks(variables: dict[str, Variable], file: Any, config: FileConfig) -> Table | None:
    """The poses in a tracker's NPZ or HDF5 `file`, or None if it is not a tracker's."""
    if file and variables.keys() >= {"tracks", "node_names", "track_names"}:
        return _read_sleap_analysis(file, config)
    tables = [name for name in variables if name.endswith("/table")]
    if file and len(tables) == 1 and "values_block_0_kind" in file[tables[0]].attrs:
        return _read_pandas_table(file[tables[0]])
    for x in ("X#wcentroid", "X#centroid", "X#pcentroid", "X"):
        is_trex = "#" in x or "frame_segments" in variables or "missing" in variables
        if is_trex and variables.keys() >= {"frame", x, "Y" + x[1:]}:
            return _read_trex(variables, x)
    return None


def find_likelihoods(
    names: Sequence[str], config: FileConfig
) -> list[tuple[int, list[int], float]]:
    """For each likelihood column: its index, the coordinates of its point, and its threshold."""
    points: dict[tuple, list[int]] = {}
    for index, match in enumerate(map(COORDINATE.fullmatch, names)):
        if match:
            points.setdefault(match.groups(), []).append(index)
    found = []
    for index, match in enumerate(map(LIKELIHOOD.fullmatch, names)):
        if match and (match[1], match[3]) in points:
            default = -np.inf if match[2].lower() == "score" else DEFAULT_MIN_LIKELIHOOD
            threshold = default if config.min_likelihood is None else config.min_likelihood
            found.append((index, points[match[1], match[3]], threshold))
    return found
