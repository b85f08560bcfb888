"""Starts the user's command as a shell would, and passes signals on to it."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import signal
import threading
from collections.abc import Mapping, Sequence
from time import monotonic

from leakrepro.errors import UsageError
from leakrepro.launch.group_signals import GroupSignals
from leakrepro.launch.keeper import adopt_orphans
from leakrepro.probe.counters import procfs

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_PASSED_ON = {*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU}
# A terminal sends these to the whole group, which is known even without `GroupSignals`.
_TYPED = {signal.SIGINT, signal.SIGQUIT}
_SENT_BY_KERNEL = 0x80


def check_command(command: Sequence[str]) -> None:
    if program := shutil.which(command[0]):
        named = re.match(rb"#![ \t]*([^ \t\n]+)", procfs.read(program))
        if not named or os.path.exists(named[1]):
            return
        mend = f"its first line names {os.fsdecode(named[1])!r}, which is not there"
    elif command[0].endswith(".py"):
        mend = f"start it with its interpreter: leakrepro watch -- python {command[0]}"
    elif os.path.isfile(command[0]):
        mend = "make it executable and give its path, or put its interpreter before it"
    else:
        mend = "give the command that starts your job, after --"
    raise UsageError(f"cannot run {command[0]!r}; {mend}")


class WatchedCommand:
    """The user's command. Make it before any thread starts: each must block these signals."""

    def __init__(self) -> None:
        self.pid = 0
        # When the job was last told to end.
        self.interrupted_at: float | None = None
        self._code: int | None = None
        self._reaping = threading.Lock()
        self._signals = {one for one in _PASSED_ON if signal.getsignal(one) != signal.SIG_IGN}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._signals)

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        """Starts it with this process's descriptors and group. It outlives this process."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        adopt_orphans()  # the snapshot copies are orphans
        early = signal.sigpending() & _TYPED
        try:
            self.pid = self._spawn(command, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise UsageError(
                    f"cannot run {command[0]!r} ({error.strerror}); try it in a shell"
                ) from None
            script = shutil.which(command[0]) or command[0]
            self.pid = self._spawn(["sh", script, *command[1:]], environment)
        threading.Thread(target=self._pass_on, args=[GroupSignals(), early], daemon=True).start()

    def poll(self) -> int | None:
        with self._reaping:
            # Any child: this process inherits the job's orphans.
            while self._code is None and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._code = os.waitstatus_to_exitcode(ended[1])
            return self._code

    def close(self) -> None:
        """Restores the signals, unless a job has run: a late one must not cost its report."""
        if not self.pid:
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _spawn(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        return os.posix_spawnp(
            command[0],
            list(command),
            environment,
            setsigmask=self._mask,
            setsigdef=ignored_by_python,
        )

    def _pass_on(self, group: GroupSignals, before_start: set[signal.Signals]) -> None:
        """Forwards each signal that the job did not get too: many jobs give up at a second one."""
        while True:
            sent = signal.sigwaitinfo(self._signals)
            number = signal.Signals(sent.si_signo)
            if number in _ENDING:
                self.interrupted_at = monotonic()
            was_typed = sent.si_code == _SENT_BY_KERNEL and number in _TYPED - before_start
            before_start.discard(number)
            went_to_group = group.also_got(number) or was_typed
            with self._reaping, contextlib.suppress(OSError):
                if self._code is None:
                    self._send(number, went_to_group)

    def _send(self, number: int, went_to_group: bool) -> None:
        if not went_to_group:
            os.kill(self.pid, number)
        elif (group := os.getpgid(self.pid)) != os.getpgrp():  # `timeout` makes one of its own
            os.killpg(group, number)
