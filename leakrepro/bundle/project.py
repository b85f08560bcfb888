"""Chooses the files that enter a bundle: source and settings that the run used, and no others."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from leakrepro import units
from leakrepro.bundle.program import RecordedProgram
from leakrepro.bundle.static_search import files_needed, named_files, packages_imported, texts_in
from leakrepro.errors import UsageError
from leakrepro.redaction import settings_files
from leakrepro.redaction.known import is_store

MAX_FILES = 1000
MAX_INCLUDED_BYTES = 64 * 1024**2
_DATA_FOLDER = re.compile(r"(.*[_-])?(data|datasets?)([_-].*)?", re.IGNORECASE)
_DATA = "data"


@dataclass
class ChosenFiles:
    # Each file's place in the copy.
    places: dict[Path, str] = field(default_factory=dict)
    # The top-level names of what it imports, beyond itself and the standard library.
    imports: set[str] = field(default_factory=set)
    # Those that the user asked for.
    included: set[Path] = field(default_factory=set)
    # What the program uses and the bundle lacks, with the reason.
    left_out: dict[Path, str] = field(default_factory=dict)
    # Hidden files that the source names and the run did not read. They go in empty.
    markers: set[str] = field(default_factory=set)


def find_project(
    program: RecordedProgram,
    read: Sequence[Path],
    companions: Iterable[str],
    included: Sequence[Path],
) -> ChosenFiles:
    """Chooses among the files that were `read`, or from the source if that list is empty."""
    entry, base, roots = program.entry, program.base, program.roots
    named = set(named_files((word.rpartition("=")[2] for word in program.args), [program.cwd]))
    if read:
        # leakrepro's own, if it is checked out below the project, is no part of the program.
        own = Path(__file__).parents[1]
        inside = (path for path in read if any(map(path.is_relative_to, (base, *roots))))
        used = [*(p for p in inside if not p.is_relative_to(own)), *named.intersection(read)]
    else:
        beside = named_files((name for name in companions if not name.startswith("../")), [base])
        given = [*named, *beside]
        sources = [entry, *(path for path in given if path.suffix == ".py")]
        used = [*given, *files_needed(sources, base, roots)]

    project = ChosenFiles(included=set(_files_in(included)))
    jsons = [path.parent for path in used if path.suffix.lower() == ".json"]
    data_sets = {one for one, files in itertools.groupby(sorted(jsons)) if _are_many(files)}
    with_content = {*read, *project.included}
    for path in filter(os.path.isfile, dict.fromkeys([entry, *project.included, *used])):
        home = next((root for root in (base, *roots) if path.is_relative_to(root)), path.parent)
        place = path.relative_to(home)
        is_chosen = path == entry or path in project.included
        if not is_chosen and (reason := _why_not(path, place, data_sets)):
            project.left_out[path] = reason
            continue
        project.places[path] = place.as_posix()
        if len(project.places) > MAX_FILES:
            raise UsageError(f"{entry} needs over {MAX_FILES:,} files; shrink it with --minimize")
        if path.suffix == ".py" or path == entry:
            project.imports |= packages_imported(path, roots)
            project.markers |= _markers(path, base, with_content)
    for name in project.markers:
        # Without a list of what was read, its content may be missed.
        if read or not (base / name).stat().st_size:
            project.left_out.pop(base / name, None)
    return project


def _markers(source: Path, base: Path, read: set[Path]) -> set[str]:
    """Such as the file by which a program finds its project's top, which it only looks for."""
    hidden = (text for text in texts_in(source) if text.startswith(".") and "/" not in text)
    found = named_files(hidden, [base])
    return {path.name for path in found if path not in read and not is_store(path)}


def _why_not(path: Path, place: Path, data_sets: set[Path]) -> str | None:
    if is_store(path):
        return "named like a store of secrets"
    if any(part.startswith(".") for part in place.parts):
        return "hidden"
    if path.suffix == ".py":
        return None
    if path.suffix.lower() not in settings_files.SUFFIXES:
        return _DATA
    # JSON is as often data. YAML under configs/data/ is not.
    is_among_data = path.parent in data_sets or any(map(_DATA_FOLDER.fullmatch, place.parts[:-1]))
    if path.suffix.lower() == ".json" and is_among_data:
        return _DATA
    try:
        return _DATA if settings_files.SettingsFile(path).is_table else None
    except settings_files.UnreadableSettings as reason:
        return str(reason)


def _are_many(files: Iterable[Path]) -> bool:
    return len(list(files)) >= settings_files.MAX_RECORDS


def _files_in(included: Sequence[Path]) -> Iterator[Path]:
    count = size = 0
    for given in included:
        if not (os.path.isfile(given) or os.path.isdir(given)):
            raise UsageError(f"--include {given} is no file or folder; check the path")
        within = (one for one in given.rglob("*") if one.is_file() and not _is_hidden(one, given))
        for path in within if given.is_dir() else [given]:
            count, size = count + 1, size + path.stat().st_size
            if count > MAX_FILES or size > MAX_INCLUDED_BYTES:
                raise UsageError(
                    f"--include takes at most {units.size(MAX_INCLUDED_BYTES)} in {MAX_FILES:,} "
                    f"files, and {given} goes past that; include a small part of it"
                )
            yield Path(os.path.abspath(path))


def _is_hidden(path: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in path.relative_to(folder).parts)
