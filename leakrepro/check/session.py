"""One whole check: every entry in turn, and then the files that were asked for."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from leakrepro.analysis.results import Report
from leakrepro.bundle.make import make_bundle
from leakrepro.check import history
from leakrepro.check.baseline import read_baseline, update_baseline
from leakrepro.check.entries import Entry
from leakrepro.check.expectations import INCONCLUSIVE, NEW_LEAK, Problem
from leakrepro.check.figures import Figures
from leakrepro.check.junit import junit_xml
from leakrepro.check.runner import INTERRUPTED, EntryOutcome, check_entry
from leakrepro.check.summary import step_summary
from leakrepro.errors import UsageError
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.record.folder import DEFAULT_PARENT, write_atomically
from leakrepro.report.render.text import shortest


@dataclass(frozen=True)
class CheckOptions:
    strict: bool = False
    update_baseline: bool = False
    baseline: Path | None = None
    history: Path | None = None
    junit: Path | None = None
    summary: Path | None = None
    out: Path = Path(DEFAULT_PARENT)


class CheckSession:
    """Making one finds every bad path, so that none is found after an hour of runs."""

    def __init__(self, wishes: CheckOptions) -> None:
        if wishes.update_baseline and not wishes.baseline:
            raise UsageError("--update-baseline needs the file; give --baseline FILE too")
        self._wishes = wishes
        self._baseline: dict[str, Figures] | None = None
        if wishes.baseline:
            # An update reads it, and then writes it.
            if wishes.update_baseline and _is_stream(wishes.baseline):
                raise UsageError(
                    f"{wishes.baseline} is not a regular file; give --baseline one that is"
                )
            known = read_baseline(wishes.baseline, may_be_new=wishes.update_baseline)
            self._baseline = None if wishes.update_baseline else known
        if wishes.baseline and wishes.update_baseline:
            _prepare(_folder_of(wishes.baseline), "--baseline")
        if wishes.junit and not _is_stream(wishes.junit):
            _refuse_unless_xml(wishes.junit)
            _prepare(_folder_of(wishes.junit), "--junit")
        if wishes.history:
            _prepare(wishes.history, "--history")
        _prepare(wishes.out, "--out")
        self._name = time.strftime("check-%Y%m%d-%H%M%S-") + os.urandom(2).hex()
        self.folder = wishes.out.absolute() / self._name
        self.outcomes: list[EntryOutcome] = []
        self.was_interrupted = False

    def run(
        self, entries: Sequence[Entry], begin: Callable[[Entry], None]
    ) -> Iterator[EntryOutcome]:
        with catching_interrupts() as interrupted:
            for entry in entries:
                if self.was_interrupted:
                    self.outcomes.append(EntryOutcome(entry.name, skipped=INTERRUPTED.text))
                    continue
                begin(entry)
                outcome = self._check(entry)
                self.was_interrupted = interrupted.is_set() or INTERRUPTED in outcome.problems
                if self.was_interrupted:
                    outcome = EntryOutcome(entry.name, [INTERRUPTED], seconds=outcome.seconds)
                self.outcomes.append(outcome)
                yield outcome
        if all(outcome.status == "skipped" for outcome in self.outcomes):
            problem = Problem("nothing ran", "every target was skipped")
            self.outcomes.append(EntryOutcome("check", [problem]))
            yield self.outcomes[-1]

    def write(self) -> list[str]:
        """What there is to say of the files. One that fails does not cost the others."""
        said, failed = [], []
        for write in (self._junit, self._summary, self._update_baseline, self._history):
            try:
                said += write()
            except OSError as error:
                failed.append(f"{error.filename or 'a file'} ({error.strerror})")
        if failed:
            raise UsageError(f"cannot write {', '.join(failed)}; the runs are in {self.folder}")
        return said

    def _check(self, entry: Entry) -> EntryOutcome:
        twin = next((one.figures for one in self.outcomes if one.name == entry.twin), None)
        outcome = check_entry(entry, self.folder, (self._baseline or {}).get(entry.name), twin)
        if outcome.skipped and self._wishes.strict:
            outcome.problems.append(Problem("missing requirement", outcome.skipped))
        if outcome.figures and self._baseline is not None and entry.name not in self._baseline:
            outcome.remarks.append("not in the baseline; --update-baseline adds it")
        if outcome.report and outcome.problems not in ([], [INTERRUPTED]):
            outcome.remarks.append(_bundle(outcome.report, outcome.problems))
        return outcome

    def _junit(self) -> list[str]:
        if self._wishes.junit:
            write_atomically(self._wishes.junit, junit_xml(self.outcomes))
        return []

    def _summary(self) -> list[str]:
        if self._wishes.summary:
            with self._wishes.summary.open("a", encoding="utf-8") as summary:
                summary.write(step_summary(self.outcomes))
        return []

    def _update_baseline(self) -> list[str]:
        path = self._wishes.baseline
        if not (path and self._wishes.update_baseline):
            return []
        good = {o.name: o.figures for o in self.outcomes if o.figures and o.status == "passed"}
        if not good:
            return [f"Baseline: no target passed, so {path} is as it was"]
        update_baseline(path, good)
        return [f"Baseline: {path} has the new figures of the {len(good)} that passed"]

    def _history(self) -> list[str]:
        folder = self._wishes.history
        if not folder:
            return []
        history.keep(folder, self._name, self.outcomes)
        return [f"History: {line}" for line in history.draw(folder)]


def _bundle(report: Report, problems: Sequence[Problem]) -> str:
    run_folder = Path(report.folder)
    bundle = run_folder.with_suffix(".zip")
    in_report = (NEW_LEAK, INCONCLUSIVE, report.failure and report.failure.kind)
    complaints = [str(problem) for problem in problems if problem.kind not in in_report]
    try:
        # It has just failed twice, and one that hangs must not be waited for a third time.
        make_bundle(run_folder, bundle, verify=False, complaints=complaints)
    except (UsageError, OSError) as error:
        return f"no bundle: {error}"
    return f"bundle: {shortest(str(bundle))}"


def _is_stream(path: Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _folder_of(path: Path) -> Path:
    return Path(os.path.realpath(path)).parent


def _refuse_unless_xml(path: Path) -> None:
    """`check --junit train.py` lacks a word, and must not cost the script."""
    with contextlib.suppress(OSError), path.open("rb") as existing:
        if existing.read(1) not in (b"", b"<"):
            raise UsageError(f"{path} exists and is not XML; give --junit a name like junit.xml")


def _prepare(folder: Path, flag: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"cannot write in {folder} ({error.strerror}); give {flag} a writable place"
        ) from None
