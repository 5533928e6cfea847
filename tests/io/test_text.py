"""Tables as people, Windows and spreadsheets save them."""

import numpy as np
import pandas as pd
import pytest

from nisrun.core.errors import DataError
from nisrun.core.file_config import FileConfig
from nisrun.io.recordings import read_recordings

X = (np.random.default_rng(0).normal(size=(40, 3)).cumsum(0) + np.array([0, 1500, 0])).round(4)
NAMES = ("a", "b", "c")
FRAME = pd.DataFrame(X, columns=NAMES)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
HEADER, BODY = CLEAN.split("\n", 1)
ROWS = BODY.splitlines(keepends=True)
DAYS = pd.date_range("2020-01-01", periods=40)
MONTHS = pd.date_range("2020-01-01", periods=40, freq="MS")
MINUTES = pd.date_range("2020-01-01 23:40", periods=40, freq="min")
JITTER = np.random.default_rng(1).uniform(-0.1, 0.1, 40)


@pytest.fixture
def read_text(tmp_path):
    def read_text(content, name="data.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_recordings(FileConfig.with_defaults(path=path, **options))

    return read_text


def prepend_columns(**columns):
    return pd.concat([pd.DataFrame(columns, FRAME.index), FRAME], axis=1).to_csv(index=False)


SAME = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", "   "),
    "space after commas": CLEAN.replace(",", ", "),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "space before quotes": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "My study,,\n,,\n" + CLEAN,
    "export details": "sep=,\nRate,100\nSubject,bob\n\n" + CLEAN,
    "units": f"{HEADER}\n(mV),(s),(K)\n{BODY}",
    "comment header": "# saved today\n# a b c\n" + BODY.replace(",", " "),
    "blank rows": "".join([HEADER, "\n\n", *ROWS, "  \n,,\n\n"]),
    "double spacing": CLEAN.replace("\n", "\r\r\n"),
    "empty row with no gap in time": prepend_columns(time=range(40)).replace("\n9,", "\n,,,\n\n9,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "pandas index": FRAME.to_csv(),
    "R row names": HEADER + "\n" + "".join(f'"{i + 1}",{row}' for i, row in enumerate(ROWS)),
    "text column": FRAME.assign(note="rest").to_csv(index=False),
    "counter at the right": FRAME.assign(n=range(40)).to_csv(index=False),
    "index and time": prepend_columns(index=range(40), t=np.arange(40) * 0.72),
    "jitter": prepend_columns(**{"Time (s)": np.arange(40) + JITTER}),
    "time in another language": prepend_columns(Zeit=np.arange(40) + JITTER),
    "rounded clock at the right": FRAME.assign(
        **{"Recording time": (np.arange(40) / 30).round(3)}
    ).to_csv(index=False),
    "markers": FRAME.assign(Marker=np.arange(40) // 7 % 2, **{"STI 014": [0, 5] * 20}).to_csv(),
    "blocks beside a clock": prepend_columns(time=range(40), block=np.arange(40) // 10),
    "confidence": FRAME.assign(nose_likelihood=JITTER + 0.9).to_csv(index=False),
    "newest first": FRAME.assign(date=DAYS)[::-1].to_csv(index=False),
    "months": prepend_columns(date=MONTHS),
    "months, day first": prepend_columns(when=MONTHS.strftime("%d/%m/%Y")),
    "months by name": prepend_columns(when=MONTHS.strftime("%b %Y")),
    "days, month first": prepend_columns(when=DAYS.strftime("%m/%d/%Y")),
    "days with dots": prepend_columns(when=DAYS.strftime("%d.%m.%Y")),
    "days by name": prepend_columns(when=DAYS.strftime("%d %b %Y")),
    "days as digits": prepend_columns(date=DAYS.strftime("%Y%m%d")),
    "year and month": prepend_columns(Year=MONTHS.year, Month=MONTHS.month),
    "year, month and day": prepend_columns(year=DAYS.year, month=DAYS.month, day=DAYS.day),
    "year and week": prepend_columns(
        YEAR=[2020] * 20 + [2021] * 20, WEEK=[*range(34, 54), *range(1, 21)]
    ),
    "date and time of day": prepend_columns(date=MINUTES.date, time=MINUTES.strftime("%H:%M")),
    "repeated row": FRAME.assign(frame=range(40)).iloc[[0, 1, *range(1, 40)]].to_csv(index=False),
}


@pytest.mark.parametrize("form", SAME)
def test_same_as_a_clean_file(read_text, form):
    data = read_text(SAME[form])
    assert data.channels == NAMES
    assert data.lengths.tolist() == [40]
    np.testing.assert_allclose(data.frames, X, rtol=1e-14)


def test_spaces_that_start_far_down_a_file_change_nothing(read_text):
    late = (BODY + "1,NA,1\n" + BODY).replace(",", ", ")
    data = read_text(HEADER + "\n" + BODY * 6 + late, period=False)
    assert data.lengths.tolist() == [280, 40]
    np.testing.assert_allclose(data.frames, np.tile(X, (8, 1)), rtol=1e-14)


@pytest.mark.parametrize(
    ("content", "channels"),
    [
        (BODY, "123"),
        ("A title\n" + BODY, "123"),
        ("#1\t#2\t#3\n" + BODY.replace(",", "\t"), "123"),
        (pd.DataFrame(X).to_csv(index=False), "012"),
        (pd.DataFrame(X).to_csv(), "012"),
        (FRAME.to_csv(header=False), "234"),
        ("a,b,a\n" + BODY, ["a", "b", "a#2"]),
        ("nose,nose,tail\nx,y,x\n" + BODY, ["nose.x", "nose.y", "tail.x"]),
        (
            "m,m,m\nann,ann,bob\near,ear,ear\nx,y,x\n" + BODY,
            ["ann.ear.x", "ann.ear.y", "bob.ear.x"],
        ),
        ("nose,nose,tail,\nx,y,x,\n" + BODY.replace("\n", ",\n"), ["nose.x", "nose.y", "tail.x"]),
        ("run,stim,status\n" + BODY, ["run", "stim", "status"]),
    ],
)
def test_names(read_text, content, channels):
    data = read_text(content, "data.1D")
    assert data.channels == tuple(channels)
    np.testing.assert_allclose(data.frames, X, rtol=1e-14)


@pytest.mark.parametrize(
    ("content", "message", "options"),
    [
        ("10,20,50\n" + BODY, "sim.header=true", {"header": True}),
        (CLEAN.encode("utf-16"), "sim.encoding=utf-16", {"encoding": "utf-16"}),
        (CLEAN.replace("a", "µ").encode("cp1252"), "sim.encoding=cp1252", {"encoding": "cp1252"}),
        (prepend_columns(time=JITTER), "sim.drop=time", {"drop": "time"}),
        (FRAME.assign(z=np.arange(40) + JITTER).to_csv(), "z .* sim.drop=z", {"drop": "z"}),
        (prepend_columns(cost="1,234.5"), "'1,234.5' in column cost", {"drop": "cost"}),
    ],
)
def test_ambiguous_file_is_refused_with_an_option(read_text, content, message, options):
    with pytest.raises(DataError, match=message):
        read_text(content)
    np.testing.assert_allclose(read_text(content, **options).frames, X, rtol=1e-14)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows of numbers"),
        (b"\x93NUMPY\x01\x00" + X.tobytes(), "extension"),
        (CLEAN + "Total,1,2\n", "'Total' in column a, row 41"),
        (CLEAN + "1,2,3,4\n", "same number of fields"),
        (CLEAN.replace(".", ","), "3 names in its header but 6 fields"),
        ("a,b\n#DIV/0!,0.5\n" + "0.1,0.2\n" * 9, "'#DIV/0!' in column a, row 1"),
        ("a\tb\n" + "1,234\t987\n" * 9, "sim.decimal=comma"),
        (FRAME[["a"]].to_csv(index=False), "1 usable channel"),
        (FRAME[:3].to_csv(index=False), "too short"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read_text, content, message):
    with pytest.raises(DataError, match=rf"data\.csv.*{message}"):
        read_text(content)


@pytest.mark.parametrize("cell", ["", "NaN", "NA", "n/a", "Na", "inf", "#N/A", "-999", "?"])
def test_missing_value_breaks_the_trajectory(read_text, cell):
    data = read_text(
        "".join([HEADER, "\n", *ROWS[:9], f"{cell},1,2\n", *ROWS[10:]]), missing=[-999, "?"]
    )
    assert data.lengths.tolist() == [9, 30]
    assert data.rows.tolist() == [*range(9), *range(10, 40)]
    np.testing.assert_allclose(data.frames, X[data.rows], rtol=1e-14)


def test_row_of_nan_is_a_lost_frame(read_text):
    data = read_text("".join([HEADER, "\n", *ROWS[:9], "nan,nan,nan\n,,\n", *ROWS[10:]]))
    assert data.lengths.tolist() == [9, 30]


@pytest.mark.parametrize("time", [np.arange(41) / 30, MONTHS.union([pd.Timestamp("2023-05-01")])])
def test_gap_in_time_breaks_the_trajectory(read_text, time):
    assert read_text(prepend_columns(time=np.delete(time, 15))).lengths.tolist() == [15, 25]


@pytest.mark.parametrize("rate", [600, 700, 900, 1000])
def test_rounded_times_are_no_gaps_but_lost_frames_are(read_text, rate):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 2))).assign(time=(np.arange(1000) / rate).round(3))
    assert read_text(table.drop(range(400, 404)).to_csv(index=False)).lengths.tolist() == [400, 596]
    if rate == 1000:
        kept = table[rng.random(1000) > 0.1]
        assert (
            len(read_text(kept.to_csv(index=False)).lengths) == 1 + (np.diff(kept.index) > 1).sum()
        )


