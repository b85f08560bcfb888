"""The minimization's folder, which at any moment holds the best reproducer so far."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.experiment.project_files import Files, ProjectFile, is_behind_a_link, lay_out
from leakrepro.record.events import SecretPlace
from leakrepro.record.folder import DEFAULT_PARENT, fresh_child, write_atomically
from leakrepro.record.formats import FileFormat
from leakrepro.record.minimization import (
    FORMAT,
    REPRO_FILE,
    SUMMARY_FILE,
    Minimization,
    is_minimization,
    read_minimization,
)
from leakrepro.redaction.known import values_at

ORIGINAL_RUN = f"{DEFAULT_PARENT}/original"
VERIFYING_RUN = f"{DEFAULT_PARENT}/verified"
_PROGRESS_FILE = f"{DEFAULT_PARENT}/progress.json"


@dataclass(frozen=True)
class SavedProgress:
    """What --resume needs beyond minimize.json."""

    # With the clock and the marks.
    source: str
    resource: str
    companions: dict[str, tuple[str, bool]]
    libraries: list[str]
    # What the unreduced program had, and how long its run took.
    conditions: list[str]
    seconds: float
    # Where repro.py holds the secrets of its arguments, which may have lost their flags.
    secrets: list[SecretPlace] = field(default_factory=list)
    # The text of the companions that have been reduced.
    edited: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> Files:
        return {
            name: ProjectFile(Path(path), copied)
            for name, (path, copied) in self.companions.items()
        }


_PROGRESS = FileFormat("record of progress", SavedProgress, FORMAT, indent=None)


def claim_folder(out: Path | None, name: str) -> Path:
    try:
        folder = out or fresh_child(Path(DEFAULT_PARENT), f"{name}-minimized")
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / SUMMARY_FILE).exists():
            raise UsageError(
                f"{folder} already holds a minimization; go on with `leakrepro minimize "
                f"{shlex.quote(str(folder))} --resume`, or give --out a new folder"
            )
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty; give --out a new folder")
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
    except OSError as error:
        raise UsageError(
            f"cannot write to {out or DEFAULT_PARENT} ({error.strerror}); give --out another place"
        ) from None
    return folder.resolve()


def save(folder: Path, source: str, summary: Minimization, progress: SavedProgress) -> None:
    former = read_minimization(folder).companions if is_minimization(folder) else []
    beside = {name: entry for name, entry in progress.files.items() if is_beside(name)}
    # An earlier version may have had a reduced file where this one has the whole.
    for name in read_progress(folder).edited.keys() - progress.edited.keys() if former else ():
        _remove(folder, folder / name)
    lay_out(folder, beside)
    texts = {**progress.edited, summary.script: source}
    texts.setdefault(REPRO_FILE, _starter(source, summary.script))
    for name, text in texts.items():
        if is_behind_a_link(folder, folder / name):
            continue
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, text)
    _PROGRESS.write(folder / _PROGRESS_FILE, progress)
    summary.write(folder)
    for name in filter(is_beside, set(former) - set(summary.companions)):
        _remove(folder, folder / name)


def _starter(source: str, script: str) -> str:
    """A repro.py for a program that must lie elsewhere. It has the same header."""
    header = "".join(takewhile(lambda line: line.startswith("#"), source.splitlines(True)))
    return f"""{header}
import os, runpy, sys

sys.path[0] = os.path.abspath({os.path.dirname(script)!r})
kept = runpy.run_path(os.path.abspath({script!r}), run_name="__main__")
"""


def is_beside(name: str) -> bool:
    """Whether a file can lie beside repro.py: not above it, and not in place of our own."""
    return not name.startswith("../") and name not in (REPRO_FILE, SUMMARY_FILE)


def keep_verifying_run(folder: Path, run: Path) -> None:
    shutil.rmtree(folder / VERIFYING_RUN, ignore_errors=True)
    shutil.move(run, folder / VERIFYING_RUN)


def read_progress(folder: Path) -> SavedProgress:
    return _PROGRESS.read(folder / _PROGRESS_FILE, "minimize again, without --resume")


def kept_secrets(folder: Path) -> list[str]:
    """The secret arguments that repro.py still holds, since it does not leak without them."""
    has_progress = (folder / _PROGRESS_FILE).exists()
    return values_at(folder, read_progress(folder).secrets) if has_progress else []


def _remove(folder: Path, path: Path) -> None:
    if is_behind_a_link(folder, path):
        return
    with contextlib.suppress(OSError):
        path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()
        for parent in path.relative_to(folder).parents[:-1]:
            (folder / parent).rmdir()
