"""Starts commands, and takes turns between those that are compared."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

HOME = Path(__file__).resolve().parent
LEAKREPRO = str(Path(sys.executable).with_name("leakrepro"))
TIMED_OUT = (124, 137, -9)


class Row(NamedTuple):
    what: str
    target: str
    measured: str
    # None where there is no target.
    is_met: bool | None
    beside: str = ""


def workload(name: str) -> str:
    """A copy in the working folder, where a profiler may leave its files."""
    return shutil.copy(HOME / "workloads" / f"{name}.py", f"{name}.py")


def timed(
    *command: str, codes: Collection[int] = (0,), patience: float = 900, folder: Path = Path()
) -> float:
    # A file, since a surviving child would hold a pipe open.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = perf_counter()
        code = subprocess.call(
            ["timeout", "--kill-after=5", str(patience), *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        seconds = perf_counter() - started
        if code not in codes:
            log.seek(0)
            raise SystemExit(f"{' '.join(command)} exited with {code}:\n{log.read()[-2000:]}")
    return seconds


def result_of(*command: str, folder: Path = Path(), **options: Any) -> Any:
    """What a workload wrote to result.json. None if it was stopped first."""
    result = folder / "result.json"
    result.unlink(missing_ok=True)
    timed(*command, folder=folder, **options)
    return json.loads(result.read_text()) if result.exists() else None


def new_folder() -> str:
    return tempfile.mkdtemp(dir=".", prefix="run-")


def in_turns(rivals: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Every other round goes backwards, so that a drifting machine favours nobody."""
    figures: dict[str, list[float]] = {name: [] for name in rivals}
    for number in range(rounds):
        for name in list(rivals)[:: -1 if number % 2 else 1]:
            figures[name].append(rivals[name]())
    return figures


class Ratio:
    """Of each round's figure to the same round's base."""

    def __init__(self, figures: Sequence[float], base: Sequence[float], digits: int = 2) -> None:
        self._digits = digits
        self._each = [figure / plain for figure, plain in zip(figures, base)]
        self.median = median(self._each)

    def __str__(self) -> str:
        figures = (self.median, min(self._each), max(self._each))
        return "{}x ({} to {})".format(*(f"{one:.{self._digits}f}" for one in figures))
