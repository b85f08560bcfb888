"""Small projects with the traits of real repositories. None uses a framework."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from command_line import call
from jobs import PATIENCE_SECONDS, command, script

from leakrepro.experiment.judge import Outcome
from leakrepro.minimize import schedule
from leakrepro.minimize.oracle.by_runs import RunOracle
from leakrepro.minimize.original import early_stop
from leakrepro.minimize.original.project import count_lines

# Installed, as far as anyone can tell. It finds its settings from where its caller's code lies.
LIBRARY = """
    import importlib, inspect, json, os, time, types
    import leakrepro, numpy

    def settings_of(function, folder):
        path = os.path.join(os.path.dirname(inspect.getfile(function)), folder, "job.json")
        return json.load(open(path))

    def build(entry):
        module, _, name = entry["_target_"].rpartition(".")
        return getattr(importlib.import_module(module), name)(**entry["options"])

    class Trainer:
        def __init__(self, callbacks):
            self.callbacks, self.state = callbacks, types.SimpleNamespace(is_main=True, done=[])

        def fit(self, steps):
            for callback in self.callbacks:
                callback.on_start()
            for index in range(steps):
                leakrepro.step()
                for callback in self.callbacks:
                    callback.on_batch(self, numpy.ones((64, 128)), index)
                    self.state.done.append(bytearray(50_000) if callback.is_slow else None)
"""
CALLBACK = """
    class Worst:
        is_slow = False

        def __init__(self, every, token):
            self.every, self.token = every, token

        def on_start(self):
            self.rows = []

        def on_batch(self, trainer, batch, index):
            if trainer.state.is_main and index % self.every == 0:
                self.rows.append(batch[0])
"""
TRAIN = """
    import pathlib, sys
    top = next(one for one in pathlib.Path(__file__).resolve().parents if (one / ".top").exists())
    sys.path.append(str(top))
    import fitter

    def main():
        settings = fitter.settings_of(main, "../settings")
        fitter.Trainer([fitter.build(settings["callback"])]).fit(settings["steps"])

    main()
