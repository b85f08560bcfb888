"""The project's files, and the scratch copies of them in which code is run."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from leakrepro.probe.trial.messages import Guard
from leakrepro.probe.write_guard.overlay import STAND_IN, way_through_shadow
from leakrepro.record.folder import DEFAULT_PARENT

# Beyond these, files and folders are linked to, for reading, and not copied.
MOST_COPIED_FILES = 500
MOST_COPIED_BYTES = 64 * 1024**2
LARGEST_COPIED_FILE = 8 * 1024**2
_LARGEST_OPENED_FOLDER = 200
_LEFT_OUT = ("__pycache__", DEFAULT_PARENT)
# A copy lies this deep in its scratch folder, so that `../data` has somewhere to be.
_WORK = "up/up/work"
_UPWARDS = ("..", "../..")


class ProjectFile(NamedTuple):
    source: Path
    is_copied: bool


# By path from the working folder.
Files = Mapping[str, ProjectFile]


def list_files(
    roots: Iterable[Path], script: Path, leave_out: Iterable[Path]
) -> dict[str, ProjectFile]:
    """Lists these folders as if they were one. Where a name is in two, the first wins."""
    entries: dict[str, ProjectFile] = {}
    skipped = set(leave_out)
    for root in roots:
        for name, entry in _under(root, script, skipped).items():
            if not any(str(parent) in entries for parent in Path(name).parents):
                entries.setdefault(name, entry)
        for way, parent in zip(_UPWARDS, root.parents):
            beside = [path for path in _listing(parent) if path not in skipped]
            if len(beside) <= _LARGEST_OPENED_FOLDER:
                for path in beside:
                    entries.setdefault(f"{way}/{path.name}", ProjectFile(path, False))
    return entries


def _under(root: Path, script: Path, skipped: set[Path]) -> dict[str, ProjectFile]:
    entries: dict[str, ProjectFile] = {}
    files_left, bytes_left = MOST_COPIED_FILES, MOST_COPIED_BYTES
    pending = deque([root])
    while pending:
        folder = pending.popleft()
        inside = [one for one in _listing(folder) if one.name not in _LEFT_OUT]
        is_needed = folder == root or folder in script.parents
        is_foreign = folder.name.startswith(".") or (folder / "pyvenv.cfg").exists()
        is_large = len(inside) > min(_LARGEST_OPENED_FOLDER, files_left)
        if not is_needed and (is_foreign or is_large or folder.is_symlink()):
            entries[str(folder.relative_to(root))] = ProjectFile(folder, False)
            continue
        if not inside and folder != root:
            entries[str(folder.relative_to(root))] = ProjectFile(folder, True)
        for path in (one for one in inside if one not in skipped):
            if os.path.isdir(path):
                (pending.appendleft if path in script.parents else pending.append)(path)
            elif os.path.isfile(path):
                size = path.stat().st_size
                fits = files_left > 0 and size <= min(LARGEST_COPIED_FILE, bytes_left)
                is_copied = path == script or (fits and os.access(path, os.R_OK))
                entries[str(path.relative_to(root))] = ProjectFile(path, is_copied)
                files_left, bytes_left = files_left - is_copied, bytes_left - size * is_copied
    return entries


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def working_copy(scratch: Path, files: Files, guard: Guard) -> Path:
    """Lays the files out in a scratch folder, and gives the working folder."""

    def link_target(source: Path) -> str:
        is_allowed = any(source.resolve().is_relative_to(one) for one in guard.writable)
        if guard.has_landlock or is_allowed:
            return STAND_IN + str(source)[1:]
        return way_through_shadow(guard.shadow, str(source))

    work = scratch / _WORK
    work.mkdir(parents=True)
    lay_out(work, files, link_target)
    return work


def lay_out(folder: Path, files: Files, link_target: Callable[[Path], str] = str) -> None:
    for name, (source, is_copied) in files.items():
        path = Path(os.path.normpath(folder / name))
        if os.path.lexists(path) or is_behind_a_link(folder, path):
            continue
        with contextlib.suppress(FileNotFoundError, FileExistsError, NotADirectoryError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not is_copied:
                os.symlink(link_target(source), path)
            elif source.is_dir():
                path.mkdir()
            else:
                shutil.copy(source, path)


def is_behind_a_link(folder: Path, path: Path) -> bool:
    """Whether to change this path in a copy would change the user's own folder."""
    return any(one.is_symlink() for one in path.parents if folder in one.parents)
