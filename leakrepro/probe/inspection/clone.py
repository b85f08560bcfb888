"""Runs a function in a frozen copy of this process.

The copy is made by the bare system call, not by os.fork(). So the program's fork handlers do not
run, other threads' frames stay readable, and no SIGCHLD or wait() of the program's sees the copy.
Before the job goes on, the copy clones itself and exits, so the job has no child of ours.
The price is that the copy may inherit a held lock. It is then made again, or dies of its alarm.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import os
import signal
import sys
from collections.abc import Callable, Sequence
from time import monotonic, process_time, sleep

from ..counters import procfs
from ..hooking.fault_isolation import ignoring
from ..settings import COPY_NAME, COPY_SECONDS
from .descriptors_and_threads import open_descriptors

_CLONE_CALLS = {"x86_64": 56, "aarch64": 220, "ppc64le": 120}
_PR_SET_NAME = 15
_WAIT_FOR_CLONES = 0x40000000
# Once: each handle makes classes, which would lie in the job as garbage.
_LIBC = ctypes.PyDLL(None, use_errno=True)
_ATTEMPTS = 3
_SECONDS_TO_START = 1.0
_SECONDS_TO_COPY_A_BYTE = 0.03 / 1024**3
# A copy that sleeps this long while the job waits for it is stuck on a lock.
_SECONDS_ASLEEP = 0.05
_POLL_SECONDS = 0.001
_PID, _STAGE, _COST = range(3)

# The stages of a copy's life. It ends in one of the last three, unless it is killed.
BORN, RUNNING, DONE, OVER_BUDGET, FOUND_NO_ROOM = range(5)


class Copy:
    """A handle on a frozen copy, with its state in memory that the job and the copy share."""

    def __init__(self) -> None:
        self._shared = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("q")
        # In the copy: what kind each of the job's descriptors was, by number.
        self.descriptors: dict[int, str] = {}
        self._child = 0
        self._seconds_as_child = 0.0

    @property
    def pid(self) -> int:
        return self._shared[_PID]

    @property
    def stage(self) -> int:
        return self._shared[_STAGE]

    @stage.setter
    def stage(self, stage: int) -> None:
        self._shared[_STAGE] = stage

    @property
    def peak_cost(self) -> int:
        return self._shared[_COST]

    def note_cost(self, cost: int) -> None:
        self._shared[_COST] = max(cost, self.peak_cost)

    @property
    def is_running(self) -> bool:
        return is_running(self.pid)

    def kill(self) -> None:
        kill(self.pid)

    @property
    def cpu_seconds(self) -> float:
        """The CPU time that the copy has used. Only the copy itself can ask."""
        return self._seconds_as_child + process_time()

    def detach(self) -> None:
        """Lets the copy go on as an orphan, under a new process id. The copy calls this."""
        self._seconds_as_child = process_time()
        orphan = _clone_call()
        # By both, since either may run first.
        self._shared[_PID] = max(orphan, 0) if orphan else os.getpid()
        if orphan:
            os._exit(0)
        signal.alarm(COPY_SECONDS)

    def wait_while_busy(self, is_done: Callable[[], bool], seconds: float) -> bool:
        """Waits for `is_done`. False if the time ran out, or the copy ended or got stuck."""
        started = busy_at = monotonic()
        while not is_done():
            now, stats = monotonic(), [procfs.stat(pid) for pid in (self._child, self.pid) if pid]
            if any(stat and stat.state in "RD" for stat in stats):
                busy_at = now
            if now - started > seconds or now - busy_at > _SECONDS_ASLEEP:
                return is_done()
            sleep(_POLL_SECONDS)
        return True

    def start(self, work: Callable[[Copy], None], resident_bytes: int, hold: float) -> bool:
        """Makes the copy, and waits until it runs and holds none of the job's files."""
        try:
            self._child = self._clone(work, resident_bytes)
            seconds = _SECONDS_TO_START + hold + 4 * resident_bytes * _SECONDS_TO_COPY_A_BYTE
            self.wait_while_busy(lambda: self._reap_child() and self.stage > BORN, seconds)
        finally:
            if self.stage == BORN:
                self.kill()
            if not self._reap_child():
                os.kill(self._child, signal.SIGKILL)
                self.wait_while_busy(self._reap_child, _SECONDS_TO_START)
        return self.stage > BORN

    def _reap_child(self) -> bool:
        with ignoring(ChildProcessError):
            if self._child and not os.waitpid(self._child, os.WNOHANG | _WAIT_FOR_CLONES)[0]:
                return False
        self._child = 0
        return True

    def _clone(self, work: Callable[[Copy], None], resident_bytes: int) -> int:
        interval, collecting, ours = sys.getswitchinterval(), gc.isenabled(), os.getpid()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            # A thread's request for the GIL would be copied too, and the copy would wait for ever
            # to hand it over. So let the requests under way be served, and put off new ones.
            sys.setswitchinterval(0.1 + resident_bytes * _SECONDS_TO_COPY_A_BYTE)
            served = monotonic() + min(interval, 0.05) + 0.001
            while monotonic() < served:
                pass
            gc.disable()
            child = _clone_call()
            if child == 0:
                _LIBC.prctl(_PR_SET_NAME, COPY_NAME.encode(), 0, 0, 0)
                self._shared[_PID] = os.getpid()
                _stand_aside()
                self.descriptors = _close_descriptors()
                work(self)
        finally:
            if os.getpid() != ours:
                os._exit(0)
            if collecting:
                gc.enable()
            sys.setswitchinterval(interval)
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if child < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return child


