"""Design tables."""

import numpy as np
import pandas as pd
import pytest

from nisrun.core.errors import NisrunError
from nisrun.io.design import read_design, read_study

TABLE = """path,subject,condition,age,site
a.npy,01,rest,21.5,1
b.npy,01,film,21.5,1
c.npy,02,rest,30,2
"""


@pytest.fixture
def write_table(tmp_path):
    for seed, name in enumerate("abc"):
        np.save(tmp_path / f"{name}.npy", np.random.default_rng(seed).normal(size=(60 + seed, 3)))

    def write_text(text):
        (tmp_path / "design.tsv").write_text(text, "utf-8", newline="")
        return tmp_path / "design.tsv"

    return write_text


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", "\t").replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace("21.5", "21,5"),
        TABLE.replace(",", " , "),
        TABLE.replace(",", "  "),
        TABLE.replace("site", "site,note").replace(",1\n", ',1,"moved,\ntwice"\n'),
        "\ufeffMy study, 2026\n\n" + TABLE.replace("path,subject", 'Path,"SUBJECT"') + ",,,,\n",
    ],
)
def test_dialects_give_same_design(write_table, tmp_path, text):
    listed = read_design(write_table(text), ["age", "site"])
    assert listed.files == tuple(tmp_path / f"{name}.npy" for name in "abc")
    assert listed.design.subjects == ("01", "01", "02")
    assert listed.design.covariates == {"age": (21.5, 21.5, 30), "site": ("1", "1", "2")}


def test_workbook_and_dataframe_give_same_design(write_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.read_csv(write_table(TABLE), dtype={"subject": str})
    frame.to_excel("design.xlsx", index=False)
    designs = [read_design(each, ["age"]).design for each in ("design.tsv", "design.xlsx", frame)]
    assert vars(designs[0]) == vars(designs[1]) == vars(designs[2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c.npy", "d.npy", "Row 4 .* is not a file"),
        ("c.npy", "./a.npy", "Row 4 .* repeats ./a.npy of row 2"),
        ("condition", "conditon", "Row 1 .* no column 'condition': is 'conditon' misspelt"),
        ("age", "agee", "Row 1 .* no column 'age'"),
        ("site", "timestep", "Row 1 .* call it time_step"),
        ("site", "subject", "Row 1 .* 2 columns 'subject'"),
        ("film", "", "Row 3 .* no value in the column 'condition'"),
        ("30", "n/a", "Row 4 .* no value in the column 'age'"),
        ("30", "3O", "Row 4 .* '3O' as age"),
        ("30,2", "30", "Row 4 .* no value in the column 'site'"),
        ("30", "3,0", "Row 4 .* more than 5 cells"),
        ("02,rest", "02,Rest", "Row 4 .* 'Rest', but row 2 has 'rest'"),
        ("01,film", "1,film", "Row 3 .* subject '1', but row 2 has '01'"),
        (TABLE, "", "needs a header"),
    ],
)
def test_invalid_design_is_refused_with_its_row(write_table, old, new, message):
    with pytest.raises(NisrunError, match=message):
        read_design(write_table(TABLE.replace(old, new)), ["age"])


def test_recordings_keep_design_order_and_own_time_steps(write_table, tmp_path):
    for name, step in (("z", 0.5), ("y", 2.0)):
        frame = pd.DataFrame(np.load(tmp_path / "a.npy"), columns=list("uvw"))
        frame.assign(time=step * np.arange(60)).to_csv(tmp_path / f"{name}.csv", index=False)
    listed = read_design(write_table("path,subject,condition\nz.csv,s,a\ny.csv,s,b\n"))
    data, design = read_study(listed, listed.create_config({}))
    assert (design.time_steps, data.subject_names) == ((0.5, 2.0), ("s",))
    assert list(design.recording_indices) == [0, 1]
    with pytest.raises(NisrunError, match=r"sim\.group conflicts"):
        listed.create_config({"group": "file"})


def create_dose_table(doses):
    rows = (f"{name}.npy;{name};rest;{dose}" for name, dose in zip("abc", doses, strict=True))
    return "\n".join(["path;subject;condition;dose", *rows])


@pytest.mark.parametrize(
    "doses",
    [
        ("20 y", "21 y", "unknown"),
        ("900.5", "2,000.5", "3,000.5"),
        ("1 000,5", "2 000,5", "3 000,5"),
        ("1.5mg/kg", "2mg/kg", "3mg/kg"),
        ("5%", "10%", "15%"),
    ],
)
def test_formatted_numbers_are_not_read_as_categories(write_table, doses):
    with pytest.raises(NisrunError, match="as dose: write numbers without units"):
        read_design(write_table(create_dose_table(doses)), ["dose"])


def test_missing_value_code_is_refused_unless_it_is_among_its_neighbors(write_table):
    with pytest.raises(NisrunError, match="'-999' as dose, a code for a missing value"):
        read_design(write_table(create_dose_table(("20", "-999", "31"))), ["dose"])
    read_design(write_table(create_dose_table(("850", "999", "1200"))), ["dose"])


@pytest.mark.parametrize("doses", [("3T", "7T", "3T"), ("22-25", "26-30", "36+")])
def test_categories_may_start_with_digits(write_table, doses):
    design = read_design(write_table(create_dose_table(doses)), ["dose"]).design
    assert design.covariates == {"dose": doses}


def test_covariates_without_brackets_are_refused_with_list_syntax(write_table):
    with pytest.raises(NisrunError, match=r"study\.covariates=\[age,site\]"):
        read_design(write_table(TABLE), ["age,site"])


def test_copied_recording_gives_warning(write_table, tmp_path):
    listed = read_design(write_table(TABLE))
    assert read_study(listed, listed.create_config({}))[0].warnings == ()
    (tmp_path / "c.npy").write_bytes((tmp_path / "a.npy").read_bytes())
    (warning,) = read_study(listed, listed.create_config({}))[0].warnings
    assert f"c.npy has the same values as {tmp_path / 'a.npy'}" in warning
