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

from leakrepro.case_library.targets import means_a_file, resolve_target
from leakrepro.check.config_keys import SHARED_KEYS, SUITE_KEYS, TARGET_KEYS, read_table
from leakrepro.check.entries import TIMEOUT_SECONDS, Entry, Expectation, working_in
from leakrepro.errors import UsageError
from leakrepro.launch.options import Options
from leakrepro.probe.secrets.text import mask_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

OWN_FILE, PROJECT_FILE = "leakrepro.toml", "pyproject.toml"
_OPTIONS = TARGET_KEYS.keys() & {option.name for option in fields(Options)}
_WHERE_IT_LEAKS = ("ranks", "process", "resources")
_BUDGETS = ("max_slope", "max_peak", "max_gpu_peak")


@dataclass(frozen=True)
class Suite:
    path: Path
    targets: list[Entry]
    # Names or paths of cases, and the keys at the top of the file.
    cases: list[str]
    settings: dict[str, Any]


def find_suite() -> Suite | None:
    """In the working folder, or above it as far as the top of its repository."""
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
    name: str, table: Mapping[str, Any], settings: Mapping[str, Any], place: str
) -> Entry:
    """From one target's keys, in the working folder. `place` is as for `read_table`."""
    own = read_table(table, TARGET_KEYS, place)
    keys = {**{key: settings[key] for key in SHARED_KEYS if key in settings}, **own}
    if ("script" in keys) == ("module" in keys):
        raise UsageError(f'{place}script or module is needed, and not both: script = "train.py"')
    script = keys.get("script") and os.path.expanduser(keys["script"])
    if script and not means_a_file(script):
        script = os.path.join(os.curdir, script)  # never a case's name
    try:
        target = resolve_target(script, keys.get("module"), keys.get("args", ()), False, None)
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
        target,
        options,
        expected,
        timeout=keys.get("timeout", TIMEOUT_SECONDS + (options.duration or 0)),
        requires=keys.get("requires", ()),
        longer_args=keys.get("longer", ()),
    )


def with_settings(entry: Entry, settings: Mapping[str, Any]) -> Entry:
    """The keys that suit any entry, a case's too: `python`, `timeout` and `accept`."""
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
    settings = read_table(table, SUITE_KEYS, f"{path}: {prefix}")
    with working_in(path.parent):
        targets = [
            make_entry(name, keys, settings, f"{path}: {prefix}targets.{name}.")
            for name, keys in settings.get("targets", {}).items()
        ]
    if not targets and not settings.get("cases"):
        raise UsageError(
            f'{path} names nothing to check; add [{prefix}targets.train] with script = "train.py"'
        )
    return Suite(path, targets, settings.get("cases", []), settings)


def _tool_table(path: Path, document: dict[str, Any]) -> Any:
    tools = document.get("tool")
    table = tools.get("leakrepro") if isinstance(tools, dict) else None
    stray = next((key for key in document if key in SUITE_KEYS), None)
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
