"""Every command and example of the README and the docs runs, page by page and in order."""

import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import nisrun
from benchmarks.systems import Planted
from nisrun.runner.grid import Grid

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "docs/tutorial-networks.md")  # test_network_parts.py runs it with training
EXAMPLE = re.compile(
    r"^```(?:python|yaml)\n(?P<block>.*?)^```"
    r"|^    (?:\.venv/bin/)?(?P<command>(?:nisrun|make|python -m) [^\n]*)",
    re.MULTILINE | re.DOTALL,
)
VERDICTS = {
    "tutorial-fmri": ("film", 1),
    "tutorial-tracks": ("school", 2),
    "tutorial-eeg": ("session", 2),
}


def write_recordings():
    """The files that the pages take the reader to have."""
    rng = np.random.default_rng(0)
    system = Planted(rng, 1, 4)
    pd.DataFrame(system.sample(rng, 400), columns=list("abcd")).to_csv("recording.csv")
    Path("atlas.csv").write_text("name,network\na,Vis\nb,Vis\nc,Default\nd,Default\n")
    np.save("positions.npy", system.sample(rng, 400).reshape(400, 2, 2))
    rows = pd.MultiIndex.from_product([range(400), ["a", "b"]], names=["frame", "id"])
    pd.DataFrame(system.sample(rng, 400).reshape(-1, 2), rows, ["x", "y"]).to_csv("tracks.csv")
    for subject in ("sub-01", "sub-02", "sub-03"):
        Path("study", subject).mkdir(parents=True)
        for name in ("film", "rest"):
            savemat(f"study/{subject}/{name}.mat", {"ts": system.sample(rng, 150)})
        for name, columns in (("bold", "abcd"), ("confounds", "uvwz")):
            table = pd.DataFrame(system.sample(rng, 150), columns=list(columns))
            table.to_csv(f"{subject}_{name}.tsv", sep="\t", index=False)


def run_command(cli, program, *arguments):
    """Trainings are cut short. What takes a cluster or many minutes is only checked."""
    if program == "make":
        subprocess.run([program, "--dry-run", *arguments], cwd=ROOT, check=True)
    elif program == "python":
        module, *options = arguments[1:]
        with patch("sys.argv", [module, *options, "--help"]), pytest.raises(SystemExit) as stop:
            importlib.import_module(module).main()
        assert not stop.value.code
    elif {"hydra/launcher=slurm", "train=paper"} & set(arguments):
        overrides = [each for each in arguments if each != "-m"]
        assert Grid(overrides, True, "config", None).create_points()
    elif arguments == ("--help",):
        subprocess.run([sys.executable, "-m", "nisrun", "--help"], check=True)
    else:
        trains = arguments[0] not in ("preview", "apply", "status", "collect")
        status, _, error = cli(*arguments, *["train.steps=0", "report=false"] * trains)
        assert status == 0, error


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_and_links_resolve(cli, page):
    text, names = page.read_text("utf-8"), {}
    if page.stem not in VERDICTS:
        write_recordings()
    for example in EXAMPLE.finditer(text):
        if example["command"]:
            run_command(cli, *shlex.split(example["command"], comments=True))
        elif named := re.match(r"# (\S+\.\w+)\n", example["block"]):
            Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(named[1]).write_text(example["block"])
        else:
            exec(example["block"], names)
    if page.stem in VERDICTS:
        out, q = VERDICTS[page.stem]
        verdict = nisrun.read_results(f"outputs/{out}", "verdict").iloc[0]
        assert (verdict.verdict, verdict.best_q) == ("emergent", q)
    for link in re.findall(r"]\((?!https://)([^)#]+)", text):
        assert (page.parent / link).exists()
