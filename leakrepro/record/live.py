"""Follows the ranks' journals while the job runs."""

from __future__ import annotations

from pathlib import Path

from leakrepro.probe.settings import PROBE_FOLDER
from leakrepro.record.run import counted_clock, is_training
from leakrepro.record.track import Track


class LiveRanks:
    def __init__(self, folder: Path, expected: int) -> None:
        self.tracks: dict[int, Track] = {}
        # Each rank's number, by its process id.
        self.pids: dict[int, int] = {}
        self._folder = folder / PROBE_FOLDER
        self._expected = expected
        self._opened: dict[Path, Track] = {}

    def refresh(self) -> None:
        for track in self._opened.values():
            track.refresh()
        # A rank that has not begun to step may yet replace itself through exec, or spawn trainers.
        if len(self.tracks) < self._expected or not all(map(counted_clock, self.tracks.values())):
            paths = (path for path in self._folder.glob("*.jsonl") if path not in self._opened)
            self._opened.update((path, Track(path)) for path in paths)
        started = [track for track in self._opened.values() if track.header.get("rank") is not None]
        started.sort(key=lambda track: (track.header["rank"], track.header["time"]))
        own = {track.header["rank"]: track for track in started if track.header["role"] == "rank"}
        self.pids = {track.header["pid"]: rank for rank, track in own.items()}
        trainers = {track.header["rank"]: track for track in started if is_training(track)}
        self.tracks = {
            rank: track if is_training(track) else trainers.get(rank, track)
            for rank, track in own.items()
        }

    def steps(self, rank: int) -> int:
        clock = counted_clock(self.tracks[rank])
        return int(self.tracks[rank].latest("step", clock["id"]) or 0) if clock else 0

    def may_be_setting_up(self) -> bool:
        clocks = map(counted_clock, self.tracks.values())
        return any(clock and clock["provisional"] for clock in clocks)
