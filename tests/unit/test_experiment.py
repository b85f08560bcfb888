"""The one judge of leaks, and jobs that start elsewhere than their supervisor is."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from leakrepro.experiment.job import Job
from leakrepro.experiment.judge import Outcome, judge
from leakrepro.experiment.rates import BETWEEN_RUNS
from leakrepro.experiment.signature import Signature, of_fingerprint
from leakrepro.launch.options import Options, Surroundings, Target

WANTED = Signature("host", "main", None, "abc", "torch.Tensor", 1000)


def finding(kind="torch.Tensor", **fields):
    usual = {"resource": "host", "process": "main", "device": None, "fingerprint": "other"}
    suspects = [SimpleNamespace(type=kind)] if kind else []
    return SimpleNamespace(**{**usual, "per_step": 1000, "suspects": suspects, **fields})


def report(*findings, **fields):
    usual = {"verdict": "leak" if findings else "clean", "failure": None, "stopped_by": None}
    return SimpleNamespace(**{**usual, "findings": list(findings), **fields})


@pytest.mark.parametrize(
    ("seen", "outcome"),
    [
        (report(finding()), Outcome.SAME_LEAK),
        (report(finding(None)), Outcome.SAME_LEAK),
        (report(finding(fingerprint="abc", per_step=9000)), Outcome.SAME_LEAK),
        (report(finding(), failure="killed"), Outcome.SAME_LEAK),
        (report(finding(per_step=9000)), Outcome.ANOTHER_LEAK),
        (report(finding("bytes")), Outcome.ANOTHER_LEAK),
        (report(finding(process="worker")), Outcome.ANOTHER_LEAK),
        (report(finding(resource="gpu")), Outcome.ANOTHER_LEAK),
        (report(), Outcome.ABSENT),
        (report(verdict="inconclusive"), Outcome.UNDECIDED),
        (report(failure="crash"), Outcome.BROKEN),
        (report(finding("bytes"), failure="crash"), Outcome.BROKEN),
    ],
)
def test_a_run_gets_one_of_five_answers(seen, outcome):
    assert judge([WANTED], seen).outcome is outcome


@pytest.mark.parametrize("ending", [{"failure": "crash"}, {"stopped_by": "duration"}])
def test_a_job_that_must_finish_is_broken_though_it_leaks(ending):
    assert judge([WANTED], report(finding(), **ending), must_finish=True).outcome is Outcome.BROKEN


def test_what_is_not_known_of_the_wanted_leak_is_not_asked_of_the_run():
    vague = replace(WANTED, process=None, type=None, rate=0)
    assert judge([vague], report(finding("bytes", process="worker", per_step=5))).same


def test_a_leak_that_is_named_by_its_fingerprint_matches_nothing_else():
    named = finding(None, fingerprint="abc")
    assert judge([of_fingerprint("abc")], report(finding(), named)).same == [named]


def test_a_rate_is_faster_only_beyond_its_share_its_margin_and_the_least_rise():
    assert BETWEEN_RUNS.is_faster(1200, 1000)
    assert not BETWEEN_RUNS.is_faster(1050, 1000)
    assert not BETWEEN_RUNS.is_faster(1200, 1000, margin=150)
    assert not BETWEEN_RUNS.is_faster(1200, 1000, least=512)


def test_relative_paths_are_meant_from_the_jobs_own_folder():
    home = Path("project").absolute()
    (home / "env/bin").mkdir(parents=True)
    (home / "env/bin/python").symlink_to(os.path.realpath(sys.executable))
    (home / "train.py").write_text("import os\nprint(os.getcwd(), os.environ['SEED'])\n")
    options = Options(python="env", step_at="train.py:2")
    surroundings = Surroundings(home, {**os.environ, "SEED": "7"})
    job = Job(Target("train.py", Path("train.py")), options, surroundings)
    assert job.plan().command == [str(home / "env/bin/python"), "-u", "train.py"]
    assert job.run(Path("run")).failure is None
    assert Path("run/logs/rank-0.log").read_text().split() == [str(home), "7"]
    assert "SEED" not in os.environ
