"""Runs a function in a frozen copy of this process.

The copy is made by the bare system call, not by os.fork(). So the program's fork handlers do not
run, other threads' frames stay readable, and no SIGCHLD or wait() of the program's sees the copy.
The price is that the copy may inherit a held lock. It then dies of its alarm; the job is unharmed.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import os
import signal
import sys
from collections.abc import Callable
from time import monotonic

from ..settings import COPY_NAME, COPY_SECONDS

_CLONE_CALLS = {"x86_64": 56, "aarch64": 220, "ppc64le": 120}
_PR_SET_NAME = 15
_WAIT_FOR_CLONES = 0x40000000
_SECONDS_TO_COPY_A_BYTE = 0.03 / 1024**3


def is_possible() -> bool:
    return os.uname().machine in _CLONE_CALLS


def run_in_copy(work: Callable[[], None], resident_bytes: int) -> int:
    """Returns the copy's process id, without waiting for it."""
    libc = ctypes.PyDLL(None, use_errno=True)
    arguments = [ctypes.c_long(_CLONE_CALLS[os.uname().machine]), *[ctypes.c_long(0)] * 5]
    interval, collecting, ours = sys.getswitchinterval(), gc.isenabled(), os.getpid()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        # A thread's request for the GIL would be copied too, and the copy would wait for ever to
        # hand it over. So let the requests that are under way be served, and put off new ones.
        sys.setswitchinterval(0.1 + resident_bytes * _SECONDS_TO_COPY_A_BYTE)
        served = monotonic() + min(interval, 0.05) + 0.001
        while monotonic() < served:
            pass
        gc.disable()
        pid = int(libc.syscall(*arguments))
        if pid == 0:
            _stand_aside(libc)
            work()
    finally:
        if os.getpid() != ours:
            os._exit(0)
        if collecting:
            gc.enable()
        sys.setswitchinterval(interval)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    if pid < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return pid


def reap(pid: int) -> bool:
    """Whether the copy has ended."""
    try:
        return os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)[0] != 0
    except ChildProcessError:
        return True


def _stand_aside(libc: ctypes.PyDLL) -> None:
    libc.prctl(_PR_SET_NAME, COPY_NAME.encode(), 0, 0, 0)
    # Through libc: the signal module would refuse this outside the main thread.
    libc.signal(signal.SIGALRM, ctypes.c_void_p(0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(COPY_SECONDS)
    sys.settrace(None)
    sys.setprofile(None)
    os.setpgid(0, 0)  # not a new session, to which the scheduler would give a share of its own
    os.nice(10)
    # If memory runs short, the kernel is to kill the copy and not the job.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
