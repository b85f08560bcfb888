"""Turns a target and options into a command and an environment, or says why it cannot."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.launch.detection import detect_framework, launches_itself
from leakrepro.launch.frameworks import FRAMEWORKS, PLAIN, Framework
from leakrepro.launch.interpreter import Interpreter, question
from leakrepro.launch.options import Options, Surroundings, Target
from leakrepro.probe.user_code import is_library_folder


@dataclass(frozen=True)
class Plan:
    target: Target
    options: Options
    surroundings: Surroundings
    interpreter: Interpreter
    # The target's own file.
    source: Path
    framework: Framework
    uses_launcher: bool
    # It starts as `python train.py`, and is given what a launcher gives if it turns out to need it.
    may_need_launcher: bool
    command: list[str]
    variables: dict[str, str]
    step_at: tuple[str, int] | None

    @property
    def environment(self) -> dict[str, str]:
        return {**self.surroundings.environment, **self.variables}


def make_plan(target: Target, options: Options, surroundings: Surroundings) -> Plan:
    if sys.platform != "linux":
        raise UsageError("leakrepro reads Linux's memory counters; run it on Linux, or in WSL 2")
    interpreter = _question(options.python or sys.executable, target, surroundings)
    framework = _framework(target, options, interpreter, surroundings.folder)
    if framework.has_launcher and framework.name not in interpreter.packages:
        other = None if options.python else framework.other_interpreter()
        interpreter = _question(str(other), target, surroundings) if other else interpreter
        if framework.name not in interpreter.packages:
            raise UsageError(
                f"{target.name} needs {framework.name}, which {interpreter.executable} lacks; "
                + framework.install_hint
            )
    named = _checked_source(target, interpreter)
    source = surroundings.folder / named
    asked = {**({"nproc": options.nproc} if options.nproc > 1 else {}), **options.nodes.given}
    if asked and not framework.has_launcher:
        name = next(iter(asked))
        flag = "--" + name.replace("_", "-")
        raise UsageError(
            f"{flag} {asked[name]} needs a launcher, and {target.name} runs without a "
            f"framework; give --framework torch or oneflow, or leave out {flag}"
        )

    what = ["-m", target.module] if target.module else [_as_argument(named)]
    uses_launcher = framework.has_launcher and bool(asked or options.uses_launcher)
    is_open = framework.has_launcher and not asked and options.uses_launcher is None
    launcher = (framework if uses_launcher else PLAIN).launcher(options.nproc, options.nodes)
    if uses_launcher:
        # Else its parser rejects a script's argument that abbreviates two of its own flags.
        what.insert(-1, "--")
    return Plan(
        target=target,
        options=options,
        surroundings=surroundings,
        interpreter=interpreter,
        source=source,
        framework=framework,
        uses_launcher=uses_launcher,
        may_need_launcher=is_open and not launches_itself(source),
        command=[interpreter.executable, *launcher, *what, *target.args],
        variables=framework.variables(
            surroundings.environment, interpreter.search_path, options.nodes
        ),
        step_at=step_line(options.step_at, surroundings.folder, source.parent),
    )


def _question(python: str, target: Target, surroundings: Surroundings) -> Interpreter:
    launchers = [name for name, framework in FRAMEWORKS.items() if framework.has_launcher]
    return question(python, launchers, target.script, target.module, surroundings)


def _framework(
    target: Target, options: Options, interpreter: Interpreter, folder: Path
) -> Framework:
    if options.framework:
        return FRAMEWORKS[options.framework]
    source = folder / (interpreter.source or _checked_source(target, interpreter))
    if target.module:
        depth = target.module.count(".") + (source.stem == "__main__")
        home = source.parents[min(depth, len(source.parents) - 1)]
    else:
        home = source.resolve().parent
    # What is neither installed nor standard came from PYTHONPATH or an editable install.
    own = [path for path in interpreter.search_path if not is_library_folder(path)]
    return detect_framework(source, [home, folder, *own])


def _checked_source(target: Target, interpreter: Interpreter) -> Path:
    if interpreter.source is None:
        raise UsageError(
            f"{interpreter.executable} finds no module {target.module!r} to run; run from the "
            "folder that holds it, or give --python the environment that has it"
        )
    if interpreter.syntax_error:
        line, message = interpreter.syntax_error
        place = f"{interpreter.source}:{line}" if line else str(interpreter.source)
        version = ".".join(map(str, interpreter.version[:2]))
        raise UsageError(f"{place}: syntax error for Python {version} ({message}); mend that line")
    return interpreter.source


def _as_argument(script: Path) -> str:
    return f"./{script}" if str(script).startswith("-") else str(script)


def step_line(text: str | None, *folders: Path) -> tuple[str, int] | None:
    """The file and the line that --step-at names, in the first of these folders that has it."""
    if text is None:
        return None
    name, _, number = text.rpartition(":")
    if not name or not number.isdecimal():
        raise UsageError(f"--step-at is {text!r}; give FILE:LINE, like train.py:42")
    path = next((one / name for one in folders if (one / name).is_file()), None)
    if path is None:
        raise UsageError(f"--step-at: there is no file {name}; give its path from this folder")
    lines = path.read_bytes().splitlines()
    line = int(number)
    if not 1 <= line <= len(lines) or lines[line - 1].strip()[:1] in (b"", b"#"):
        raise UsageError(f"--step-at: {text} has no code; give a line that runs once a step")
    return str(path.resolve()), line
