"""Turns the arguments of `leakrepro check` into the entries to run."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from leakrepro.case_library.cases import (
    OWN_FOLDER,
    Case,
    cases_in,
    find_case,
    library,
    no_declaration,
    read_case,
)
from leakrepro.case_library.targets import find_script, means_a_file, resolve_target
from leakrepro.check.config import Suite, find_suite, read_suite, suite_in, with_settings
from leakrepro.check.suite_entries import Entry, case_entries
from leakrepro.errors import UsageError
from leakrepro.launch.options import Options


def select(words: Sequence[str], device: str, nproc: int | None) -> list[Entry]:
    """The entries to run. `nproc` is for plain scripts, which are expected to be clean."""
    if nproc is not None and not any(map(_is_plain_script, words)):
        raise UsageError("--nproc is for a plain script; a case or a suite gives its own")
    if words:
        entries = [entry for word in words for entry in _named(word, device, nproc)]
    elif suite := find_suite():
        entries = _of_suite(suite, device)
    else:
        entries = _of_cases({**library(), **cases_in(OWN_FOLDER)}.values(), device)

    by_name: dict[str, Entry] = {}
    for entry in entries:
        if by_name.setdefault(entry.name, entry) != entry:
            raise UsageError(
                f"two targets are named {entry.name}; rename one, or check them separately"
            )
    return list(by_name.values())


def _named(word: str, device: str, nproc: int | None) -> list[Entry]:
    path = Path(word)
    if path.suffix == ".zip":
        raise UsageError(f"check takes no bundle; replay it with `leakrepro run {word}`")
    if _is_suite(word):
        return _of_suite(read_suite(path), device)
    if _is_plain_script(word):
        target = resolve_target(word, None, (), False, None)
        return [Entry(str(path), target, Options(nproc=1 if nproc is None else nproc))]
    # A target is often named as the package that it runs, so only `name/` means the folder.
    suite = None if os.sep in word or os.path.isfile(word) else find_suite()
    targets = {entry.name: entry for entry in _of_suite(suite, device)} if suite else {}
    if entry := targets.get(word):
        return [targets[entry.twin], entry] if entry.twin else [entry]
    if os.path.isdir(word) and (inside := suite_in(path)):
        return _of_suite(inside, device)
    try:
        return _of_cases(_cases(word), device)
    except UsageError:
        if suite and (nearest := get_close_matches(word, targets, n=1)):
            message = f"{suite.path} has no target {word!r}; did you mean {nearest[0]}?"
            raise UsageError(message) from None
        raise


def _is_suite(word: str) -> bool:
    suffix = Path(word).suffix.lower()
    return suffix == ".toml" or (suffix not in ("", ".py") and os.path.isfile(word))


def _is_plain_script(word: str) -> bool:
    return os.path.isfile(word) and not _is_suite(word) and not read_case(Path(word))


def _cases(word: str, folder: Path = Path()) -> list[Case]:
    path = folder / word
    if os.path.isdir(path):
        cases = list(cases_in(path).values())
        if not cases:
            raise UsageError(f"{word} holds no case and no suite; name the script to check")
        return cases
    if not means_a_file(word, folder):
        return [find_case(word, folder)]
    case = read_case(folder / find_script(word, folder))
    if case is None:
        raise no_declaration(path)
    return [case]


def _of_cases(cases: Iterable[Case], device: str, home: Path = Path()) -> list[Entry]:
    return [entry for case in cases for entry in case_entries(case, device, home.absolute())]


def _of_suite(suite: Suite, device: str) -> list[Entry]:
    try:
        cases = [case for word in suite.cases for case in _cases(word, suite.folder)]
    except UsageError as error:
        raise UsageError(f"{suite.path}: cases: {error}") from None
    entries = _of_cases(cases, device, suite.folder)
    return suite.targets + [with_settings(entry, suite.settings) for entry in entries]
