"""Makes a run folder, and knows where things lie in it."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from leakrepro.errors import UsageError
from leakrepro.probe.settings import (
    LOG_FOLDER,
    PROBE_FOLDER,
    READS_FOLDER,
    SCRATCH_FOLDER,
    SNAPSHOT_FOLDER,
    rank_log,
)
from leakrepro.record.atomic_write import replacing
from leakrepro.record.journal_reader import supervisor_of

SAMPLER_FOLDER = "sampler"
NODE_FOLDER = "nodes"
REPORT_FILE, PAGE_FILE = "report.json", "report.html"
DEFAULT_PARENT = "leakrepro-runs"
# For each rank. Older ones' journals are deleted, or a long job's folder would grow without end.
ENDED_WORKERS_KEPT = 64
LOG_TAIL_BYTES = 4000
_PRESENCE_SECONDS = 10.0
_STALE_SECONDS = 120.0
# The scratch folder comes first: it tells another node that this run is under way.
_SUBFOLDERS = (
    SCRATCH_FOLDER,
    NODE_FOLDER,
    PROBE_FOLDER,
    SAMPLER_FOLDER,
    SNAPSHOT_FOLDER,
    LOG_FOLDER,
    READS_FOLDER,
)
_SECOND_START = "\nleakrepro: starting the script again, under a launcher\n"


def launcher_log(folder: Path, node: str | None = None) -> Path:
    return folder / LOG_FOLDER / (f"launcher-{node}.log" if node else "launcher.log")


def log_tail(log: Path) -> str | None:
    try:
        with log.open("rb") as text:
            is_cut = text.seek(max(log.stat().st_size - LOG_TAIL_BYTES, 0))
            tail = text.read().decode(errors="replace")
    except OSError:
        return None
    _, is_second_start, tail = tail.rpartition(_SECOND_START)
    # Half a line may begin with half a secret, which nothing could recognise.
    return (
        re.sub(r"^(.*[\r\n](?=.)|\S*)", "", tail) if is_cut and not is_second_start else tail
    ) or None


def journals_of(folder: Path, node: str) -> Iterator[Path]:
    """A node's journals that may quote the job: its supervisor's, probes' and snapshots'."""
    for subfolder in (NODE_FOLDER, PROBE_FOLDER, SNAPSHOT_FOLDER):
        for path in (folder / subfolder).glob("*.jsonl"):
            with contextlib.suppress(FileNotFoundError):  # pruned by another node
                if supervisor_of(path) == node:
                    yield path


def prepare_second_start(folder: Path) -> None:
    """Discards the journals. The log stays, with a line that marks where the first start ended."""
    with open(rank_log(str(folder), 0), "a") as log:
        log.write(_SECOND_START)
    for subfolder in _SUBFOLDERS:
        for journal in (folder / subfolder).glob("*.jsonl"):
            journal.unlink()


def claim(out: Path | None, name: str, shared: bool = False) -> Path:
    """Makes this run's folder, as an absolute path. If `shared`, other nodes may be in it."""
    folder = out or Path(DEFAULT_PARENT)
    try:
        folder = fresh_child(folder, name) if out is None else out
        folder.mkdir(parents=True, exist_ok=True)
        written = (*_SUBFOLDERS, REPORT_FILE, PAGE_FILE)
        taken = [entry for entry in written if os.path.lexists(folder / entry)]
        if taken and not (shared and _is_under_way(folder)):
            held = "a run" if NODE_FOLDER in taken else f"{taken[0]!r}, which a run would write to"
            raise UsageError(f"{folder} already holds {held}; give --out a new folder")
        for subfolder in _SUBFOLDERS:
            (folder / subfolder).mkdir(exist_ok=shared)
    except OSError as error:
        raise UsageError(
            f"cannot make the run folder {folder} ({error.strerror}); give --out a writable place"
        ) from None
    return folder.absolute()


def claim_empty(out: Path | None, name: str) -> Path:
    """Makes `out`, which must hold nothing yet, or else a new folder in the usual place."""
    try:
        if out is None:
            return fresh_child(Path(DEFAULT_PARENT), name)
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise UsageError(f"{out} is not empty; give --out a new folder")
    except OSError as error:
        raise UsageError(
            f"cannot make the folder {out or DEFAULT_PARENT} ({error.strerror}); "
            "give --out a writable place"
        ) from None
    return out


class Presence:
    """Shows that a node is at work in a folder. The last to leave removes the scratch folder."""

    def __init__(self, folder: Path, node: str) -> None:
        self._mark = folder / SCRATCH_FOLDER / f"{node}.present"
        self._due = 0.0
        self.renew()

    def renew(self) -> None:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _PRESENCE_SECONDS
            self._mark.parent.mkdir(exist_ok=True)
            self._mark.touch()

    def end(self) -> None:
        self._mark.unlink(missing_ok=True)
        if not any(self._mark.parent.glob("*.present")):
            shutil.rmtree(self._mark.parent, ignore_errors=True)


def _is_under_way(folder: Path) -> bool:
    scratch = folder / SCRATCH_FOLDER
    try:
        marks = [mark.stat().st_mtime for mark in scratch.glob("*.present")]
        if not marks:  # the first node may have come only just now
            there = {entry.name for entry in folder.iterdir() if entry.name in _SUBFOLDERS}
            is_empty = not any(any((folder / name).glob("*")) for name in there)
            return scratch.is_dir() and (is_empty or any(scratch.glob("*.present")))
        scratch.touch()  # the file server's clock is the only one that the nodes share
        return scratch.stat().st_mtime - max(marks) < _STALE_SECONDS
    except OSError:
        return False


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def fresh_child(parent: Path, name: str) -> Path:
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
