"""Makes a run folder, and knows where things lie in it."""

from __future__ import annotations

import itertools
import os
import re
import time
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.probe.settings import LOG_FOLDER, PROBE_FOLDER, SCRATCH_FOLDER, SNAPSHOT_FOLDER

SAMPLER_FOLDER = "sampler"
NODE_FOLDER = "nodes"
REPORT_FILE = "report.json"
DEFAULT_PARENT = "leakrepro-runs"
_SUBFOLDERS = (
    NODE_FOLDER,
    PROBE_FOLDER,
    SAMPLER_FOLDER,
    SNAPSHOT_FOLDER,
    SCRATCH_FOLDER,
    LOG_FOLDER,
)


def launcher_log(folder: Path) -> Path:
    return folder / LOG_FOLDER / "launcher.log"


def claim(out: Path | None, name: str) -> Path:
    """An absolute folder that this run alone writes to."""
    folder = out or Path(DEFAULT_PARENT)
    try:
        folder = _fresh_child(folder, name) if out is None else out
        folder.mkdir(parents=True, exist_ok=True)
        taken = [entry for entry in (*_SUBFOLDERS, REPORT_FILE) if os.path.lexists(folder / entry)]
        if taken:
            held = "a run" if NODE_FOLDER in taken else f"{taken[0]!r}, which a run would write to"
            raise UsageError(f"{folder} already holds {held}; give --out a new folder")
        for subfolder in _SUBFOLDERS:
            (folder / subfolder).mkdir()
    except OSError as error:
        raise UsageError(
            f"cannot make the run folder {folder} ({error.strerror}); give --out a writable place"
        ) from None
    return folder.absolute()


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _fresh_child(parent: Path, name: str) -> Path:
    parent.mkdir(exist_ok=True)
    stem = re.sub(r"[^\w.-]+", "-", name) + time.strftime("-%Y%m%d-%H%M%S")
    for attempt in itertools.count(1):
        child = parent / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            child.mkdir()
        except FileExistsError:
            continue
        break
    return child
