"""Runs every entry of a suite in turn, and then writes the files that were asked for."""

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
from leakrepro.check.entry_runner import INTERRUPTED, EntryOutcome, check_entry
from leakrepro.check.expectations import INCONCLUSIVE, NEW_LEAK, Problem
from leakrepro.check.github_summary import step_summary
from leakrepro.check.junit import junit_xml
from leakrepro.check.slopes_and_peaks import Figures
from leakrepro.check.suite_entries import Entry
from leakrepro.errors import UsageError
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.record.folder import DEFAULT_PARENT, write_atomically
from leakrepro.report.render.text import shortest


@dataclass(frozen=True)
class CheckOptions:
    """The flags of `leakrepro check` that concern the whole check."""

    strict: bool = False
    update_baseline: bool = False
    baseline: Path | None = None
    history: Path | None = None
    junit: Path | None = None
    summary: Path | None = None
    out: Path = Path(DEFAULT_PARENT)


class SuiteRunner:
    """One whole check. Its paths are tried at once, so that none fails after an hour of runs."""

    def __init__(self, options: CheckOptions) -> None:
        if options.update_baseline and not options.baseline:
            raise UsageError("--update-baseline needs the file; give --baseline FILE too")
        self._options = options
        self._baseline: dict[str, Figures] | None = None
        if options.baseline:
            # An update reads it, and then writes it.
            if options.update_baseline and _is_stream(options.baseline):
                raise UsageError(
                    f"{options.baseline} is not a regular file; give --baseline one that is"
                )
            known = read_baseline(options.baseline, may_be_new=options.update_baseline)
            self._baseline = None if options.update_baseline else known
        if options.baseline and options.update_baseline:
            _prepare(_folder_of(options.baseline), "--baseline")
        if options.junit and not _is_stream(options.junit):
            _refuse_unless_xml(options.junit)
            _prepare(_folder_of(options.junit), "--junit")
        if options.history:
            _prepare(options.history, "--history")
        _prepare(options.out, "--out")
        self._name = time.strftime("check-%Y%m%d-%H%M%S-") + os.urandom(2).hex()
        self.folder = options.out.absolute() / self._name
        self.outcomes: list[EntryOutcome] = []
        self.was_interrupted = False

    def run(
        self, entries: Sequence[Entry], begin: Callable[[Entry], None]
    ) -> Iterator[EntryOutcome]:
        """Yields each entry's outcome as it is known. `begin` is called before each."""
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
        """Writes the files, and gives lines to print. One that fails does not stop the others."""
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
        if outcome.skipped and self._options.strict:
            outcome.problems.append(Problem("missing requirement", outcome.skipped))
        if outcome.figures and self._baseline is not None and entry.name not in self._baseline:
            outcome.remarks.append("not in the baseline; --update-baseline adds it")
        if outcome.report and outcome.problems not in ([], [INTERRUPTED]):
            outcome.remarks.append(_bundle(outcome.report, outcome.problems))
        return outcome

    def _junit(self) -> list[str]:
        if self._options.junit:
            write_atomically(self._options.junit, junit_xml(self.outcomes))
        return []

    def _summary(self) -> list[str]:
        if self._options.summary:
            with self._options.summary.open("a", encoding="utf-8") as summary:
                summary.write(step_summary(self.outcomes))
        return []

    def _update_baseline(self) -> list[str]:
        path = self._options.baseline
        if not (path and self._options.update_baseline):
            return []
        good = {o.name: o.figures for o in self.outcomes if o.figures and o.status == "passed"}
        if not good:
            return [f"Baseline: no target passed, so {path} is as it was"]
        update_baseline(path, good)
        return [f"Baseline: {path} has the new figures of the {len(good)} that passed"]

    def _history(self) -> list[str]:
        folder = self._options.history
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
    """Refuses to overwrite another kind of file, as `check --junit train.py` would by a slip."""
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