"""
SECRET = "hf_" + "AbCdEfGhIjKlMnOpQrStUvWxYzAbCdEfGh"


@pytest.fixture
def project(monkeypatch):
    script(LIBRARY, "site-packages/fitter.py")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site-packages"), prepend=os.pathsep)
    script(CALLBACK, "project/app/hooks/worst.py")
    script(TRAIN, "project/app/train.py")
    script("print('never imported')", "project/app/unused.py")
    script("the project's top", "project/.top")
    callback = {"_target_": "app.hooks.worst.Worst", "options": {"every": 1, "token": SECRET}}
    settings = {"callback": callback, "steps": 200, "optimizer": {"rate": 0.1}}
    script(json.dumps(settings), "project/settings/job.json")
    return Path("project")


def minimized(*words, cwd="project"):
    done = command("minimize", "--out", "../out", *words, cwd=cwd)
    assert done.returncode == 0, done.stderr
    summary = json.loads(Path("out/minimize.json").read_text())
    assert summary["verified_by"], done.stdout
    return summary


def readings(folder):
    """What the reproducer prints under a plain Python."""
    words = [sys.executable, "repro.py"]
    text = subprocess.check_output(words, cwd=folder, text=True, timeout=PATIENCE_SECONDS)
    return [int(line.split()[0]) for line in text.splitlines()]


def assert_its_bundle_leaks_elsewhere(folder):
    made = command("bundle", folder, "-o", "bug.zip", "--no-verify")
    assert made.returncode == 0, made.stderr
    for gone in ("project", folder):
        shutil.rmtree(gone)
    Path("empty").mkdir()
    again = command("run", "../bug.zip", "--yes", cwd="empty")
    assert (again.returncode, "SAME" in again.stdout) == (1, True), again.stdout


def test_a_callback_named_in_settings_is_called_from_a_plain_loop(project):
    summary = minimized("app/train.py")
    source = Path("out/repro.py").read_text()
    assert (summary["companions"], summary["lines"]) == ([], count_lines(source))
    assert summary["lines"] <= 5
    assert "fitter" not in source and SECRET not in source
    assert "a framework's Trainer" in summary["does_without"]
    assert source.count("# meter") <= 3
    shown = readings("out")
    assert shown == sorted(shown) and shown[-1] - shown[0] > 4096
    assert_its_bundle_leaks_elsewhere("out")


def test_a_leak_that_needs_the_framework_and_the_layout_becomes_a_small_tree(project):
    slow = CALLBACK.replace("is_slow = False", "is_slow = True").replace("batch[0]", "None")
    script(slow, "project/app/hooks/worst.py")
    summary = minimized("app/train.py")
    assert "a framework's Trainer" in summary["needs"]
    assert "app/unused.py" not in summary["companions"]
    for name in summary["companions"]:
        assert not name.endswith(".json") or "optimizer" not in Path("out", name).read_text()
    assert_its_bundle_leaks_elsewhere("out")


def test_an_unminimized_project_is_bundled_with_what_its_settings_name(project):
    assert command("run", "app/train.py", "--out", "../run", cwd=project).returncode == 1
    assert_its_bundle_leaks_elsewhere("run")
    with zipfile.ZipFile("bug.zip") as bundle:
        assert bundle.read("source/.top") == b""
        assert "source/app/unused.py" not in bundle.namelist()


def test_settings_that_are_executed_become_constants_and_the_data_stays_behind():
    script("for word in sys.argv[1:]:\n    exec(word.lstrip('-'))", "project/configure.py")
    Path("project/tokens.bin").write_bytes(bytes(100_000))
    source = """
        import sys, numpy
        width, steps = 8, 10**9
        exec(open("configure.py").read())
        kept = []
        for step in range(steps):
            tokens = numpy.fromfile("tokens.bin", numpy.uint8)
            kept.append(tokens[:width] * 2.0)
    """
    script(source, "project/train.py")
    summary = minimized("train.py", "--", "--width=5000", "--steps=300")
    assert (summary["companions"], summary["lines"] <= 5) == ([], True)


@pytest.mark.slow
def test_the_first_run_of_an_endless_job_stops_once_it_has_its_holder(monkeypatch):
    monkeypatch.setattr(early_stop, "LEAST_SECONDS", 0.5)
    source = """
        import time
        kept = []
        while True:
            kept.append(bytearray(30_000))
            time.sleep(0.01)
    """
    words = ["--out", "out", "--budget", "1ms", "--duration", "1h"]
    done = call("minimize", script(source, "job/train.py"), *words)
    assert done.code == 0, done.stderr
    first = json.loads(Path("out/leakrepro-runs/original/report.json").read_text())
    assert first["stopped_by"] == "interrupt"


def test_a_job_that_is_still_loading_does_not_outlast_the_budget(monkeypatch):
    monkeypatch.setattr(schedule, "LEAST_SECONDS", 7.0)
    target = script("import time\ntime.sleep(10**6)", "job/train.py")
    done = call("minimize", target, "--out", "out", "--budget", "1s", "--duration", "1h")
    assert (done.code, "larger --budget" in done.stderr) == (4, True)


def test_if_the_last_check_fails_the_nearest_version_is_taken_and_the_reason_given(monkeypatch):
    run = RunOracle.run

    def failing_without_the_total(self, source, out):
        report, seen = run(self, source, out)
        return report, seen if "total" in source else Outcome.ABSENT

    monkeypatch.setattr(RunOracle, "run", failing_without_the_total)
    source = """
        kept, total = [], 0
        for step in range(200):
            total += step
            kept.append(bytearray(30000))
    """
    done = call("minimize", script(source, "job/train.py"), "--out", "out")
    assert "of 3 lines, did not leak in fresh processes" in done.stdout
    summary = json.loads(Path("out/minimize.json").read_text())
    assert (summary["lines"], summary["finished"], bool(summary["verified_by"])) == (4, False, True)
