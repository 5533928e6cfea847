"""The role of each column of a table: time, id, likelihood or channel."""

import re
from collections import Counter
from dataclasses import dataclass

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.labels import Labels
from nisrun.io.long_tables import ID_NAME
from nisrun.io.table import INDEX, Table
from nisrun.io.time_index import FRAME, TIME, find_time_columns
from nisrun.io.tracks import LIKELIHOOD, find_likelihoods
from nisrun.preprocessing.names import match_pattern
from nisrun.preprocessing.notes import Notes, format_list, format_option

GLOBAL_SIGNAL = re.compile("(?i)globsig|global_?signal")
MARKER = re.compile(
    r"(?i)(marker|trigger|status|event|stim|sti|counter|condition|label)s?"
    r"([ _.]?(\d+|code|channel))?"
)
POINT = re.compile(r"(?i)(.+)[ _.][xyz]|[xyz](?:[ _.](.+)|(\d+))")


@dataclass(frozen=True)
class Roles:
    """Column indices, shared by all tables that have the same names and column types.

    Attributes:
        channels: The column of each channel, by the channel's name.
        parts: The part of each channel that shares one.
        id_candidates, named_ids: The columns that may be undeclared ids, and those named as ids.
        likelihoods: As `find_likelihoods` returns them.
    """

    time: list[int]
    channels: dict[str, int]
    parts: dict[str, str]
    id_candidates: list[int]
    named_ids: list[int]
    likelihoods: list[tuple[int, list[int], float]]


def _describe_auxiliary(table: Table, column: int) -> str:
    """What a column is, if its format or name shows it to be no part of the system's state."""
    name = table.names[column]
    if column in table.auxiliary:
        return table.auxiliary[column].replace(INDEX, "an index")
    if LIKELIHOOD.fullmatch(name):
        return "a tracker's likelihood"
    if GLOBAL_SIGNAL.fullmatch(name):
        return "the global signal"
    is_marker = not table.only_channels and (MARKER.fullmatch(name) or ID_NAME.fullmatch(name))
    return "a marker or id" if is_marker and not (table.values[:, column] % 1 > 0).any() else ""


