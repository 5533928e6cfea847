"""EEG and MEG: EDF, BDF, FIF, BrainVision and EEGLAB through MNE, and FieldTrip structures."""

import re
from collections.abc import Iterable
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np

from nisrun.core.file_config import FileConfig
from nisrun.io.messages import import_extra
from nisrun.io.table import Table, check_size
from nisrun.preprocessing.notes import format_list

NON_BRAIN_TYPES = ("stim", "eog", "ecg", "emg", "resp", "ref_meg", "chpi", "syst", "ias", "misc")
# EDF, BrainVision and FieldTrip state no channel types, so MNE calls every channel EEG.
# Clinical systems add a prefix and a reference, as in `EEG EKG1-REF` or `Chin EMG`.
NON_BRAIN_NAME = re.compile(
    r"(?i)(?<![a-z])([hvlr]?eog|ecg|ekg|emg|resp|status|trigger|sti[ m\d]|event|photic|s[ap]o2)"
    r"|^(eeg )?[lr]oc(?![a-z0-9])"
)
BOUNDARY = re.compile(r"(?i)(bad |edge )?boundary|edge.*|new segment.*")
BAD_SEGMENT = re.compile(r"(?i)(\w+/)?bad")


def _find_auxiliary(names: list[str], types: list[str]) -> dict[int, str]:
    """The channels that record no brain signal, unless those are all that there are."""
    roles = {i: "not a brain signal" for i, n in enumerate(names) if NON_BRAIN_NAME.search(n)}
    roles |= {i: f"{kind} channels" for i, kind in enumerate(types) if kind in NON_BRAIN_TYPES}
    if len(roles) == len(names):
        return {i: role for i, role in roles.items() if types[i : i + 1] == ["stim"]}
    return roles


def convert_mne(instance: Any, source: object, config: FileConfig) -> Table:
    """A Raw or Epochs object in SI units, with its bad channels NaN and bad segments censored."""
    names, is_epochs = instance.ch_names, hasattr(instance, "drop_bad")
    check_size(source, len(instance.times), len(names), config)
    breaks = censored = None
    if is_epochs:
        epochs = instance.get_data(picks=names, verbose="error")
        values, lengths = np.vstack(epochs.transpose(0, 2, 1)), [epochs.shape[2]] * len(epochs)
    else:
        values, lengths = instance.get_data(verbose="error").T, []
        breaks, censored = np.zeros((2, len(values) + 1), bool)
        for annotation in instance.annotations:
            span = annotation["onset"] - instance.first_time + np.array([0, annotation["duration"]])
            # EEGLAB puts a boundary halfway between two samples.
            start, stop = (span * instance.info["sfreq"] + 0.51).astype(int).clip(0, len(values))
            if BOUNDARY.fullmatch(annotation["description"]):
                breaks[start] = True
            elif BAD_SEGMENT.match(annotation["description"]):
                censored[start:stop] = True
        breaks, censored = breaks[:-1], censored[:-1]
    auxiliary = _find_auxiliary(names, instance.get_channel_types())
    table = Table(values, names, 1 / instance.info["sfreq"], lengths=lengths, breaks=breaks)
    table.only_channels, table.auxiliary, table.censored = True, auxiliary, censored
    locations = {channel["ch_name"]: channel["loc"][:3] for channel in instance.info["chs"]}
    table.positions = {name: xyz for name, xyz in locations.items() if np.abs(xyz).sum() > 0}
    if bad := [name for name in instance.info["bads"] if name not in config.columns]:
        table.values = np.where(np.isin(names, bad), np.nan, values)
        table.warnings.append(
            f"Channels that the file marks as bad are missing: {format_list(bad)}."
        )
    return table


def read_eeg(path: Path, config: FileConfig) -> Table:
    mne = import_extra("mne", "eeg")
    with mne.use_log_level("error"):
        if path.suffix.lower() == ".set":
            fields = import_extra("pymatreader", "eeg").read_mat(path, ["EEG", "trials"])
            if fields.get("EEG", fields)["trials"] > 1:
                return convert_mne(mne.read_epochs_eeglab(path), path, config)
        elif ".fif" in path.name.lower() and mne.what(path) == "epochs":
            return convert_mne(mne.read_epochs(path, proj=False), path, config)
        raw = mne.io.read_raw(path)
        table = convert_mne(raw, path, config)
    header = raw._raw_extras[0]  # MNE has no public record of EDF's sampling rates
    rates = header["n_samps"][header["sel"]] if "n_samps" in header else np.ones(len(table.names))
    if slow := [n for n, rate in zip(table.names, rates, strict=True) if rate < rates.max()]:
        table.warnings.append(f"Upsampled to the fastest channel's rate: {format_list(slow)}.")
    return table


def list_companions(path: Path) -> list[Path]:
    """BrainVision's data and markers, EEGLAB's data, and the later parts of a split FIF file."""
    stem, found = escape(path.stem), list[Path]()
    if path.suffix.lower() == ".vhdr":
        names = re.findall(r"(?mi)^(?:Data|Marker)File=(.+?)\s*$", path.read_text(errors="replace"))
        found = [*(path.parent / name for name in names), path.with_suffix(".vmrk")]
    elif path.suffix.lower() == ".set":
        found = [*path.parent.glob(f"{stem}.fdt")] or [*path.parent.glob("*.fdt")]
    elif path.suffix.lower() == ".fif":
        parts = stem.replace("_split-01_", "_split-*_") if "_split-01_" in stem else f"{stem}-[0-9]"
        found = [*path.parent.glob(f"{parts}.fif")]
    return [each for each in found if each != path and each.is_file()]


def find_fieldtrip_structure(path: Path, variables: Iterable[str], config: FileConfig) -> str:
    """The one structure with trials and labels among a MAT file's `variables`, if any."""
    trials, labels = (
        {match[1] for name in variables if (match := re.fullmatch(rf"(\w+)/{field}(/1)?", name))}
        for field in ("trial", "label")
    )
    names = [name for name in trials & labels if config.variable in ((), (name,))]
    return names[0] if len(names) == 1 and path.suffix.lower() == ".mat" else ""


def read_fieldtrip(path: Path, name: str) -> Table:
    """Read with pymatreader, as MNE does; MNE itself refuses trials of unequal length."""
    data = import_extra("pymatreader", "eeg").read_mat(path, [name], ["previous", "cfg"])[name]
    channels = np.ravel(data["label"]).tolist()
    is_single = isinstance(data["trial"], np.ndarray) and data["trial"].ndim == 2
    arrays = [np.transpose(trial) for trial in ([data["trial"]] if is_single else data["trial"])]
    times = data["time"] if np.ndim(data["time"][0]) == 0 else data["time"][0]
    time_step = 1 / data["fsample"] if "fsample" in data else np.diff(times).mean()
    table = Table(np.vstack(arrays), channels, float(time_step), only_channels=True)
    table.lengths = [len(array) for array in arrays] if len(arrays) > 1 else []
    table.auxiliary = _find_auxiliary(channels, [])
    return table
