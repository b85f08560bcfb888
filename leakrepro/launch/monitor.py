"""Does a supervisor's work at each poll: takes samples, and looks for hangs and low memory."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path

import msgspec

from leakrepro.errors import UsageError
from leakrepro.launch.hangs import HangWatch, collect_stacks
from leakrepro.launch.memory_guard import MemoryGuard
from leakrepro.launch.options import Options
from leakrepro.probe.counters import procfs
from leakrepro.probe.counters.machine_limits import Machine
from leakrepro.probe.recording.journal import Journal, new_path
from leakrepro.probe.settings import Settings, machine_id, room_path
from leakrepro.record.events import (
    Hang,
    JournalEvent,
    Resumed,
    SecretPlaces,
    Stop,
    SupervisorMemory,
)
from leakrepro.record.folder import NODE_FOLDER, Presence
from leakrepro.record.headers import NodeHeader
from leakrepro.record.live import LiveRanks
from leakrepro.redaction.known import find_places
from leakrepro.sampler.sampler import Sampler

POLL_SECONDS = 0.025

Observer = Callable[[Path, LiveRanks], None]


@contextmanager
def refusing_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise UsageError(
            f"cannot write to {folder} ({error.strerror}); free some space, or give --out another "
            "place. `leakrepro report` reads whatever was recorded"
        ) from None


class Monitor:
    """Opens a node's part of a run folder."""

    def __init__(
        self,
        folder: Path,
        options: Options,
        header: NodeHeader,
        machine: Machine | None = None,
        arguments: Sequence[str] = (),
    ) -> None:
        self.folder = folder
        # As they were typed. The header has them without their secrets.
        self._arguments = arguments
        self.node = header.node
        self.started = header.time
        self.ranks = LiveRanks(folder, self.node)
        self.is_hanging = False
        # The process id of the user's own command.
        self.command: int | None = None
        self._stalls = self._own_rss = 0
        self._options = options
        self._machine = machine or Machine()
        self._presence = Presence(folder, self.node)
        self._sampler: Sampler | None = None
        room_file = Path(room_path(str(folder), self.node))
        self._adopter = os.getpid()
        guarded = self._machine if options.guards_machine else None
        self._guard = MemoryGuard(options.memory_limit, guarded, room_file)
        timeout = options.hang_timeout
        self._hangs = None if timeout is None else HangWatch(timeout, self.started)
        fields = msgspec.to_builtins(header)
        del fields["format"]  # the journal writes it
        self._journal = Journal(new_path(str(folder / NODE_FOLDER), "node"), **fields)

    def write(self, event: JournalEvent) -> None:
        self._journal.event(**msgspec.to_builtins(event))

    def settings(self, step_at: tuple[str, int] | None) -> Settings:
        options = self._options
        return Settings(
            folder=str(self.folder),
            node=self.node,
            step_at=step_at,
            last_step=options.steps,
            threshold=options.threshold,
            sizer_path=str(files("pympler") / "asizeof.py") if options.inspect else None,
            gives_stacks=self._hangs is not None,
            has_memory_limit=options.memory_limit is not None,
            machine=machine_id(),
        )

    def begin(self, command: int | None = None, keeper: int | None = None) -> None:
        self.command = command
        self._adopter = keeper or self._adopter
        self._sampler = Sampler(self.folder, self.node, self._machine, command, self._adopter)

    @property
    def pids(self) -> list[int]:
        return list(self._sampler.watched) if self._sampler else []

    def sample(self, unprobed: Mapping[int, int] | None = None) -> None:
        self._presence.renew()
        self.ranks.refresh()
        stats = filter(None, map(procfs.stat, {os.getpid(), self._adopter}))
        self._own_rss = max(self._own_rss, sum(stat.rss for stat in stats))
        if self._sampler:
            self._sampler.sample(self.ranks.pids if unprobed is None else unprobed)

    def check(self) -> Stop | None:
        """Looks for a hang, and says whether the job must be stopped for its memory."""
        if self._sampler is None:
            return None
        if self._hangs:
            self._look_for_hang(self._hangs, self._sampler)
        return self._guard.check(self._sampler)

    def _look_for_hang(self, hangs: HangWatch, sampler: Sampler) -> None:
        now = time.monotonic()
        seconds = hangs.stalled_for(self.ranks, sampler.watched, now)
        if seconds and not self.is_hanging:
            stacks = collect_stacks(self.folder, self.node, self.ranks)
            self.sample()
            # That took a while, in which the job may have gone on or ended.
            if hangs.stalled_for(self.ranks, sampler.watched, time.monotonic()):
                self._stalls += 1
                self.write(Hang(now, seconds, self._stalls, stacks))
                self.is_hanging = True
        elif self.is_hanging and not seconds:
            self.is_hanging = False
            if self.ranks.living:
                self.write(Resumed(now))

    def close(self) -> None:
        self.stop_sampling()
        with suppress(OSError):
            self.write(SupervisorMemory(self._own_rss))
            places = find_places(self.folder, self.node, self._arguments)
            self.write(SecretPlaces(places))
        self._journal.close()
        self._presence.end()

    def stop_sampling(self) -> None:
        if self._sampler:
            self._sampler.close()
            self._sampler = None
