"""The files that the `sim.*` options refer to."""

import os
from collections.abc import Iterable
from pathlib import Path

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.core.file_kinds import detect_file_kind
from nisrun.io.bids import METADATA_ENDINGS, SidecarIndex
from nisrun.io.registry import COMPRESSION_MODULES, FORMATS, find_suffix
from nisrun.preprocessing.names import compute_natural_key
from nisrun.preprocessing.notes import format_list, format_option


def _normalize_path(path: Path) -> str:
    """Links are not followed, since git-annex points equal files at one object."""
    return os.path.abspath(path)  # noqa: PTH100


def _is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "~$"))


def _is_readable(path: Path) -> bool:
    return bool(find_suffix(path)) and not _is_hidden(path) and path.is_file()


def _remove_compression(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in COMPRESSION_MODULES else name


def list_companion_files(paths: Iterable[Path]) -> list[Path]:
    """The other files that the readers of `paths` open, such as BrainVision's .eeg."""
    formats = ((path, FORMATS.get(find_suffix(path))) for path in paths)
    return [p for path, f in formats if f and f.list_companions for p in f.list_companions(path)]


def _remove_metadata(files: list[Path], key: str) -> list[Path]:
    """The recordings among `files`, without companions, BIDS metadata and nisrun's output."""
    if key != "path":
        return files
    companions = set(list_companion_files(files))
    kept = [p for p in files if p not in companions and not p.name.endswith(METADATA_ENDINGS)]
    # `out` can be the directory of the data.
    names = "macro.csv", "recordings.tsv"
    outputs = {p for p in kept if p.match("*.h5") or p.name in names if detect_file_kind(p)}
    return [p for p in kept if p not in outputs]


def _suggest_pattern(directory: Path, file: Path) -> Path:
    """A glob for `file`, in a subdirectory of `directory`, and the like files of other subjects."""
    *between, name = file.relative_to(directory).parts
    pattern = Path(*"*" * len(between), name.replace(between[0], "*"))
    if len(list(directory.glob(str(pattern)))) == 1:
        pattern = pattern.with_name(f"*{file.suffix}")
    return directory / pattern


def _list_directory(directory: Path, key: str, reserved: set[str]) -> list[Path]:
    listed = [
        p for p in directory.iterdir() if _is_readable(p) and _normalize_path(p) not in reserved
    ]
    if not (files := _remove_metadata(listed, key)):
        nested = [p for p in directory.glob("*/**/*") if _is_readable(p)]
        if first := min(_remove_metadata(nested, key), default=None):
            raise DataError(
                f"{directory} has its recordings in subdirectories: say which to read, as in "
                f"{format_option(key, str(_suggest_pattern(directory, first)))}."
            )
        files = listed
    if len(suffixes := sorted({_remove_compression(find_suffix(path)) for path in files})) > 1:
        example = format_option(key, str(directory / f"*{suffixes[0]}"))
        raise DataError(
            f"{directory} holds {format_list(suffixes)} files: choose, as in {example}."
        )
    return files


def _expand_glob(pattern: Path, key: str) -> list[Path]:
    """The part of the pattern that exists is taken literally, including its brackets."""
    root = next(parent for parent in pattern.parents if parent.is_dir())
    found = [p for p in root.glob(str(pattern.relative_to(root))) if not _is_hidden(p)]
    readable = [p for p in found if _is_readable(p)]
    return _remove_metadata(readable, key) or readable or found


def find_files(patterns: Iterable[str], key: str, excluded: Iterable[Path] = ()) -> list[Path]:
    """The files that the `patterns` of sim.`key` match, in natural order within each pattern."""
    reserved = {_normalize_path(path) for path in excluded}
    found: dict[str, Path] = {}
    for pattern in patterns:
        try:
            path, files = Path(pattern).expanduser(), []
            for match in [path] if path.exists() else _expand_glob(path, key):
                files += _list_directory(match, key, reserved) if match.is_dir() else [match]
        except DataError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            raise DataError(f"sim.{key}={pattern} cannot be searched: {error}.") from None
        new = {_normalize_path(file): file for file in sorted(files, key=compute_natural_key)}
        new = {name: file for name, file in new.items() if name not in reserved}
        if not new:
            raise DataError(f"sim.{key}={pattern} matches no file to read, from {Path.cwd()}.")
        found |= new
    for name, file in found.items():
        if (plain := _remove_compression(name)) != name and plain in found:
            raise DataError(f"sim.{key} matches both {file} and {found[plain]}: give one of them.")
    return list(found.values())


def find_single_file(pattern: str, key: str) -> Path:
    first, *others = find_files([pattern], key)
    if others:
        raise DataError(
            f"sim.{key}={pattern} matches {len(others) + 1} files: choose one, as in "
            f"{format_option(key, str(first))}."
        )
    return first


def find_label_file(config: FileConfig) -> Path | None:
    """The file of `config.labels`, or else the BIDS lookup table beside `config.atlas`."""
    if config.labels:
        return find_single_file(config.labels, "labels")
    if not config.atlas:
        return None
    atlas = find_single_file(config.atlas, "atlas")
    table = atlas.with_name(atlas.name.rpartition(".nii")[0] + ".tsv")
    return table if table.is_file() else None


def _list_option_files(config: FileConfig) -> list[Path]:
    return [
        *find_files(config.confounds, "confounds"),
        *find_files(config.censor or (), "censor"),
        *find_files(filter(None, [config.atlas]), "atlas"),
        *filter(None, [find_label_file(config)]),
    ]


def list_recording_files(config: FileConfig) -> list[Path]:
    """The files of `config.path` in natural order, without those that other options name."""
    files = find_files(config.path, "path", _list_option_files(config))
    return sorted(files, key=compute_natural_key) if len(config.path) > 1 else files


def list_unread_files(config: FileConfig, files: list[Path]) -> list[Path]:
    """The files in the directories of `config.path` that no reader takes, documents aside."""
    directories = filter(Path.is_dir, (Path(pattern).expanduser() for pattern in config.path))
    names = {path.name for path in files}
    others = (path for each in directories for path in each.iterdir() if path.name not in names)
    unread = {path for path in others if not find_suffix(path)}
    unread -= set(list_companion_files(files) if unread else ())
    documents = (".json", ".md", ".pdf", ".png", ".html", ".py", ".yaml", ".log", "")
    return sorted(
        p for p in unread if p.is_file() and not _is_hidden(p) and p.suffix not in documents
    )


def list_input_files(config: FileConfig) -> list[Path]:
    """Every file whose content affects the result, in natural order."""
    recordings, index = list_recording_files(config), SidecarIndex()
    files = [*recordings, *_list_option_files(config), *list_companion_files(recordings)]
    for path in recordings:
        files += index.list_sidecars(path)
        files += filter(None, [index.find_mask(path) if config.censor == () else None])
    return sorted({_normalize_path(path): path for path in files}.values(), key=compute_natural_key)
