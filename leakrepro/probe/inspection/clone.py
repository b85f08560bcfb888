"""Runs a function in a frozen copy of this process.

The copy is made by the bare system call, not by os.fork(). So the program's fork handlers do not
run, other threads' frames stay readable, and no SIGCHLD or wait() of the program's sees the copy.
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
from collections.abc import Callable
from time import monotonic, sleep

from ..settings import COPY_NAME, COPY_SECONDS
from .handles import open_descriptors

# It is told what kind each of the job's descriptors was, by number.
Work = Callable[[dict[int, str]], None]

_CLONE_CALLS = {"x86_64": 56, "aarch64": 220, "ppc64le": 120}
_PR_SET_NAME = 15
_WAIT_FOR_CLONES = 0x40000000
# Once: each handle makes classes, which would lie in the job as garbage.
_LIBC = ctypes.PyDLL(None, use_errno=True)
_ATTEMPTS = 3
_SECONDS_TO_START = 1.0
_SECONDS_TO_COPY_A_BYTE = 0.03 / 1024**3


def is_possible() -> bool:
    return os.uname().machine in _CLONE_CALLS


def run_in_copy(work: Work, resident_bytes: int, niceness: int = 10) -> int:
    """Returns the copy's process id as soon as it has shown that it can run."""
    with mmap.mmap(-1, 1) as can_run:
        for _ in range(_ATTEMPTS):
            pid = _clone(work, resident_bytes, niceness, can_run)
            deadline = monotonic() + _SECONDS_TO_START
            while not can_run[0] and monotonic() < deadline:
                sleep(0.0005)
            if can_run[0]:
                return pid
            os.kill(pid, signal.SIGKILL)
            wait_for(pid)
            can_run[0] = 0
    raise TimeoutError("each copy of the process was made while another thread held a lock")


def _clone(work: Work, resident_bytes: int, niceness: int, can_run: mmap.mmap) -> int:
    arguments = [ctypes.c_long(_CLONE_CALLS[os.uname().machine]), *[ctypes.c_long(0)] * 5]
    interval, collecting, ours = sys.getswitchinterval(), gc.isenabled(), os.getpid()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    status = 1
    try:
        # A thread's request for the GIL would be copied too, and the copy would wait for ever to
        # hand it over. So let the requests that are under way be served, and put off new ones.
        sys.setswitchinterval(0.1 + resident_bytes * _SECONDS_TO_COPY_A_BYTE)
        served = monotonic() + min(interval, 0.05) + 0.001
        while monotonic() < served:
            pass
        gc.disable()
        pid = int(_LIBC.syscall(*arguments))
        if pid == 0:
            _stand_aside()
            descriptors = _close_descriptors()
            can_run[0] = 1
            os.nice(niceness)
            work(descriptors)
            status = 0
    finally:
        if os.getpid() != ours:
            os._exit(status)
        if collecting:
            gc.enable()
        sys.setswitchinterval(interval)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    if pid < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return pid


def exit_status(pid: int) -> int | None:
    """None while the copy runs."""
    try:
        ended, status = os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)
    except ChildProcessError:
        return 0
    return status if ended else None


def wait_for(pid: int) -> None:
    os.waitpid(pid, _WAIT_FOR_CLONES)


def _close_descriptors() -> dict[int, str]:
    """Before the job goes on: a lock or a port that it gives up must really be free."""
    descriptors = open_descriptors()
    for number in descriptors:
        with contextlib.suppress(OSError):
            os.close(number)
    for _ in range(3):
        os.open(os.devnull, os.O_RDWR)
    return descriptors


def _stand_aside() -> None:
    """Opening a file here also tries malloc's lock and the GIL's."""
    _LIBC.prctl(_PR_SET_NAME, COPY_NAME.encode(), 0, 0, 0)
    # Through libc: the signal module would refuse this outside the main thread.
    _LIBC.signal(signal.SIGALRM, ctypes.c_void_p(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(COPY_SECONDS)
    sys.settrace(None)
    sys.setprofile(None)
    os.setpgid(0, 0)  # not a new session, to which the scheduler would give a share of its own
    # If memory runs short, the kernel is to kill the copy and not the job.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
