"""Finds and reads a user's suite: `leakrepro.toml`, or `[tool.leakrepro]`."""

from __future__ import annotations

import codecs
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from leakrepro.case_library.targets import find_script
from leakrepro.check.config_keys import SharedKeys, SuiteKeys, TargetKeys, read_table
from leakrepro.check.expectations import Expectation
from leakrepro.check.suite_entries import TIMEOUT_SECONDS, Entry
from leakrepro.errors import UsageError
from leakrepro.launch.options import Options, Target
from leakrepro.probe.secrets.text import mask_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

OWN_FILE, PROJECT_FILE = "leakrepro.toml", "pyproject.toml"
_OPTIONS = TargetKeys.__annotations__.keys() & {option.name for option in fields(Options)}
_WHERE_IT_LEAKS = ("ranks", "process", "resources")
_BUDGETS = ("max_slope", "max_peak", "max_gpu_peak")


@dataclass(frozen=True)
class Suite:
    """A suite's file, read. Its cases are not yet looked up."""

    path: Path
    # Where its jobs run, and where the paths in it start.
    folder: Path
    targets: list[Entry]
    # Names or paths of cases, and the keys at the top of the file.
    cases: list[str]
    settings: dict[str, Any]


def find_suite() -> Suite | None:
    """Looks for a suite in the working folder, and above it up to the top of its repository."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        suite = suite_in(Path(os.path.relpath(folder)))
        if suite or os.path.exists(folder / ".git"):
            return suite
    return None


def suite_in(folder: Path) -> Suite | None:
    if os.path.lexists(folder / OWN_FILE):
        return read_suite(folder / OWN_FILE)
    project = folder / PROJECT_FILE
    # By its text first: a project file that says nothing of us need not be valid.
    if os.path.isfile(project) and "leakrepro" in _text(project, errors="replace"):
        table = _tool_table(project, _parse(project))
        return None if table is None else _suite(project, table, "tool.leakrepro.")
    return None


def read_suite(path: Path) -> Suite:
    document = _parse(path)
    table = _tool_table(path, document)
    if table is not None:
        return _suite(path, table, "tool.leakrepro.")
    if path.name == PROJECT_FILE:
        raise UsageError(f"{path} has no [tool.leakrepro]; add [tool.leakrepro.targets.NAME]")
    return _suite(path, document, "")


def make_entry(
    name: str, table: Mapping[str, Any], settings: Mapping[str, Any], place: str, folder: Path
) -> Entry:
    """The entry for one target's table, to be run in `folder`. `place` is as for `read_table`."""
    own = read_table(table, TargetKeys, place)
    keys = {**{key: settings[key] for key in SharedKeys.__annotations__ if key in settings}, **own}
    if ("script" in keys) == ("module" in keys):
        raise UsageError(f'{place}script or module is needed, and not both: script = "train.py"')
    script, module = os.path.expanduser(keys.get("script", "")), keys.get("module", "")
    try:
        path = find_script(script, folder) if script else None
    except UsageError as error:
        raise UsageError(f"{place}script: {error}") from None
    try:
        options = Options(**{key: keys[key] for key in _OPTIONS if key in keys})
    except UsageError as error:
        raise UsageError(f"{place.rstrip('.')}: {error}".lstrip(": ")) from None

    verdict = keys.get("expect", "clean")
    for key in _WHERE_IT_LEAKS:
        if key in keys and verdict != "leak":
            mend = "nproc is the number of ranks" if key == "ranks" else "leave it out"
            raise UsageError(
                f'{place}{key} says where a known leak is, and needs expect = "leak"; {mend}'
            )
    if max(keys.get("ranks", [0])) >= options.nproc:
        raise UsageError(
            f"{place}ranks is {keys['ranks']}, but nproc is {options.nproc} and ranks count "
            "from 0; mend one of them"
        )
    expected = Expectation(
        verdict,
        accepted=keys.get("accept", ()),
        tolerated=settings.get("accept", ()),
        **{key: keys[key] for key in (*_WHERE_IT_LEAKS, *_BUDGETS) if key in keys},
    )
    return Entry(
        name,
        Target(script or module, path, module, tuple(keys.get("args", ()))),
        options,
        expected,
        home=folder.absolute(),
        timeout=keys.get("timeout", TIMEOUT_SECONDS + (options.duration or 0)),
        requires=keys.get("requires", ()),
        longer_args=keys.get("longer", ()),
    )


def with_settings(entry: Entry, settings: Mapping[str, Any]) -> Entry:
    """Applies the keys that any entry takes, a case's too: `python`, `timeout` and `accept`."""
    tolerated = [*entry.expected.tolerated, *settings.get("accept", ())]
    return replace(
        entry,
        options=replace(entry.options, python=settings.get("python", entry.options.python)),
        expected=replace(entry.expected, tolerated=tolerated),
        timeout=settings.get("timeout", entry.timeout),
    )


def _suite(path: Path, table: Any, prefix: str) -> Suite:
    if not isinstance(table, dict):
        raise UsageError(f"{path}: tool.leakrepro is no table; write [tool.leakrepro]")
    settings = read_table(table, SuiteKeys, f"{path}: {prefix}")
    folder = path.parent.resolve()
    if folder.is_relative_to(Path.cwd()):  # for shorter paths in messages
        folder = folder.relative_to(Path.cwd())
    targets = [
        make_entry(name, keys, settings, f"{path}: {prefix}targets.{name}.", folder)
        for name, keys in settings.get("targets", {}).items()
    ]
    if not targets and not settings.get("cases"):
        raise UsageError(
            f'{path} names nothing to check; add [{prefix}targets.train] with script = "train.py"'
        )
    return Suite(path, folder, targets, settings.get("cases", []), settings)


def _tool_table(path: Path, document: dict[str, Any]) -> Any:
    tools = document.get("tool")
    table = tools.get("leakrepro") if isinstance(tools, dict) else None
    stray = next((key for key in document if key in SuiteKeys.__annotations__), None)
    if table is not None and stray:
        raise UsageError(
            f"{path}: {stray} stands outside [tool.leakrepro], where it would be passed over; "
            f"write it as tool.leakrepro.{stray}"
        )
    return table


def _parse(path: Path) -> dict[str, Any]:
    text = _text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else text.rstrip().split("\n")[-1]
        # Escaped, so that a curly quote or a no-break space shows for what it is.
        raise UsageError(
            f"{path} is not valid TOML: {error}; mend {mask_text(line)!a:.100}. "
            "Text, sizes and times go in straight quotes"
        ) from None


def _text(path: Path, errors: str = "strict") -> str:
    try:
        # PowerShell's `>` writes UTF-16.
        with path.open("rb") as source:
            is_wide = source.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        return path.read_text("utf-16" if is_wide else "utf-8-sig", errors)
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}); check the path") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
