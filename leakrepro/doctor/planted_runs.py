"""Runs a planted leak as `leakrepro run` would: the same launcher, probe, sampler and analysis."""

from __future__ import annotations

import json
import shlex
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from leakrepro.analysis.results import Report
from leakrepro.doctor.results import Check, exit_code
from leakrepro.experiment.job import Job
from leakrepro.launch.options import Options, Target
from leakrepro.record.run import Run, read_run
from leakrepro.report.build import build_report

STEPS = 120
# Long enough for a first import of a framework from a shared disk.
PATIENCE_SECONDS = 300
_SLOWER = 4
_LEAST_SLOW_PAUSE = 0.005


@dataclass(frozen=True)
class PlantedLeak:
    script: str
    kind: str
    size: int
    # What is sampled from outside goes by the clock, and needs steps that last.
    pause: float = 0.0
    inspect: bool = False
    framework: str = "none"


@dataclass(frozen=True)
class PlantedRun:
    plant: PlantedLeak
    source: str
    run: Run
    report: Report
    facts: dict[str, Any]

    def is_planted_at(self, site: str) -> bool:
        name, _, number = site.rpartition(":")
        line = self.source.splitlines()[int(number) - 1 :][:1]
        return Path(name).name == self.plant.script and "".join(line).endswith("# planted")


class PlantedRuns:
    def __init__(
        self, python: str | None, folder: Path, interrupted: threading.Event, is_kept: bool = True
    ) -> None:
        self._is_kept = is_kept
        self._python = python
        self._folder = folder
        self._interrupted = interrupted

    def prove(self, plant: PlantedLeak, judge: Callable[[PlantedRun], list[Check]]) -> list[Check]:
        """Runs and checks a planted leak. A miss gets one slower run, for a busy machine's sake."""
        outcome = self._run(plant, plant.kind)
        checks = judge(outcome)
        if exit_code(checks) and not (outcome.report.failure or outcome.report.stopped_by):
            slower = replace(plant, pause=max(_SLOWER * plant.pause, _LEAST_SLOW_PAUSE))
            outcome = self._run(slower, f"{plant.kind}-again")
            checks = judge(outcome)
        mend = "give --out DIR to keep the run, and see its report and its logs"
        if self._is_kept:
            mend = f"see `leakrepro report {shlex.quote(str(outcome.run.folder))}`, and its logs/"
        return [replace(one, mend=mend) if one.status == "failed" else one for one in checks]

    def _run(self, plant: PlantedLeak, name: str) -> PlantedRun:
        source = (files("leakrepro.doctor.planted_leaks") / plant.script).read_text(
            encoding="utf-8"
        )
        # Where it is installed, the script would pass for library code.
        script = self._folder / "scripts" / plant.script
        facts = script.with_name(f"{name}.json")
        script.parent.mkdir(exist_ok=True)
        script.write_text(source, encoding="utf-8")
        order = {**vars(plant), "steps": STEPS, "facts": str(facts)}
        options = Options(
            python=self._python,
            framework=plant.framework,
            inspect=plant.inspect,
            duration=PATIENCE_SECONDS,
        )
        job = Job(Target(plant.script, script, args=(json.dumps(order),)), options)
        folder = job.record(self._folder / name, self._interrupted)
        if self._interrupted.is_set():
            raise KeyboardInterrupt
        run = read_run(folder)
        learned = json.loads(facts.read_text() or "{}") if facts.exists() else {}
        return PlantedRun(plant, source, run, build_report(run), learned)
