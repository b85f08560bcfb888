"""Finds the run folders to compare, and tells which of them are the nodes of one job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from leakrepro.analysis.caveats.missing_ranks import find_gaps
from leakrepro.errors import UsageError
from leakrepro.record.folder import NODE_FOLDER
from leakrepro.record.run import read_run
from leakrepro.report.saved import refusing_damage


@dataclass
class JobFolders:
    """The run folders of one job: one for each of its nodes."""

    folders: list[Path]
    # The folder of runs that it was found in, unless it was named itself.
    found_in: Path | None
    # What all of a job's nodes agree on.
    kind: tuple[object, ...]
    ranks: set[int]
    lacking: set[int]

    def absorb(self, other: JobFolders) -> bool:
        """Adds `other` if it holds ranks that this job lacks, and says whether it did."""
        fits = self.kind == other.kind and bool(other.ranks) and other.ranks <= self.lacking
        if fits:
            self.folders += other.folders
            self.ranks |= other.ranks
            self.lacking -= other.ranks
        return fits

    @property
    def home(self) -> Path:
        """The folder that this job shares with its repeats.

        Jobs are repeats only if they lie side by side in a folder that was given, or below one.
        Two runs of one command that are named one by one are most often a before and an after.
        """
        parent = self.folders[0].parent
        if self.found_in is None:
            return self.folders[0]
        fills_parent = len(self.folders) > 1 and find_runs(parent) == self.folders
        return parent.parent if fills_parent and parent != self.found_in else parent


def find_runs(folder: Path, depth: int = 3) -> list[Path]:
    """The folder itself if it is a run, or else the runs below it."""
    if any((folder / NODE_FOLDER).glob("*.jsonl")):
        return [folder]
    children = sorted(folder.glob("*/")) if depth else []
    return [run for child in children if child.is_dir() for run in find_runs(child, depth - 1)]


def find_jobs(folders: Sequence[Path]) -> list[JobFolders]:
    """The jobs in these folders. A node's folder joins the first beside it that lacks its ranks."""
    jobs: list[JobFolders] = []
    seen = set()
    for folder in folders:
        paths = find_runs(folder)
        if not paths:
            raise UsageError(f"{folder} holds no run; give a folder that `leakrepro run` named")
        for path in paths:
            if path.resolve() not in seen:
                seen.add(path.resolve())
                part = _read(path, None if path == folder else folder)
                if not any(job.absorb(part) for job in jobs):
                    jobs.append(part)
    return jobs


def _read(folder: Path, found_in: Path | None) -> JobFolders:
    with refusing_damage(folder):
        run = read_run(folder)
        header, gaps = run.node.header, find_gaps(run)
        ranks = {*(rank.number for rank in run.ranks), *gaps.silent_ranks}
        # Under `watch`, each node's command has its own flags.
        target = None if header.is_watched else header.target
    size = len(ranks) + len(gaps.remote_ranks)
    kind = (found_in and folder.parent, target, header.launch.args, size)
    return JobFolders([folder], found_in, kind, ranks, set(gaps.remote_ranks))
