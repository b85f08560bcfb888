"""Works out, from a run's records, which program it ran and how."""

from __future__ import annotations

import contextlib
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from leakrepro.analysis.results import Report
from leakrepro.bundle.manifest import Recipe
from leakrepro.case_library.cases import library
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS, LAUNCHER_MODULE, PLAIN, variables_in_effect
from leakrepro.launch.interpreter import question
from leakrepro.launch.run_header import TUNING_VARIABLES
from leakrepro.probe.secrets.values import mask_arguments
from leakrepro.probe.user_code import is_library_folder
from leakrepro.record.events import Exit, Hang, Stop
from leakrepro.record.minimization import REPRO_FILE, SUMMARY_FILE, Minimization
from leakrepro.record.run import Run

_SECONDS_TO_START = 5.0
_PLAIN_START = re.compile(r"(.*/)?python[\d.]*|-\w+|env|\w+=.*")


@dataclass(frozen=True)
class RecordedProgram:
    entry: Path
    # Its dotted name, if it was run with -m.
    module: str
    args: list[str]
    uses_launcher: bool
    cwd: Path
    # None if it is not on this machine.
    python: str | None
    search_path: list[Path]
    # When its files were last known to be those that were measured.
    recorded_at: float

    @property
    def top(self) -> Path:
        """The folder that Python puts first on its path."""
        depth = self.module.count(".") + (self.entry.stem == "__main__") if self.module else 0
        return self.entry.parents[min(depth, len(self.entry.parents) - 1)]

    @property
    def is_installed(self) -> bool:
        return is_library_folder(self.top) and self.top != self.cwd

    @property
    def base(self) -> Path:
        """The folder that a copy of the project stands for."""
        is_within = self.entry.is_relative_to(self.cwd) and self.cwd.parts[1:]
        return self.cwd if is_within and not self.is_installed else self.top

    @property
    def roots(self) -> list[Path]:
        """Where it finds modules of the user's own."""
        own = [path for path in self.search_path if not is_library_folder(path)]
        return [] if self.is_installed else list(dict.fromkeys([self.top, *own, self.base]))


def find_program(run: Run, folder: Path, small: Minimization | None) -> RecordedProgram | None:
    """The program that a run ran. None if its command does not name it, or it is not here."""
    header = run.node.header
    launch, cwd = header.launch, Path(header.cwd)
    uses_launcher = run.needs_launcher
    entry: Path | str | None
    if small:
        entry, module, args, cwd = folder / REPRO_FILE, "", small.args, folder
    elif launch.script or launch.module:
        entry, module, args = (
            launch.source or launch.script,
            launch.module or "",
            launch.args,
        )
    elif words := launch.command:
        index = next((i for i in range(len(words)) if _entry_at(words, i, cwd)), None)
        if index is None:
            return None
        entry, args = _entry_at(words, index, cwd), words[index + 1 :]
        module = words[index] if words[index - 1] == "-m" else ""
        uses_launcher = not all(map(_PLAIN_START.fullmatch, words[:index]))
    else:  # a folder from before the command was recorded
        case = library().get(header.target)
        entry, module, args = case.path if case else cwd / header.target, "", []
    if not entry or not os.path.isfile(entry):
        return None
    python = _interpreter(run)
    search_path = [cwd / one for one in launch.search_path]
    if python and not search_path:
        with contextlib.suppress(UsageError):
            search_path = question(python, [], Path(entry), "").search_path
    record = folder / SUMMARY_FILE if small else run.node.path
    return RecordedProgram(
        Path(os.path.abspath(entry)),
        module,
        mask_arguments(args),
        uses_launcher,
        cwd,
        python,
        search_path,
        record.stat().st_mtime,
    )


def make_recipe(
    run: Run, report: Report, program: RecordedProgram, args: list[str], step_at: str | None
) -> Recipe:
    """How to run it again on one machine, with as many ranks as the fullest node had."""
    header, stop, hang = run.node.header, run.node.last(Stop), run.node.last(Hang)
    variables = variables_in_effect(header.launch.environment or header.variables, run.frameworks)
    framework = FRAMEWORKS.get(report.framework, PLAIN)
    steps, duration = header.steps, None
    if (stop or not run.node.last(Exit)) and not (steps or report.failure):
        steps = max((rank.steps or 0 for rank in report.ranks), default=0) or None
        seconds = (rank.main.last_seen - rank.main.born for rank in run.ranks)
        duration = None if steps else max(seconds, default=0.0) + _SECONDS_TO_START
    uses_launcher = program.uses_launcher and framework.has_launcher
    nproc = header.nproc or max(Counter(rank.node for rank in run.ranks).values(), default=1)
    return Recipe(
        framework=framework.name,
        uses_launcher=uses_launcher,
        nproc=nproc if uses_launcher else 1,
        args=args,
        variables={name: text for name, text in variables.items() if name in TUNING_VARIABLES},
        steps=steps,
        duration=duration,
        step_at=step_at,
        threshold=header.threshold,
        inspect=header.inspect,
        hang_timeout=max(round(hang.seconds), 1) if hang and report.failure else None,
        memory_limit=stop.limit if stop and stop.reason == "memory-limit" else None,
    )


def _interpreter(run: Run) -> str | None:
    launched = run.node.header.launch.python
    seen = (rank.journal.header.executable for rank in run.ranks)
    return next((one for one in (launched, *seen) if one and os.path.isfile(one)), None)


def _entry_at(words: list[str], index: int, cwd: Path) -> Path | None:
    word = words[index]
    candidates = [cwd / word] if word.endswith(".py") else []
    if index and words[index - 1] == "-m" and not LAUNCHER_MODULE.match(word):
        stem = word.replace(".", "/")
        candidates = [cwd / f"{stem}.py", cwd / stem / "__main__.py"]
    return next(filter(os.path.isfile, candidates), None)