class RoleAssigner:
    """Assigns roles in the same way to every table of one reading.

    Args:
        expected: Names that are channels, whatever they look like.
        counters, suspects: The columns that `find_counters` returns.
    """

    def __init__(
        self,
        config: FileConfig,
        notes: Notes,
        labels: Labels | None,
        expected: set[str],
        counters: set[str],
        suspects: set[str],
    ) -> None:
        self.config, self.notes, self.labels, self.expected = config, notes, labels, expected
        self.counters, self.suspects = counters - expected, suspects
        self.renamed: dict[str, str] = {}
        self._roles: dict[object, Roles] = {}

    def assign_roles(self, table: Table) -> Roles:
        types = (*table.texts, None, *table.dates, None, *table.errors, None, *table.auxiliary)
        key = (table.names, table.only_channels, types)
        if is_new := key not in self._roles:
            self._roles[key] = self._create_roles(table)
        roles = self._roles[key]
        for column in table.errors.keys() & roles.channels.values():
            raise DataError(table.errors[column])
        if is_new and not (self.expected or self.config.columns or self.config.agent_column):
            names = [
                table.names[i] for i in roles.channels.values() if table.names[i] in self.suspects
            ]
            if 0 < len(names) < len(roles.channels) / 2:  # where most are monotone, they are data
                raise DataError(
                    f"Column {names[0]} of {table.source} changes steadily, as a clock does: add "
                    f"{format_option('time', names[0])} if it is one, "
                    f"{format_option('drop', names)} to exclude it, or 'sim.columns=*' to keep it."
                )
        return roles

    def _find_time(self, table: Table, reserved: set[int]) -> tuple[list[int], list[int]]:
        config, names = self.config, table.names
        chosen, clocks = list[int](), list[int]()
        if config.time is not False and not table.only_channels:
            requested = {*config.columns, *(self.expected if table.named else ())}
            spared = {
                i for i, name in enumerate(names) if name in requested and i not in table.dates
            }
            spared = {
                i
                for i in spared
                if not any(p.fullmatch(names[i].casefold()) for p in (TIME, FRAME))
            }
            id_levels = {i for i in table.auxiliary if ID_NAME.fullmatch(names[i])}
            chosen, clocks = find_time_columns(table, self.counters, reserved | spared | id_levels)
        if config.time:
            chosen = table.find_columns(config.time, "time")
        clocks = list(dict.fromkeys(chosen + clocks))
        for i in clocks:
            is_stated = (
                i in table.auxiliary
                or TIME.fullmatch(names[i].casefold())
                or FRAME.fullmatch(names[i].casefold())
            )
            warn = not (is_stated or i in table.dates or (config.time and i in chosen))
            self.notes.add("Taken as time or index, not as a channel: {}.", [names[i]], warn=warn)
        return chosen, clocks

    def _create_roles(self, table: Table) -> Roles:
        config, notes, names = self.config, self.notes, table.names
        ids = set(table.find_columns(config.trajectory, "trajectory"))
        ids |= set(table.find_columns(filter(None, [config.group_column]), "group"))
        ids |= set(table.find_columns(filter(None, [config.agent_column]), "agent"))
        dropped = {i for pattern in config.drop for i in match_pattern(pattern, names)}
        time, clocks = self._find_time(table, ids | dropped)
        reserved = {*ids, *clocks}
        words = (table.texts.keys() | table.dates.keys()) - table.errors.keys() - reserved
        columns = [i for i in range(len(names)) if i not in reserved and i not in words]
        self._assign_labels(table, columns)
        aliases = [self.renamed.get(name, name) for name in names]
        dropped |= {i for pattern in config.drop for i in match_pattern(pattern, aliases)}
        if config.columns:
            requested = table.find_columns(config.columns, "columns", aliases)
            notes.add(
                "Excluded as text: {}.", (names[i] for i in requested if i in words - dropped)
            )
            columns = [i for i in requested if i not in reserved and i not in words]
            if not self.labels and all(names[i].isdecimal() for i in columns):
                columns.sort()  # in a bare array, only their order identifies such columns
        else:
            notes.add("Excluded as text: {}.", (names[i] for i in sorted(words - dropped)))
            for i in [i for i in columns if i not in dropped and names[i] not in self.expected]:
                if role := _describe_auxiliary(table, i):
                    warn = not (LIKELIHOOD.fullmatch(names[i]) or table.auxiliary.get(i) == INDEX)
                    notes.add(f"Excluded as {role} (see sim.columns): {{}}.", [names[i]], warn=warn)
                    columns.remove(i)
        notes.add("Excluded by sim.drop: {}.", (aliases[i] for i in sorted(dropped)), warn=False)
        if not (columns := [i for i in columns if i not in dropped]):
            raise DataError(f"{table.source} has no channel left among {format_list(names)}.")
        self._assign_labels(table, columns)
        if self.labels and not self.renamed:
            raise DataError(
                f"{self.labels.source} has {len(self.labels.names)} labels but {table.source} has "
                f"{len(columns)} channels: give the matching table, or add sim.drop for the rest."
            )
        channels = {self.renamed.get(names[i], names[i]): i for i in columns}
        parts = {name: table.parts[i] for name, i in channels.items() if i in table.parts}
        points = {n: m[m.lastindex or 0] for n in channels if (m := POINT.fullmatch(n))}
        sizes = Counter(points.values())
        parts = parts or {
            name: f"{point} (point)" for name, point in points.items() if sizes[point] > 1
        }
        likelihoods = find_likelihoods(names, config)
        if config.min_likelihood and not likelihoods and not self.expected:
            raise DataError(
                f"sim.min_likelihood does not apply to {table.source}, which has no likelihoods."
            )
        named_ids = {i for i, name in enumerate(names) if ID_NAME.fullmatch(name)}
        unused = {*time, *dropped, *ids, *(set(clocks) - table.auxiliary.keys())}
        candidates = {*table.texts, *columns, *named_ids, *table.auxiliary} - unused
        return Roles(
            time, channels, parts, sorted(candidates), sorted(named_ids - unused), likelihoods
        )

    def _assign_labels(self, table: Table, columns: list[int]) -> None:
        """Labels are assigned once, so that files with their columns in another order agree."""
        if self.labels and not self.renamed:
            self.renamed = self.labels.assign([table.names[i] for i in columns], table.named)
