"""BIDS names, and the sidecars and masks that belong to a recording."""

import json
import re
from collections import defaultdict
from pathlib import Path

from nisrun.core.errors import DataError
from nisrun.io.messages import translate_read_errors

ENTITY = re.compile(r"(?<![A-Za-z0-9])([a-z]+)-([A-Za-z0-9]+)")
MASK_ENDINGS = ("_outliers.tsv", "_desc-confounds_timeseries.tsv", "_desc-confounds_regressors.tsv")
METADATA_ENDINGS = (
    *MASK_ENDINGS,
    *("_events.tsv", "_channels.tsv", "_electrodes.tsv", "_scans.tsv", "_sessions.tsv"),
    "participants.tsv",
)


def parse_entities(name: str) -> dict[str, str]:
    """The `key-value` pairs of a file name, without leading zeros in the values."""
    return {key: value.lstrip("0") for key, value in ENTITY.findall(name)}


class SidecarIndex:
    """Finds the files that describe recordings, listing each directory once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def _list_candidates(self, directory: Path, name: str) -> list[Path]:
        """The JSON files and masks in `directory` for the subject of `name`, or for all."""
        if directory not in self._listings:
            self._listings[directory] = defaultdict(list)
            for path in sorted(directory.glob("*.json")) + sorted(directory.glob("sub-*.tsv")):
                if path.name.endswith((".json", *MASK_ENDINGS)):
                    subject = parse_entities(path.name).get("sub", "none")
                    self._listings[directory][subject].append(path)
        listing = self._listings[directory]
        if not listing:
            return []
        return listing.get("none", []) + listing.get(parse_entities(name).get("sub", "-"), [])

    def list_sidecars(self, path: Path) -> list[Path]:
        """The JSON files that apply to `path` by BIDS inheritance, the most specific first."""
        stem, entities = path.name.partition(".")[0], parse_entities(path.name)
        if "sub" not in entities:
            own = path.with_name(f"{stem}.json") if self._list_candidates(path.parent, "") else None
            return [own] if own and own.is_file() else []
        directories = path.absolute().parents
        depths = [i for i, each in enumerate(directories[:3]) if each.name.startswith("sub-")]
        found = []
        for directory in directories[: max(depths, default=-1) + 2]:
            candidates = [
                each
                for each in self._list_candidates(directory, path.name)
                if each.name.endswith(f"_{stem.rpartition('_')[2]}.json") or each.stem == stem
                if parse_entities(each.name).items() <= entities.items()
            ]
            found += sorted(candidates, key=lambda each: -len(each.name))
        return found

    def read_time_step(self, path: Path) -> float | None:
        """The seconds between frames, from RepetitionTime or SamplingFrequency."""
        for sidecar in self.list_sidecars(path):
            with translate_read_errors(sidecar, "JSON"):
                fields = json.loads(sidecar.read_bytes())
            for key, exponent in (("RepetitionTime", 1), ("SamplingFrequency", -1)):
                value = fields.get(key) if isinstance(fields, dict) else None
                if isinstance(value, int | float) and value > 0:
                    return float(value) ** exponent
        return None

    def find_mask(self, path: Path) -> Path | None:
        """XCP-D's mask beside `path`, or else fMRIPrep's table of confounds."""
        entities = parse_entities(path.name)
        for ending in MASK_ENDINGS if "sub" in entities else ():
            masks = [
                each
                for each in self._list_candidates(path.parent, path.name)
                if each.name.endswith(ending) and each != path
                if parse_entities(each.name.removesuffix(ending)).items() <= entities.items()
            ]
            if len(masks) > 1:
                raise DataError(
                    f"{masks[0]} and {masks[1]} both fit {path}: choose with sim.censor."
                )
            if masks:
                return masks[0]
        return None