def test_pattern_takes_repeated_names_and_a_steady_column_can_be_kept(read_text):
    table = FRAME.assign(z=np.arange(40) + JITTER)
    assert read_text(table.to_csv(index=False), columns="*").channels == (*NAMES, "z")
    content = table.to_csv(index=False, header=["a", "b", "my_z", "my_z"])
    assert read_text(content, drop="*z").channels == ("a", "b")


def test_clock_that_restarts_breaks_the_trajectory(read_text):
    assert read_text(prepend_columns(time=[*range(20)] * 2)).lengths.tolist() == [20, 20]


def test_offsets_and_scales_keep_their_precision(read_text):
    x = np.random.default_rng(0).normal(size=(40, 3)) * [1, 1e-4, 1e4] + [1e9, 0, 0]
    np.testing.assert_allclose(read_text(pd.DataFrame(x).to_csv()).frames, x, rtol=1e-11)
    assert np.abs(read_text(pd.DataFrame(x).to_csv()).frames - x)[:, 0].max() < 1e-6


def test_regions_in_rows(read_text):
    x = np.random.default_rng(0).normal(size=(200, 5)).cumsum(0)
    content = pd.DataFrame(x.T, index=list("vwxyz")).to_csv()
    with pytest.raises(DataError, match=r"sim\.axes=\[channel,time\]"):
        read_text(content)
    data = read_text(content, axes=["channel", "time"])
    assert data.channels == tuple("vwxyz")
    np.testing.assert_allclose(data.frames, x)


