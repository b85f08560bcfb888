"""Asks the target's interpreter about itself, without importing anything of the target's."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.launch.options import Surroundings

OLDEST_PYTHON = (3, 9)
_ANSWER_MARK = "leakrepro-answer:"

# Old syntax, so that an old interpreter can still say how old it is.
_QUESTIONS = """
import sys
search_path, sys.path = sys.path, [entry for entry in sys.path if entry]
import json
question = json.loads(sys.argv[1])
answer = {"version": list(sys.version_info[:3]), "path": sys.path}
if sys.version_info >= (3, 9):
    from importlib.machinery import PathFinder
    from importlib.util import find_spec

    sys.path = search_path  # only now: the working folder may shadow the standard library

    def locate(name):
        top, *rest = name.split(".")
        spec = find_spec(top) if top else None
        for part in rest + ["__main__"]:
            inside = spec and spec.submodule_search_locations
            if not inside:
                return spec.origin if spec and part == "__main__" else None
            spec = PathFinder.find_spec(part, list(inside))
        return spec and spec.origin

    found = {name: find_spec(name) for name in question["packages"]}
    answer["packages"] = [name for name, spec in found.items() if spec and spec.origin]
    source = answer["source"] = question["script"] or locate(question["module"])
    if source and source.endswith(".py") or question["script"]:
        try:
            with open(source, "rb") as text:
                compile(text.read(), source, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            answer["error"] = [getattr(error, "lineno", None), getattr(error, "msg", str(error))]
print("\\n" + question["mark"] + json.dumps(answer))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    version: tuple[int, ...]
    search_path: list[Path]
    packages: frozenset[str]
    # The target's own file, from the job's folder, and the line and message of any syntax error.
    source: Path | None
    syntax_error: tuple[int | None, str] | None


def question(
    python: str,
    packages: list[str],
    script: Path | None = None,
    module: str = "",
    surroundings: Surroundings | None = None,
) -> Interpreter:
    """Asks an interpreter which of `packages` it has, and where the script or the module is."""
    surroundings = surroundings or Surroundings()
    executable = find_executable(python, surroundings)
    request = {
        "packages": packages,
        "script": str(script) if script else None,
        "module": module,
        "mark": _ANSWER_MARK,
    }
    mend = "give --python a working Python, such as .venv/bin/python"
    try:
        output = subprocess.run(
            [executable, "-c", _QUESTIONS, json.dumps(request)],
            cwd=surroundings.folder,
            env=surroundings.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=120,
            check=False,
        ).stdout.decode(errors="replace")
        line = next(line for line in output.splitlines() if line.startswith(_ANSWER_MARK))
        answer = json.loads(line[len(_ANSWER_MARK) :])
    except (OSError, subprocess.TimeoutExpired, StopIteration, ValueError):
        raise UsageError(f"{python} does not run as a Python interpreter; {mend}") from None

    version = tuple(answer["version"])
    if version < OLDEST_PYTHON:
        raise UsageError(
            f"{python} is Python {version[0]}.{version[1]}; give --python 3.9 or a later one"
        )
    return Interpreter(
        executable=executable,
        version=version,
        search_path=[Path(entry) for entry in answer["path"] if entry],
        packages=frozenset(answer["packages"]),
        source=Path(answer["source"]) if answer["source"] else None,
        syntax_error=tuple(answer["error"]) if "error" in answer else None,
    )


def find_executable(python: str, surroundings: Surroundings | None = None) -> str:
    """The interpreter that a command's name, a path, or an environment's folder stands for."""
    surroundings = surroundings or Surroundings()
    name = os.path.expanduser(python)
    path = surroundings.folder / name
    if os.path.isdir(path):
        found = shutil.which(path / "bin" / "python")
    else:
        search_path = surroundings.environment.get("PATH")
        found = shutil.which(path if os.sep in name else name, path=search_path)
    if found is None:
        raise UsageError(
            f"no interpreter at {python}; give --python the path of one, such as .venv/bin/python"
        )
    # Not resolved: a virtual environment's interpreter is a link that must be run by its own name.
    return os.path.abspath(found)
