"""Runs all the checks, in order."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from leakrepro.doctor.frameworks import check_framework
from leakrepro.doctor.gpu import check_driver
from leakrepro.doctor.host import check_control, check_host, check_limit
from leakrepro.doctor.planted_runs import PlantedRuns
from leakrepro.doctor.results import Check, exit_code
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.launch.interpreter import Interpreter, question
from leakrepro.launch.interrupts import catching_interrupts
from leakrepro.probe.counters.machine_limits import Machine

# The most used comes first.
_LAUNCHED = [framework for framework in reversed(FRAMEWORKS.values()) if framework.has_launcher]


class Examination:
    """One run of `doctor`. Bad input is refused at once; `out` keeps the run folders."""

    def __init__(self, python: str | None, out: Path | None) -> None:
        if sys.platform != "linux":
            raise UsageError("leakrepro reads Linux's memory counters; run it on Linux or in WSL 2")
        if python == "":
            raise UsageError("--python is empty; give the path of an interpreter")
        self._python = python
        names = [framework.name for framework in _LAUNCHED]
        self.interpreter: Interpreter = question(python or sys.executable, names)
        self._out = None if out is None else _new_folder(out)

    def run(self, on_check: Callable[[Check], None]) -> list[Check]:
        checks = []
        with contextlib.ExitStack() as cleanup:
            interrupted = cleanup.enter_context(catching_interrupts())
            folder = self._out or Path(
                cleanup.enter_context(tempfile.TemporaryDirectory(prefix="leakrepro-doctor-"))
            )
            runs = PlantedRuns(self._python, folder, interrupted, is_kept=self._out is not None)
            for check in self._checks(runs):
                on_check(check)
                checks.append(check)
        return checks

    def _checks(self, runs: PlantedRuns) -> Iterator[Check]:
        control = check_control(runs)
        yield from control
        if exit_code(control):  # every other would fail the same way, or pass by accident
            return
        yield from check_host(runs)
        yield check_limit(Machine())
        for framework in _LAUNCHED:
            is_installed = framework.name in self.interpreter.packages
            has_its_own = self._python is None and framework.other_interpreter() is not None
            yield from check_framework(runs, framework, is_installed or has_its_own)
        yield from check_driver(runs)


def _new_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise UsageError(f"{path} is not empty; give --out a new folder")
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise UsageError(f"cannot write to {path} ({error.strerror}); give another --out") from None
    return path.absolute()
