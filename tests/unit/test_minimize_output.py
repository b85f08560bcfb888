"""What is written to a minimization's folder, and into a carved call."""

from dataclasses import replace
from pathlib import Path

import pytest
from jobs import script

from leakrepro.experiment.project_files import ProjectFile
from leakrepro.minimize.oracle.trial_events import CallSeen
from leakrepro.minimize.oracle.trial_runner import Placement
from leakrepro.minimize.original.carving import _Driver
from leakrepro.minimize.output import folder
from leakrepro.minimize.output.meter import with_meter, with_reading
from leakrepro.minimize.syntax.program import Program
from leakrepro.record.minimization import Minimization

SUMMARY = Minimization("t.py", "python", "none", False, 1, [], [], [], [], 9, 1, 1, False, None)


def save(companions, edited=None):
    entries = {
        name: (str(Path("project", name).absolute()), copied) for name, copied in companions.items()
    }
    progress = folder.SavedProgress("", "host", entries, [], [], 1.0, edited=edited or {})
    Path("out/leakrepro-runs").mkdir(parents=True, exist_ok=True)
    folder.save(
        Path("out").absolute(), "pass\n", replace(SUMMARY, companions=list(entries)), progress
    )


def test_a_file_behind_a_linked_folder_is_neither_rewritten_nor_removed():
    script("mine", "project/common/util.json")
    save({"common": False, "common/util.json": True}, {"common/util.json": "{}"})
    save({"common": False})
    assert Path("project/common/util.json").read_text() == "mine"


def test_stepping_back_brings_the_whole_settings_back():
    script('{"a": 1}', "project/job.json")
    save({"job.json": True}, {"job.json": "{}"})
    assert Path("out/job.json").read_text() == "{}"
    save({"job.json": True})
    assert Path("out/job.json").read_text() == '{"a": 1}'


def test_a_file_that_was_emptied_stays_empty():
    files = {"a.toml": ProjectFile(Path(script("a = 1", "a.toml")), True)}
    assert Placement(1, files, edited={"a.toml": b""}).content_of("a.toml") == b""


@pytest.mark.parametrize(
    "given",
    [
        "password='hunter22'",
        "api_keys=['hunter22']",
        "options={'credentials': {'hub': 'hunter22'}}",
        "where='db:from-the-command-line'",
    ],
)
def test_a_recorded_secret_is_not_written(given):
    seen = CallSeen(0, 1, "f", True, [], [], [], f"print({given}, mode='train')")
    driver = _Driver(Program.parse(""), "/scratch", ["from-the-command-line"])
    code = driver.calling(seen, [], [], 100).code
    assert "'train'" in code
    assert "hunter22" not in code and "command-line" not in code


@pytest.mark.parametrize("turns", ["range(100)", "range(1, 200, 2)", "[0.5] * 100"])
def test_the_meter_prints_ten_times_in_any_loop(turns, capsys):
    program = with_meter(Program.parse(f"for step in {turns}:\n    __turn__()\n"), 100)
    exec(with_reading(program.code, "fds", ("fds",)), {"__turn__": int})
    assert capsys.readouterr().out.count("descriptors") == 10
