"""NIfTI images, averaged over the regions of an atlas by nilearn, and parcellated CIFTI."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.messages import import_extra, translate_read_errors
from nisrun.io.paths import find_single_file
from nisrun.io.table import Table
from nisrun.preprocessing.notes import format_shape

SECONDS_PER_UNIT = {"sec": 1.0, "msec": 1e-3, "usec": 1e-6}


def _convert_cifti(image: Any, path: Path, config: FileConfig) -> Table:
    series, parcels = map(image.header.get_axis, (0, 1))
    if not (hasattr(series, "step") and hasattr(parcels, "voxels")):
        raise DataError(
            f"{path} is not a parcellated time series (.ptseries.nii): make one with "
            "wb_command -cifti-parcellate."
        )
    if config.atlas:
        raise DataError(f"sim.atlas does not apply to {path}, which is parcellated already.")
    time_step = float(series.step) if series.unit == "SECOND" else None
    return Table(np.asarray(image.dataobj), parcels.name.tolist(), time_step, only_channels=True)


def read_image(path: Path, config: FileConfig) -> Table:
    """The mean of each region in each volume, named by the region's code in `config.atlas`.

    The atlas is resampled to the image's grid. A region with no voxel there is missing.
    """
    nibabel = import_extra("nibabel", "fmri")
    image = nibabel.load(path)
    if isinstance(image, nibabel.Cifti2Image):
        return _convert_cifti(image, path, config)
    if image.ndim != 4:
        raise DataError(
            f"{path} is not a series of volumes: its shape is {format_shape(image.shape)}."
        )
    if not config.atlas:
        raise DataError(
            f"{path} holds voxels: add sim.atlas=IMAGE, a label image in the same space."
        )
    atlas_path = find_single_file(config.atlas, "atlas")
    with translate_read_errors(atlas_path, "a NIfTI image"):
        atlas = nibabel.squeeze_image(nibabel.load(atlas_path))
        codes = np.unique(np.asarray(atlas.dataobj))
    if atlas.ndim != 3 or (codes % 1 != 0).any():
        raise DataError(f"sim.atlas={atlas_path} is not a 3-D image of integer labels.")
    images, regions = (import_extra(f"nilearn.{name}", "fmri") for name in ("image", "regions"))
    with warnings.catch_warnings(action="ignore"):
        atlas = images.resample_img(atlas, image.affine, image.shape[:3], interpolation="nearest")
        if not np.asarray(atlas.dataobj).any():
            raise DataError(
                f"sim.atlas={atlas_path} does not overlap {path}: use one in its space."
            )
        signals, present = regions.img_to_signals_labels(image, atlas)[:2]
    codes = codes[codes != 0]
    values = np.full((len(signals), len(codes)), np.nan, signals.dtype)
    values[:, np.searchsorted(codes, present)] = signals
    scale = SECONDS_PER_UNIT.get(image.header.get_xyzt_units()[1], 0)
    time_step = scale * float(str(image.header.get_zooms()[3])) or None
    return Table(values, [str(int(code)) for code in codes], time_step, only_channels=True)
