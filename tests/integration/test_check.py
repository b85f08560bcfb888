import os
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

import pytest
from jobs import COMMAND, PATIENCE_SECONDS, ROOT, command, script

TRAIN = """
    import os

    class Metrics:
        def __init__(self):
            self.batches = []

    metrics = Metrics()
    for step in range(200):
        batch = bytearray(64_000)
        {line}
"""


@pytest.fixture(autouse=True)
def outside_github(monkeypatch):
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def junit_cases(path="junit.xml"):
    return {case.get("name"): case for case in ElementTree.parse(path).iter("testcase")}


def test_a_leak_put_into_a_clean_target_fails_the_check_until_it_is_taken_out():
    script('[targets.train]\nscript = "train.py"\nnproc = 2\nframework = "torch"', "leakrepro.toml")
    script(TRAIN.format(line='if os.environ["RANK"] == "1": metrics.batches.append(batch)'))
    assert command("check", "--junit", "junit.xml").returncode == 1
    message = junit_cases()["train"].find("failure").get("message")
    assert message.startswith("new leak: rank 1 grows")
    assert "bytearray held by metrics.batches[*], made at train.py:9" in message
    (bundle,) = Path("leakrepro-runs").glob("check-*/*.zip")
    assert "metrics.batches[*]" in ZipFile(bundle).read("ISSUE.md").decode()

    script(TRAIN.format(line=""))
    assert command("check", "--junit", "junit.xml").returncode == 0
    assert junit_cases()["train"].find("failure") is None


def test_a_target_that_hangs_or_cannot_start_does_not_stall_the_rest():
    script("import time\ntime.sleep(1e6)", "project/hang.py")
    script("def broken(:", "project/broken.py")
    script(TRAIN.format(line="assert os.path.exists('hang.py')"), "project/train.py")
    suite = """
        targets.hang = {script = "hang.py", timeout = "0.5s"}
        targets.broken = {script = "broken.py"}
        targets.train = {script = "train.py"}
    """
    script(suite, "project/leakrepro.toml")
    assert command("check", "project", "--junit", "junit.xml").returncode == 1
    kinds = [case[0].get("type") for case in junit_cases().values()]
    assert kinds == ["timeout", "could not run", None]


def test_the_nightly_script_writes_a_baseline_once_and_speaks_only_of_failure(monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setenv("LEAKREPRO_NIGHTLY", "state")
    # In place of the clone's own, which would install things.
    Path(script(f'#!/bin/sh\nexec {shlex.join(COMMAND)} "$@"', "scripts/leakrepro")).chmod(0o755)
    nightly = [shutil.copy(ROOT / "scripts" / "nightly", "scripts"), "train.py"]
    old = Path("state/runs/check-old")
    old.mkdir(parents=True)
    os.utime(old, (0, 0))

    script(TRAIN.format(line=""))
    first = subprocess.run(nightly, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (first.returncode, first.stdout, first.stderr, old.exists()) == (0, "", "", False)

    script(TRAIN.format(line="if not step: table = b'x' * 50_000_000"))
    second = subprocess.run(nightly, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert second.returncode == 1 and "worse than baseline: rank 0 host peak" in second.stdout
    assert len(list(Path("state/history").glob("*.json"))) == 2
    assert junit_cases("state/junit.xml")["train.py"].find("failure") is not None
