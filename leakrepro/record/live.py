"""Follows the ranks' journals while the job runs."""

from __future__ import annotations

from pathlib import Path

from leakrepro.probe.settings import PROBE_FOLDER
from leakrepro.record.run import counted_clock
from leakrepro.record.track import Track


class LiveRanks:
    def __init__(self, folder: Path, expected: int) -> None:
        self.tracks: dict[int, Track] = {}
        self._folder = folder / PROBE_FOLDER
        self._expected = expected
        self._opened: dict[Path, Track] = {}

    def refresh(self) -> None:
        for track in self._opened.values():
            track.refresh()
        # A rank that has not begun to step may yet replace itself through exec.
        if len(self.tracks) < self._expected or not all(map(self.steps, self.tracks)):
            for path in set(self._folder.glob("rank-*.jsonl")) - set(self._opened):
                self._opened[path] = Track(path)
        started = (track for track in self._opened.values() if track.header)
        self.tracks = {
            track.header["rank"]: track
            for track in sorted(started, key=lambda t: (t.header["rank"], t.header["time"]))
        }

    @property
    def pids(self) -> dict[int, int]:
        """Each rank's number, by its process id."""
        return {track.header["pid"]: rank for rank, track in self.tracks.items()}

    def steps(self, rank: int) -> int:
        clock = counted_clock(self.tracks[rank])
        return int(self.tracks[rank].latest("step", clock["id"]) or 0) if clock else 0
