"""Runs `leakrepro check` on scripted run folders, in place of processes."""

from command_line import call
from folders import KIB, MIB, Folder, really_leaking
from jobs import script
from pytest import MonkeyPatch

from leakrepro.check import suite_runner
from leakrepro.experiment.job import Job


def job(*slopes, peak=200 * MIB, steps=300, torch="2.13.0", stop=None, crash=False, **growth):
    """A run with a rank for each slope. `growth` is added to rank 0."""

    def record():
        launch = {"python_version": "3.11.7", "packages": {"numpy": "2.0", "torch": torch}}
        folder = Folder(len(slopes), steps, launch=launch)
        for number, slope in enumerate(slopes):
            more = growth if number == 0 else {}
            journal = folder.rank(number, **really_leaking(slope), peak_rss=lambda _: peak, **more)
        if crash:
            fields = {"message": "ValueError: <b>\0\uffff", "traceback": "in train.py\x1b[2J"}
            journal.event("exception", time=99.0, step=steps, **fields)
        if stop:
            folder.node.event("stop", reason=stop, time=99.0)
        return folder.report()

    return record


CLEAN, LEAK, SHORT = job(0), job(64 * KIB), job(0, steps=10)


class Checker:
    def __init__(self, monkeypatch):
        self.runs = []
        script("pass")
        monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
        monkeypatch.setattr(Job, "run", lambda job, out: self._run(job, out))
        monkeypatch.setattr(suite_runner, "make_bundle", lambda *_, **__: None)

    def suite(self, *lines):
        script("\n".join(["[targets.train]", 'script = "train.py"', *lines]), "leakrepro.toml")

    def __call__(self, jobs, *words):
        """The exit code and the output. Every one of `jobs` must be asked for, and no more."""
        self._jobs, self.runs = list(jobs), []
        done = call("check", *words)
        assert not self._jobs
        return done.code, done.stdout + done.stderr

    def _run(self, job, out):
        self.runs.append((job.target, job.options))
        out.mkdir(parents=True)
        with MonkeyPatch.context() as patch:
            patch.chdir(out)
            return self._jobs.pop(0)()
