"""Starts a job under the keeper process, and waits for it or ends it."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
from pathlib import Path

from leakrepro.launch import keeper
from leakrepro.launch.options import Surroundings
from leakrepro.probe.settings import COPY_NAME, COPY_SECONDS, KEEPER_VARIABLE, SETTINGS_VARIABLE
from leakrepro.probe.write_guard import landlock

# A process stuck in a driver ignores SIGKILL. The keeper goes on trying; the report need not wait.
_LONGEST_STOP_SECONDS = keeper.GRACE_SECONDS + COPY_SECONDS


class KeeperLink:
    def __init__(self, command: list[str], surroundings: Surroundings, log: Path) -> None:
        self._link, keepers_end = socket.socketpair()
        with keepers_end, log.open("ab") as output:
            self._keeper = subprocess.Popen(
                [sys.executable, keeper.__file__, str(keepers_end.fileno())],
                pass_fds=[keepers_end.fileno()],
                env={name: text for name, text in os.environ.items() if name != SETTINGS_VARIABLE},
                # Outside the terminal's session, a job that read from it would be stopped.
                stdin=subprocess.DEVNULL if os.isatty(0) else None,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.keeper_pid = self._keeper.pid
        writable = surroundings.writable
        request = {
            "command": command if writable is None else landlock.restricted(command, writable),
            "cwd": str(surroundings.folder),
            "env": {**surroundings.environment, KEEPER_VARIABLE: str(self.keeper_pid)},
        }
        self._link.sendall(json.dumps(request).encode() + b"\n")

    def wait(self, seconds: float) -> int | None:
        """The launcher's exit status, or None if it is still running after this long."""
        if not select.select([self._link], [], [], seconds)[0]:
            return None
        with contextlib.suppress(OSError, ValueError):
            return int(self._link.recv(64))
        return self._keeper.wait() or 1

    def end(self) -> None:
        """End whatever is left of the job, and wait for the snapshots that are under way."""
        with contextlib.suppress(OSError):
            self._link.sendall(COPY_NAME.encode())
        self._link.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(_LONGEST_STOP_SECONDS)
