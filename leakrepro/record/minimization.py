"""minimize.json: what a minimization found, and how its reproducer is run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from leakrepro.record.formats import FileFormat

FORMAT = 1
SUMMARY_FILE = "minimize.json"
REPRO_FILE = "repro.py"


@dataclass(frozen=True)
class Minimization:
    target: str
    python: str
    framework: str
    # How repro.py is started: under the framework's launcher with this many ranks, or plainly.
    uses_launcher: bool
    nproc: int
    args: list[str]
    # Files that repro.py needs beside it, as paths in the folder.
    companions: list[str]
    # Conditions without which the leak went away, and those that it does without.
    needs: list[str]
    does_without: list[str]
    original_lines: int
    lines: int
    trials: int
    # Whether no pass could take out more, as against being stopped.
    finished: bool
    # The run folder, as a path in this one, in which repro.py showed the leak under the real
    # launcher. None if the minimization was stopped before that.
    verified_by: str | None
    # Where the reduced program lies. If elsewhere, it is a companion, and repro.py only starts it.
    script: str = REPRO_FILE
    # Whether it prints its own memory. Those lines are not among `lines`.
    has_meter: bool = False

    def write(self, folder: Path) -> None:
        _FILE.write(folder / SUMMARY_FILE, self)


_FILE = FileFormat("minimization", Minimization, FORMAT)


def is_minimization(folder: Path) -> bool:
    return (folder / SUMMARY_FILE).is_file()


def read_minimization(folder: Path) -> Minimization:
    return _FILE.read(folder / SUMMARY_FILE, "run `leakrepro minimize` again")
