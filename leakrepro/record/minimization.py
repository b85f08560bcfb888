"""The folder of a minimization: the reproducer, and what is known of it."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.record.folder import write_atomically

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

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        write_atomically(folder / SUMMARY_FILE, text + "\n")


def is_minimization(folder: Path) -> bool:
    return (folder / SUMMARY_FILE).is_file()


def read_minimization(folder: Path) -> Minimization:
    path = folder / SUMMARY_FILE
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format"]
        if version > FORMAT:
            raise UsageError(
                f"{path} has format {version}, and this leakrepro reads up to {FORMAT}; "
                "upgrade leakrepro"
            )
        return Minimization(**{one.name: stored[one.name] for one in fields(Minimization)})
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise UsageError(f"{path} is missing or damaged; run `leakrepro minimize` again") from None
