"""Prints alerts while a watched job runs: once for a confirmed leak, and at each hang."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from time import monotonic, thread_time

from leakrepro.analysis.results import Finding, Report
from leakrepro.launch.hangs import is_under_way
from leakrepro.launch.monitor import Monitor
from leakrepro.record.process import is_training
from leakrepro.record.roles import is_trainer, world_size
from leakrepro.record.run import Rank, Run, read_run
from leakrepro.report.build import build_report
from leakrepro.report.sections.headlines import failure_line, leak_statement, most_urgent_first
from leakrepro.report.sections.summary import forecasts

_LONGEST_GAP_SECONDS = 600.0
# Warm-up can pass for a leak at first, so one must be found at every look while the run grows so.
_CONFIRMING_FACTOR = 1.5
_LEAST_STEPS = 100
_LEAST_SECONDS_WITHOUT_STEPS = 30.0
# Most jobs load something first, which is worth a line only if it goes on.
_SECONDS_TO_SET_UP = 600.0


class LeakConfirmer:
    """Confirms the leaks that successive reports on a running job keep finding."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[int, str, str, str | None], float] = {}

    def certain_leaks(self, report: Report, age: float) -> list[Finding]:
        steps = {rank.rank: rank.steps for rank in report.ranks}
        counted = {rank.rank: rank.counted for rank in report.ranks}
        earlier, self._first_seen = self._first_seen, {}
        certain = []
        for finding in report.findings:
            key = (finding.rank, finding.process, finding.resource, counted[finding.rank])
            length = steps[finding.rank] or age
            least = _LEAST_STEPS if steps[finding.rank] else _LEAST_SECONDS_WITHOUT_STEPS
            first = self._first_seen[key] = min(earlier.get(key, length), length)
            has_lasted = length >= max(_CONFIRMING_FACTOR * first, least)
            if key in earlier and (has_lasted or _cannot_wait(finding, age)):
                certain.append(finding)
        return certain


def _cannot_wait(finding: Finding, age: float) -> bool:
    return finding.runs_out is not None and finding.runs_out.seconds_left < age


def _may_be_setting_up(rank: Rank, command: int) -> bool:
    """Whether the rank may only be loading data, which grows just as a leak does."""
    if is_training(rank.stepping_journal):
        return False
    is_the_job = rank.main.pid == command or is_trainer(rank.main) or world_size(rank.main)
    return not (is_the_job and is_under_way(rank.journal))


class GrowthAlerts:
    """Decides which alert of growth is due, if any. Each kind is given only once."""

    def __init__(self) -> None:
        self.has_told_of_leak = False
        self._has_told_of_growth = False
        self._confirmer = LeakConfirmer()

    def lines(self, run: Run, age: float, command: int | None) -> list[str]:
        """`command` is the watched command's process id, or None under --pid."""
        report = build_report(run, whole_job=False)
        growing = self._confirmer.certain_leaks(report, age)
        early = {rank.number for rank in run.ranks if command and _may_be_setting_up(rank, command)}
        if leaks := [one for one in growing if one.rank not in early]:
            self.has_told_of_leak = True
            return [f"LEAK: {_growth_line(report, leaks)}"]
        worrying = [one for one in growing if age > _SECONDS_TO_SET_UP or _cannot_wait(one, age)]
        if worrying and not self._has_told_of_growth:
            self._has_told_of_growth = True
            doubt = "No training was seen yet, so it may only be loading."
            return [f"GROWTH: {_growth_line(report, worrying)} {doubt}"]
        return []


class Alerts:
    """Analyses the run so far in a thread, ever less often, and passes alerts to `say`."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._growth = GrowthAlerts()
        self._thread: threading.Thread | None = None
        self._due = 0.0
        self._has_failed = self._told_of_hang = self._is_closed = False

    def __call__(self, monitor: Monitor) -> None:
        self._told_of_hang &= monitor.is_hanging
        new_hang = monitor.is_hanging and not self._told_of_hang
        is_settled = self._has_failed or self._growth.has_told_of_leak
        is_due = new_hang or (not is_settled and monotonic() >= self._due)
        if is_due and not (self._thread and self._thread.is_alive()):
            self._told_of_hang |= new_hang
            # Not in the caller's thread, which must go on sampling.
            self._thread = threading.Thread(target=self._look, args=[monitor, new_hang])
            self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        if self._thread:
            self._thread.join()

    def _look(self, monitor: Monitor, for_hang: bool) -> None:
        cpu_start, age = thread_time(), monotonic() - monitor.started
        try:
            # A hang's cause may lie on any node of a shared folder.
            run = read_run(monitor.folder, only_node=None if for_hang else monitor.node)
            lines = _hang_lines(run) if for_hang else self._growth.lines(run, age, monitor.command)
        except Exception as error:
            self._has_failed = True
            lines = [f"a look at the run so far failed ({type(error).__name__}: {error})"]
        # A tenth of a core at most, and less as the job ages.
        by_cost = (thread_time() - cpu_start) * min(10 + age / 10, 100)
        self._due = monotonic() + max(min(age / 8, _LONGEST_GAP_SECONDS), by_cost, 1.0)
        for line in () if self._is_closed else lines:
            self._say(line)


def _hang_lines(run: Run) -> list[str]:
    failure = build_report(run, whole_job=False).failure
    if failure is None:
        return []
    headline = f"{failure.kind.upper()}: {failure_line(failure)}."
    return [" ".join([headline, *failure.evidence, "The job is left running."])]


def _growth_line(report: Report, findings: list[Finding]) -> str:
    report = replace(report, findings=findings)
    parts = [f"{leak_statement(report)}.", *forecasts(report)[:1]]
    suspect = next((one for f in most_urgent_first(report)[:1] for one in f.suspects), None)
    if suspect:
        held = f", held by {suspect.path}" if suspect.path else ""
        made = f", made at {suspect.sites[0]}" if suspect.sites else ""
        parts.append(f"Retained: {suspect.type}{held}{made}.")
    return " ".join(parts)
