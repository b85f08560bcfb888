"""Follows a node's ranks while the job runs, and keeps its folder from growing without end."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from time import monotonic, time

from leakrepro.probe.counters import procfs
from leakrepro.probe.settings import PROBE_FOLDER, SCRATCH_FOLDER, SNAPSHOT_FOLDER
from leakrepro.record.folder import ENDED_WORKERS_KEPT
from leakrepro.record.journal_reader import JournalReader, read_header
from leakrepro.record.process import Process, counted_clock, is_training, pair
from leakrepro.record.roles import is_trainer, settle_roles

_LONGEST_GAP_SECONDS = 1.0
# For a process on another machine, whose clock may be off.
_SILENCE_OF_THE_DEAD_SECONDS = 1800.0


class LiveRanks:
    def __init__(self, folder: Path, node: str) -> None:
        # By rank: the journal that counts its steps.
        self.tracks: dict[int, JournalReader] = {}
        # Each living rank's number, by its process id on this machine.
        self.pids: dict[int, int] = {}
        # The journals, without their samples, of every living rank and worker.
        self.living: list[JournalReader] = []
        self._folder = folder
        self._node = node
        self._own: dict[str, JournalReader] = {}
        self._foreign: set[str] = set()
        self._ended: dict[JournalReader, None] = {}
        self._born = self._due = monotonic()

    def refresh(self) -> None:
        start = monotonic()
        if start >= self._due:
            self._list_journals()
            self._settle()
            by_age = min((start - self._born) / 200, _LONGEST_GAP_SECONDS)
            # Listing a folder that many nodes share can be slow.
            self._due = start + max(by_age, 10 * (monotonic() - start))
        _refresh(self.tracks.values())

    def steps(self, rank: int) -> int:
        clock = counted_clock(self.tracks[rank])
        return int(self.tracks[rank].latest("step", clock["id"]) or 0) if clock else 0

    def may_be_setting_up(self) -> bool:
        clocks = map(counted_clock, self.tracks.values())
        return any(clock and clock["provisional"] for clock in clocks)

    def copies(self) -> list[int]:
        """The process ids of the copies that have been started here to take snapshots."""
        self._list_journals()
        local = filter(self.is_local, self._own.values())
        return [event["pid"] for track in local for event in track.events("snapshot")]

    def is_local(self, track: JournalReader) -> bool:
        return bool(track.header["node"] == self._node)

    def _list_journals(self) -> None:
        names = {n for n in os.listdir(self._folder / PROBE_FOLDER) if n.endswith(".jsonl")}
        self._foreign &= names
        for name in names - self._foreign - self._own.keys():
            with contextlib.suppress(FileNotFoundError):
                path = self._folder / PROBE_FOLDER / name
                node = read_header(path).get("node", "").partition("@")[0]
                if node == self._node:
                    self._own[name] = JournalReader(path, with_samples=False)
                elif node:
                    self._foreign.add(name)
        unended = [track for track in self._own.values() if track not in self._ended]
        self._ended.update(dict.fromkeys(filter(self._has_ended, unended)))
        _refresh(unended)

    def _has_ended(self, track: JournalReader) -> bool:
        if self.is_local(track):
            return not procfs.is_running(track.header["pid"])
        if track.header["role"] == "worker" and not track.last("joined"):  # it has no last words
            return time() - track.path.stat().st_mtime > _SILENCE_OF_THE_DEAD_SECONDS
        return track.last("end") is not None

    def _settle(self) -> None:
        by_node: dict[str, list[JournalReader]] = {}
        for track in self._own.values():
            by_node.setdefault(track.header["node"], []).append(track)
        roles = [settle_roles(pair(tracks, [])) for tracks in by_node.values()]
        teams = {main: workers for one in roles for main, workers in one.ranks.items()}
        latest = {main.rank: main for main in sorted(teams, key=self._is_alive)}
        alive = [main for main in latest.values() if self._is_alive(main)]
        self.pids = {main.pid: main.rank for main in alive if self.is_local(main.tracks[0])}
        members = (one for main in alive for one in (main, *teams[main]))
        self.living = [one.tracks[0] for one in members if self._is_alive(one)]

        opened = {track.path: track for track in self.tracks.values()}
        self.tracks = {}
        for number, main in sorted(latest.items()):
            tracks = [one.tracks[0] for one in (main, *teams[main])]
            path = next(filter(is_training, tracks), tracks[0]).path
            self.tracks[number] = opened.get(path) or JournalReader(path)

        needed = [*filter(is_trainer, teams), *(main for one in roles for main in one.launchers)]
        kept = {main.tracks[0] for main in (*needed, *latest.values())}
        spare = [t for t in self._ended if t not in kept and t.header["rank"] is not None]
        for track in spare[: -ENDED_WORKERS_KEPT * max(len(latest), 1)]:
            self._delete(track)

    def _is_alive(self, process: Process) -> bool:
        return process.tracks[0] not in self._ended

    def _delete(self, track: JournalReader) -> None:
        name = track.path.name
        del self._own[name], self._ended[track]
        paths = [track.path]
        if track.events("snapshot"):
            paths += (self._folder / SCRATCH_FOLDER).glob(f"{name}.*")
            snapshots = (self._folder / SNAPSHOT_FOLDER).glob(f"{track.header['pid']}-*")
            paths += [path for path in snapshots if read_header(path).get("journal") == name]
        for path in paths:
            path.unlink(missing_ok=True)


def _refresh(tracks: Iterable[JournalReader]) -> None:
    for track in tracks:
        with contextlib.suppress(FileNotFoundError):
            track.refresh()