def create_long_table():
    ids = ["ann", "bob"] * 20
    return pd.DataFrame({"frame": np.arange(40) // 2, "id": ids, "x": X[:, 0], "y": X[:, 1]})


@pytest.mark.parametrize("order", [["frame", "id"], ["id", "frame"]])
def test_long_tables(read_text, order):
    content = create_long_table().sort_values(order).to_csv(index=False).replace("ann", "ann ", 1)
    with pytest.raises(DataError, match=r"sim\.agent=id .* sim\.trajectory=id"):
        read_text(content)
    agents = read_text(content, agent="id")
    assert agents.channels == ("ann.x", "ann.y", "bob.x", "bob.y")
    np.testing.assert_allclose(agents.frames, X[:, :2].reshape(20, 4))
    apart = read_text(content, trajectory="id")
    assert (apart.subject_names, apart.lengths.tolist()) == (("ann", "bob"), [20, 20])
    np.testing.assert_allclose(apart.frames[20:], X[1::2, :2])
    assert read_text(content, group="id").grouped


def test_long_table_without_a_header(read_text):
    content = create_long_table().assign(id=[1, 2] * 20).to_csv(index=False, header=False)
    with pytest.raises(DataError, match=r"sim\.time=1 with sim\.agent=2"):
        read_text(content)
    data = read_text(content, time=1, agent=2, columns=3, velocity="only")
    assert data.channels == ("1.3.velocity", "2.3.velocity")
    np.testing.assert_allclose(data.frames, np.diff(X[:, 0].reshape(20, 2), axis=0))


@pytest.mark.parametrize("options", [{}, {"columns": NAMES}])
@pytest.mark.parametrize("clock", [{}, {"time": np.arange(40) % 10}])
@pytest.mark.parametrize("name", ["trial", "epoch"])
def test_undeclared_trials_are_refused(read_text, name, clock, options):
    with pytest.raises(DataError, match=rf"sim\.trajectory={name}"):
        read_text(prepend_columns(**clock, **{name: np.arange(40) // 10}), **options)


def test_agent_with_two_rows_at_one_time_is_refused(read_text):
    table = create_long_table()
    with pytest.raises(DataError, match="agent ann twice"):
        read_text(pd.concat([table, table[:1].assign(x=7)]).to_csv(index=False), agent="id")


def test_bad_cell_in_the_first_row_does_not_make_it_the_header(read_text):
    content = FRAME[["a", "b"]].to_csv(index=False).replace("\n", "\nabout ", 1)
    with pytest.raises(DataError, match="in column a, row 1 "):
        read_text(content)


def test_descending_time_is_reversed(read_text):
    data = read_text(FRAME.assign(t=np.arange(40) * 0.5)[::-1].to_csv(index=False))
    assert (data.channels, data.time_step, data.time_unit) == (NAMES, 0.5, "")
    assert "Sorted the rows by t." in data.warnings
    np.testing.assert_allclose(data.frames, X)


def test_signal_named_index_reorders_nothing(read_text):
    signal = np.arange(40) / 2 + 10 * JITTER
    data = read_text(FRAME.assign(Index=signal).to_csv(index=False))
    np.testing.assert_allclose(data.frames, np.c_[X, signal])
    with pytest.raises(DataError, match=r"Column Index .* sim\.time=false"):
        read_text(FRAME.assign(Index=np.argsort(JITTER)).to_csv(index=False))


def test_index_of_sampled_rows_shows_gaps(read_text):
    index = np.sort(np.random.default_rng(0).choice(70, 40, replace=False))
    data = read_text(prepend_columns(index=index))
    assert (data.channels, len(data.lengths)) == (NAMES, 1 + (np.diff(index) > 1).sum())


def test_interleaved_clocks_are_not_merged(read_text):
    data = read_text(prepend_columns(time=[*np.arange(20), *np.arange(20) + 0.5]))
    assert (data.lengths.tolist(), data.rows.tolist()) == ([20, 20], list(range(40)))


@pytest.mark.parametrize("empty", [",,\n", "\n"])
def test_empty_rows_inside_the_data_are_lost_frames(read_text, empty):
    data = read_text("".join([HEADER, "\n", empty, *ROWS[:9], empty * 2, *ROWS[9:], empty]))
    assert data.lengths.tolist() == [9, 31]
    assert "Dropped 2 frames" in data.warnings[0]
    assert read_text(CLEAN + empty * 3).warnings == ()


@pytest.mark.parametrize(("names", "time"), [(["YR", "MON"], None), (["Jahr", "Monat"], True)])
def test_year_and_month_columns(read_text, names, time):
    content = prepend_columns(**dict(zip(names, [MONTHS.year, MONTHS.month], strict=True)))
    if time:
        with pytest.raises(DataError, match=r"sim\.time=\[Jahr,Monat\]"):
            read_text(content)
    data = read_text(content.replace(",", " "), time=time and names)
    assert (data.channels, data.lengths.tolist()) == (NAMES, [40])


def test_numeric_header_is_never_a_frame(read_text):
    body = pd.DataFrame(np.c_[X, X[::-1]]).to_csv(index=False, header=False)
    assert read_text("1.0,2.0,3.0,4.0,5.0,6.0\n" + body).frames.shape == (40, 6)
    for header in ("17,53,10,49,8,47", "400.5,401.0,401.5,402.0,402.5,403.0"):
        with pytest.raises(DataError, match=r"sim\.header=true"):
            read_text(f"{header}\n{body}")
        assert read_text(f"{header}\n{body}", header=True).channels == tuple(header.split(","))


def test_ids_are_text(read_text):
    ids = ("1.1", "1.10", "900000000000000001", "900000000000000002")
    content = FRAME.assign(id=np.repeat(ids, 10)).to_csv(index=False)
    assert read_text(content, trajectory="id").subject_names == ids
    with pytest.raises(DataError, match="differ only in letter case"):
        read_text(FRAME.assign(id=np.repeat(["a", "A"], 20)).to_csv(), trajectory="id")


@pytest.mark.parametrize(
    ("name", "expected"), [("time", (20, "")), ("Time (ms)", (0.02, "s")), ("t_s", (20, "s"))]
)
def test_time_unit_is_seconds_only_if_stated(read_text, name, expected):
    content = prepend_columns(**{name: np.arange(40) * 20})
    data, overridden = read_text(content), read_text(content, time_step=3)
    assert (data.time_step, data.time_unit) == expected
    assert (overridden.time_step, overridden.time_unit) == (3, "s")
