"""The columns that hold time, the order that they give the rows, and the gaps in them."""

import re
from collections import Counter

import numpy as np

from nisrun.core.errors import DataError
from nisrun.core.types import Indices
from nisrun.io.table import INDEX, Table
from nisrun.preprocessing.notes import format_list, format_option
from nisrun.preprocessing.recording import Floats, Mask

UNIT = (
    r"([ _.]?([(\[].*[)\]]|[munp]?s|secs?|seconds|min|h|days|no|nr|num|number|id|idx|index|utc))?"
)
TIME = re.compile(r"(date[ _]?time|time[ _]?(stamp|step|point)?|date)" + UNIT)
FRAME = re.compile("frame" + UNIT)
# These names may also be those of channels, as T is for temperature; the values decide.
WEAK_TIME = re.compile(r"(t|tr|step|sample|volume|scan|tick|row|years?|days?|sec|seconds)" + UNIT)
ROW_INDEX = re.compile(r"index|idx|unnamed: 0")
TIME_WORD = re.compile(r"(?i)(?<![a-z])(time|timestamp|ts|clock|elapsed)(?![a-z])")
SECONDS = {"ps": 1e-12, "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "min": 60, "h": 3600}
SECONDS |= {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "hours": 3600, "days": 86400}
TIME_OF_DAY = {"hour": 3600, "minute": 60, "second": 1}
PER_YEAR = {"quarter": 4, "week": 52, "day": 365, "doy": 365}
CALENDAR = {name: name for name in ("year", "month", *PER_YEAR, *TIME_OF_DAY)}
ABBREVIATIONS = {"yr": "year", "yyyy": "year", "yy": "year", "mon": "month", "mo": "month"}
ABBREVIATIONS |= {"mm": "month", "wk": "week", "dy": "day", "dd": "day", "hr": "hour", "hh": "hour"}
MIN_STEPS = 8  # fewer even steps may be chance
MAX_JITTER = 0.3  # of the usual step


def get_seconds_per_unit(name: str) -> float:
    """The scale of the unit that ends a name such as `Time (ms)`, or 0 if there is none."""
    return SECONDS.get(re.split(r"[ _.(\[]", name.casefold().rstrip(")] "))[-1], 0)


def _measure_jitter(steps: Floats, quantile: float) -> float:
    """That quantile of the steps' relative deviation from their median."""
    return float(np.quantile(np.abs(steps / np.median(steps) - 1), quantile, method="inverted_cdf"))


def is_evenly_spaced(values: Floats) -> bool:
    """Whether most steps between different `values` are equal, in either direction."""
    steps = np.diff(values[np.isfinite(values)])
    steps = steps[steps != 0]
    return len(steps) >= MIN_STEPS and bool(
        np.median(steps) and _measure_jitter(steps, 0.75) <= MAX_JITTER
    )


def _is_grid(values: Floats) -> bool:
    """Whether `values` are evenly spaced as they are, or distinct and so once sorted."""
    ordered = np.sort(values)
    return is_evenly_spaced(values) or (bool(np.diff(ordered).all()) and is_evenly_spaced(ordered))


def _is_row_index(values: Floats) -> bool:
    return _is_grid(values) or not ((values % 1 > 0).any() or (np.diff(values) <= 0).any())


def find_counters(
    tables: list[Table], runs: list[tuple[Indices, Indices]]
) -> tuple[set[str], set[str]]:
    """Of the columns that are monotone in every run: the even rising ones, and the nearly even.

    The first column, or one with a word for time in its name, may jitter. Any other must be exact,
    since it may also be a real trend. `runs` has each table's rows, and the run of each row.
    """
    step_counts, jitter, rejected, falling = (
        Counter[str](),
        dict[str, float](),
        set[str](),
        set[str](),
    )
    for table, (rows, run) in zip(tables, runs, strict=True):
        if table.only_channels or rejected.issuperset(table.names):
            continue
        rows, inside = rows[np.argsort(run, kind="stable")], np.diff(np.sort(run)) == 0
        early = np.diff(table.values[rows[:12]], axis=0)[inside[:11]]
        monotone = ~(early <= 0).any(axis=0) | ~(early >= 0).any(axis=0)
        for column, name in enumerate(table.names):
            if monotone[column] and name not in rejected:
                steps = np.diff(table.values[rows, column].astype(np.float64))[inside]
                steps = steps[~np.isnan(steps)]
                if (steps > 0).all() or (steps < 0).all():
                    step_counts[name] += len(steps)
                    jitter[name] = max(
                        jitter.get(name, 0), len(steps) and _measure_jitter(steps, 0.9)
                    )
                    falling.update([name] if (steps < 0).any() else [])
                    continue
            rejected.add(name)
    names = {name for name, count in step_counts.items() if count >= MIN_STEPS} - rejected
    tolerant = {table.names[0] for table in tables} | set(filter(TIME_WORD.search, names))
    even = {name for name in names if jitter[name] <= (MAX_JITTER if name in tolerant else 1e-3)}
    near = {n for n in names - falling if jitter[n] < 1.1 and step_counts[n] >= 4 * MIN_STEPS}
    return even - falling, (near - even) | (even & falling)


def find_calendar_parts(table: Table) -> dict[str, int]:
    """The columns of integers that are named as a year, month and so on."""
    names = [name.casefold().lstrip("#") for name in table.names]
    has_year = any((CALENDAR | ABBREVIATIONS).get(name) == "year" for name in names)
    known = CALENDAR | ABBREVIATIONS if has_year else CALENDAR
    return {
        known[name]: i
        for i, name in enumerate(names)
        if name in known and i not in table.texts and not (table.values[:, i] % 1 > 0).any()
    }


def find_time_columns(
    table: Table, counters: set[str], reserved: set[int]
) -> tuple[list[int], list[int]]:
    """The columns that together give the time, and all that are a time or row index of any kind."""
    words = table.texts.keys() - table.dates.keys() - table.errors.keys()
    names = {i: n.casefold() for i, n in enumerate(table.names) if i not in reserved | words}
    indices = [i for i in names if table.auxiliary.get(i) == INDEX][::-1]
    indices += [
        i for i in names if ROW_INDEX.fullmatch(names[i]) and _is_row_index(table.values[:, i])
    ]
    dates = [i for i in table.dates if i in names]
    ranked = [
        *dates,
        *(i for pattern in (TIME, FRAME) for i in names if pattern.fullmatch(names[i])),
        *(i for i in names if WEAK_TIME.fullmatch(names[i]) and _is_grid(table.values[:, i])),
        *(i for i in names if table.names[i] in counters and i not in indices),
        *indices,
    ]
    parts = {name: i for name, i in find_calendar_parts(table).items() if i in names}
    chosen = ranked[:1] or list(parts.values())[:1]
    if dates:
        of_day = [i for i in dates if ":" in "".join(table.texts.get(i, [])[:1])[:3]]
        if of_day == dates[:1]:
            chosen = dates[:2]
        elif not (table.dates[dates[0]] % 86400 > 0).any():
            chosen += of_day[:1] or [parts[name] for name in TIME_OF_DAY if name in parts]
    elif "year" in parts and len(parts) > 1:
        chosen = list(parts.values())
    return chosen, list(dict.fromkeys([*chosen, *ranked, *parts.values()]))


def _combine_calendar(parts: dict[str, Floats]) -> tuple[Floats, str] | None:
    """Time from a year and its parts: in seconds given a full date, else in the smallest part."""
    year = parts["year"]
    if "month" in parts:
        months = (year - 1970) * 12 + parts["month"] - 1
        if "day" not in parts:
            return months, ""
        first_days = np.nan_to_num(months).astype(np.int64).astype("M8[M]").astype("M8[D]")
        return (first_days.astype(np.int64) + parts["day"] - 1 + 0 * months) * 86400, "s"
    for name in [name for name in reversed(PER_YEAR) if name in parts][:1]:
        _, year_index = np.unique(year, return_inverse=True)
        extra = np.zeros(year_index.max() + 1)  # some years have a week 53 or a day 366
        np.fmax.at(extra, year_index, parts[name] - PER_YEAR[name])
        count = year * PER_YEAR[name] + (np.cumsum(extra) - extra)[year_index] + parts[name]
        return (count * 86400, "s") if PER_YEAR[name] == 365 else (count, "")
    return None


def _parse_digit_dates(time: Floats) -> tuple[Floats, str] | None:
    """Time from dates written as 20240131 or 202401, if that is what the numbers are."""
    if not np.fmin.reduce(time) > 100_000 or (time % 1 > 0).any():
        return None
    head, last = np.divmod(time, 100)
    year, month = np.divmod(head, 100)
    limits = {"year": (1000, 2999), "month": (1, 12), "day": (1, 31)}
    for parts in ({"year": year, "month": month, "day": last}, {"year": head, "month": last}):
        if not any(((v < limits[n][0]) | (v > limits[n][1])).any() for n, v in parts.items()):
            return _combine_calendar(parts)
    return None


def read_time(table: Table, columns: list[int]) -> tuple[Floats, str]:
    """[row], the time that `columns` give together, NaN where missing; and "s" if in seconds."""
    numbers = {i: table.get_numbers(i) for i in columns}
    if words := [i for i in columns if i in table.texts and i not in table.dates]:
        raise DataError(
            f"Column {table.names[words[0]]} of {table.source} holds neither numbers nor dates: "
            "add sim.time=false to take the rows in their order."
        )
    terms = [numbers.pop(i) for i in columns if i in table.dates]
    if len(columns) == 1 and not terms:
        time, scale = numbers[columns[0]], get_seconds_per_unit(table.names[columns[0]])
        return (time * scale, "s") if scale else _parse_digit_dates(time) or (time, "")
    named = {i: name for name, i in find_calendar_parts(table).items()} if numbers else {}
    if not terms and not named.keys() >= set(columns) and np.nanmedian(numbers[columns[0]]) > 1000:
        is_monthly = np.nanmax(numbers[columns[1]]) <= 12  # the names are in another language
        named = dict(
            zip(columns, ("year", "month" if is_monthly else "", "day", "hour"), strict=False)
        )
    parts = {named.get(i, ""): values for i, values in numbers.items()}
    terms += [parts.pop(name) * size for name, size in TIME_OF_DAY.items() if name in parts]
    date = _combine_calendar(parts) if "year" in parts else None
    if parts and not date:
        names = [table.names[i] for i in columns]
        raise DataError(
            f"Columns {format_list(names)} of {table.source} do not make a date: give one, as in "
            f"{format_option('time', names[-1])}, and exclude the others with sim.drop."
        )
    return np.sum([*terms, date[0]] if date else terms, axis=0), date[1] if date else "s"


def _is_rounded_clock(steps: Floats, unit: float) -> bool:
    """Whether steps of one and two units are an even clock, written with too few decimals.

    Any 50 of its steps then span the same time, to within one unit. Lost frames are not so regular.
    """
    if not 0 < unit < 0.5 or len(steps) < 200 or (steps > 1.5 * unit).mean() < 0.02:
        return False
    elapsed, decimals = np.cumsum(steps), np.log10(unit)
    spans = elapsed[50:] - elapsed[:-50]
    return bool(abs(decimals - round(decimals)) < 0.01 and spans.std() < 0.6 * unit)


def find_gaps(time: Floats, same_run: Mask, gap: float) -> tuple[Mask, float]:
    """[step], whether `time` exceeds `gap` usual steps or fails to advance; and the usual step."""
    steps = np.diff(time)
    forward = steps[same_run & (steps > 0)]
    if not len(forward):
        return same_run, 0.0
    usual = float(np.sort(forward)[(len(forward) - 1) // 2])
    limit = gap * usual
    if _is_rounded_clock(forward[forward < 2.5 * usual], usual):
        limit = max(limit, 2.5 * usual)
    mean = float(forward[forward <= (limit if limit > gap * usual else 1.5 * usual)].mean())
    return same_run & ((steps <= 0) | (steps > limit)), float(f"{mean:.9g}")
