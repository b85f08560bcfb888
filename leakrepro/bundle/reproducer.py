"""Turns a program into repro.py, and the files that go with it."""

from __future__ import annotations

import ast
import codecs
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

from leakrepro.analysis.results import Report
from leakrepro.bundle.manifest import Recipe
from leakrepro.bundle.meter import meter
from leakrepro.bundle.privacy import Scrubber
from leakrepro.bundle.program import RecordedProgram, make_recipe
from leakrepro.bundle.project import ChosenFiles
from leakrepro.bundle.scrubbed_journals import PROJECT, identities
from leakrepro.bundle.sources import read_sources
from leakrepro.bundle.static_search import parse
from leakrepro.probe.resources import GPU_DRIVER
from leakrepro.record.minimization import REPRO_FILE, Minimization
from leakrepro.record.run import Run
from leakrepro.redaction.redactor import Redactor

SOURCE_FOLDER = "source"
_TAKEN = {"report.json", "bundle.json", "environment.json", "requirements.txt"}
_RUNNER = """\
if __name__ == "__main__":
    import os, runpy, sys

    os.chdir(os.path.join(os.path.dirname(os.path.abspath(__file__)), {folder!r}))
    sys.path[:0] = map(os.path.abspath, {roots!r})
    # Its globals are kept, as a script's are: a process group that is freed early can hang.
    kept = runpy.{call}
"""


@dataclass(frozen=True)
class Reproducer:
    # By their paths in the bundle; repro.py is the first.
    files: dict[str, bytes]
    recipe: Recipe
    imports: set[str]
    # The places, as FILE:LINE in the bundle, that were changed to keep something private.
    scrubbed: list[str]
    # The files that were edited after the run.
    newer: list[str]
    # What the program uses and the bundle lacks, with the reason.
    left_out: dict[Path, str]
    # What looks like a secret, on the lines that the user says hold none.
    excused: set[str]
    # Where repro.py is the user's script itself: that one's name, and the lines put into it.
    inlined: tuple[str, range] | None

    def relocated(self, report: Report) -> Report:
        """The report, with the script's lines named as they are in repro.py."""
        if self.inlined is None:
            return report
        name, added = re.escape(self.inlined[0]), self.inlined[1]
        # As a site, and as a traceback has it.
        places = re.compile(rf'(?<![\w./-])(?:{PROJECT}/)?{name}(:|", line )(\d+)')

        def moved(value: Any) -> Any:
            if isinstance(value, str):
                return places.sub(
                    lambda m: f"{REPRO_FILE}{m[1]}{_shifted(int(m[2]), added)}", value
                )
            if is_dataclass(value) and not isinstance(value, type):
                return replace(value, **{k: moved(v) for k, v in vars(value).items()})
            return list(map(moved, value)) if isinstance(value, list) else value

        relocated: Report = moved(report)
        return relocated


def make_reproducer(
    run: Run,
    report: Report,
    program: RecordedProgram,
    project: ChosenFiles,
    redactor: Redactor,
    minimization: Minimization | None,
    harmless: Collection[str],
) -> Reproducer:
    """Builds the files. `harmless` are the lines, as FILE:LINE, that only look like a secret."""
    base, entry = program.base, program.entry
    scrub = Scrubber(identities(run), {program.cwd: ".", base: "."}, redactor)
    read = read_sources(project, entry, scrub, harmless)
    sources = read.contents
    names = {path: scrub(place) for path, place in project.places.items()}
    spawns = not program.uses_launcher and len(report.ranks) > 1
    marks_steps = "leakrepro" in project.imports
    # A minimization's own meter reads one process, and torch's allocator.
    is_beyond_it = any(
        one.process != "main" or one.signal == GPU_DRIVER.name for one in report.findings
    )
    has_meter = (
        minimization and minimization.has_meter and not (marks_steps or spawns or is_beyond_it)
    )
    preamble = b"" if has_meter else meter(report.findings, spawns, marks_steps).encode()

    others = {place for path, place in project.places.items() if path != entry}
    companions = set(minimization.companions if minimization else ())
    is_alone = not program.module and others <= companions - _TAKEN
    start = _end_of_header(sources[entry]) if is_alone else None
    added = range(0)
    if start is None:
        names = {path: f"{SOURCE_FOLDER}/{name}" for path, name in names.items()}
        runner = _runner(program, project, scrub)
        files = {REPRO_FILE: preamble + runner.encode()}
    else:
        # Python allows the mark only as a file's first bytes.
        lines = sources[entry].removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        added = range(start, start + preamble.count(b"\n"))
        sources[entry] = b"".join([*lines[:start], preamble, *lines[start:]])
        names[entry] = REPRO_FILE
        files = {}
    files |= {names[path]: source for path, source in sources.items()}
    home = f"{SOURCE_FOLDER}/" if start is None else ""
    files |= {home + scrub(name): b"" for name in project.markers}

    def place(path: Path, line: int) -> str:
        return f"{names[path]}:{_shifted(line, added) if path == entry else line}"

    file, _, line = (run.node.header.step_at or "").rpartition(":")
    stepping = (Path(os.path.abspath(folder / file)) for folder in (program.cwd, entry.parent))
    step_at = next((place(path, int(line)) for path in stepping if path in names), None)
    args = [redactor.text(scrub(_moved_argument(word, project))) for word in program.args]
    recipe = make_recipe(run, report, program, args, step_at)
    return Reproducer(
        files,
        replace(recipe, variables={name: scrub(text) for name, text in recipe.variables.items()}),
        project.imports - {"leakrepro"},
        [place(path, line) for path, line in read.changed],
        [name for path, name in names.items() if path.stat().st_mtime > program.recorded_at],
        project.left_out,
        read.excused,
        None if start is None else (scrub(project.places[entry]), added),
    )


def _end_of_header(source: bytes) -> int | None:
    """How many lines must stay on top: comments, the docstring and `__future__` imports."""
    tree = parse(source)
    if tree is None or not tree.body:
        return None
    body = tree.body[ast.get_docstring(tree) is not None :]
    rest = [n for n in body if not (isinstance(n, ast.ImportFrom) and n.module == "__future__")]
    header = tree.body[: len(tree.body) - len(rest)]
    if not rest or (header and header[-1].end_lineno == rest[0].lineno):
        return None
    return min(node.lineno for node in [rest[0], *getattr(rest[0], "decorator_list", [])]) - 1


def _shifted(line: int, added: range) -> int:
    return line + len(added) * (line > added.start)


def _runner(program: RecordedProgram, project: ChosenFiles, scrub: Scrubber) -> str:
    base = program.base
    inside = [root.relative_to(base) for root in program.roots if root.is_relative_to(base)]
    call = f'run_path(os.path.abspath({project.places[program.entry]!r}), run_name="__main__")'
    if program.module:
        call = f'run_module({program.module!r}, run_name="__main__", alter_sys=True)'
    return scrub(_RUNNER.format(folder=SOURCE_FOLDER, roots=list(map(str, inside)), call=call))


def _moved_argument(word: str, project: ChosenFiles) -> str:
    flag, equals, value = word.rpartition("=")
    return flag + equals + project.places.get(Path(value), value)
