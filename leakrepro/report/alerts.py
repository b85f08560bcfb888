"""Speaks up while a watched job runs: once for a leak that has become certain, and at a hang."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from time import monotonic, thread_time

from leakrepro.analysis.analyse import analyse
from leakrepro.analysis.results import Finding, Report
from leakrepro.launch.monitor import Monitor
from leakrepro.record.run import read_run
from leakrepro.report import wording

_LONGEST_GAP_SECONDS = 600.0
# Warm-up can pass for a leak at first, so one must be found at every look while the run grows so.
_CONFIRMING_FACTOR = 1.5
_LEAST_STEPS = 100
_LEAST_SECONDS_WITHOUT_STEPS = 30.0


class Certainty:
    """Takes the reports on a growing run, one after the other."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[int, str, str], float] = {}

    def certain_leaks(self, report: Report, age: float) -> list[Finding]:
        steps = {rank.rank: rank.steps for rank in report.ranks}
        earlier, self._first_seen = self._first_seen, {}
        certain = []
        for finding in report.findings:
            key = (finding.rank, finding.process, finding.resource)
            length = steps[finding.rank] or age
            least = _LEAST_STEPS if steps[finding.rank] else _LEAST_SECONDS_WITHOUT_STEPS
            first = self._first_seen[key] = min(earlier.get(key, length), length)
            has_lasted = length >= max(_CONFIRMING_FACTOR * first, least)
            cannot_wait = finding.runs_out is not None and finding.runs_out.seconds_left < age
            if key in earlier and (has_lasted or cannot_wait):
                certain.append(finding)
        return certain


class Alerts:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._certainty = Certainty()
        self._thread: threading.Thread | None = None
        self._due = 0.0
        self._told_of_leak = self._told_of_hang = self._is_closed = False

    def __call__(self, monitor: Monitor) -> None:
        self._told_of_hang &= monitor.is_hanging
        new_hang = monitor.is_hanging and not self._told_of_hang
        is_due = new_hang or (not self._told_of_leak and monotonic() >= self._due)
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
            lines = self._news(analyse(run, whole_job=False), age, for_hang)
        except Exception as error:
            self._told_of_leak = True  # so it is not tried again
            lines = [f"a look at the run so far failed ({type(error).__name__}: {error})"]
        # A tenth of a core at most, and less as the job ages.
        by_cost = (thread_time() - cpu_start) * min(10 + age / 10, 100)
        self._due = monotonic() + max(min(age / 8, _LONGEST_GAP_SECONDS), by_cost, 1.0)
        for line in () if self._is_closed else lines:
            self._say(line)

    def _news(self, report: Report, age: float, for_hang: bool) -> list[str]:
        if for_hang:
            return [wording.hang_alert(report.failure)] if report.failure else []
        leaks = self._certainty.certain_leaks(report, age)
        self._told_of_leak = bool(leaks)
        return [wording.leak_alert(replace(report, findings=leaks, ranks=[]))] if leaks else []