def is_possible() -> bool:
    return os.uname().machine in _CLONE_CALLS


def run_in_copy(work: Callable[[Copy], None], resident_bytes: int, hold: float = 0.0) -> Copy:
    """Starts `work` in a frozen copy of this process.

    It returns once `work` has detached the copy and moved its stage on from BORN, which `work` may
    put off for `hold` seconds.
    """
    for _ in range(_ATTEMPTS):
        copy = Copy()
        if copy.start(work, resident_bytes, hold):
            return copy
    raise RuntimeError("no copy of the process could run; another thread may have held a lock")


def is_running(pid: int) -> bool:
    """Whether a copy lives. Its name is checked, since its id may have gone to another process."""
    stat = procfs.stat(pid) if pid else None
    return bool(stat and stat.name == COPY_NAME and stat.state not in "ZX")


def any_is_busy(copies: Sequence[Copy]) -> bool:
    """Whether any copy is at work. One that sleeps is stuck, or waits for a later snapshot."""
    deadline = monotonic() + _SECONDS_ASLEEP
    while monotonic() < deadline:
        stats = (procfs.stat(copy.pid) for copy in copies if copy.is_running)
        if any(stat and stat.state in "RD" for stat in stats):
            return True
        sleep(_POLL_SECONDS)
    return False


def kill(pid: int) -> None:
    with ignoring(ProcessLookupError):
        if is_running(pid):
            os.kill(pid, signal.SIGKILL)


def _clone_call() -> int:
    number = ctypes.c_long(_CLONE_CALLS[os.uname().machine])
    return int(_LIBC.syscall(number, *[ctypes.c_long(0)] * 5))


def _close_descriptors() -> dict[int, str]:
    """Closes the copy's descriptors, so that a lock or port that the job gives up is free."""
    descriptors = open_descriptors()
    for number in descriptors:
        with contextlib.suppress(OSError):
            os.close(number)
    for _ in range(3):
        os.open(os.devnull, os.O_RDWR)
    return descriptors


def _stand_aside() -> None:
    """Sets the copy's alarm, stops its tracing, and takes it out of the job's process group.

    Opening a file here also shows that malloc's lock and the GIL's are free.
    """
    # Through libc: the signal module would refuse this outside the main thread.
    _LIBC.signal(signal.SIGALRM, ctypes.c_void_p(0))
    signal.alarm(COPY_SECONDS)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    _LIBC.PyEval_SetTrace(None, None)
    _LIBC.PyEval_SetProfile(None, None)
    os.setpgid(0, 0)  # not a new session, to which the scheduler would give a share of its own
    # If memory runs short all the same, the kernel is to kill the copy and not the job.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
