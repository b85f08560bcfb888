"""Has the kernel refuse writes outside a few folders, to a process and all that it starts.

    python landlock.py FOLDERS_AS_JSON COMMAND...

It is also run as a script, so it imports nothing of the probe.
"""

from __future__ import annotations

import ctypes
import json
import os
import struct
import sys
from collections.abc import Sequence

# Their files stand for devices and a process's own settings. They may be written, but not replaced.
DEVICE_FOLDERS = ("/dev", "/proc")
# Semaphores, loader workers and NCCL make their files here.
SHARED_MEMORY = "/dev/shm"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_WRITE, _REMOVE_AND_MAKE, _MOVE, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14
# By the version that brought them. The first never lets a file move to another folder.
_RIGHTS = {1: _WRITE | _REMOVE_AND_MAKE, 2: _MOVE, 3: _TRUNCATE}


def version() -> int:
    """The kernel's version of Landlock; 0 if this kernel, or this container, has none."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(writable: Sequence[str]) -> None:
    """Forbids writes outside these folders for good. A later call can only forbid more."""
    known = version()
    every = sum(rights for since, rights in _RIGHTS.items() if since <= known)
    of_files = every & (_WRITE | _TRUNCATE)
    ruleset = _call(_CREATE_RULESET, struct.pack("=Q", every), 8, 0)
    for path in filter(os.path.exists, [*writable, SHARED_MEMORY, *DEVICE_FOLDERS]):
        rights = every if os.path.isdir(path) and path not in DEVICE_FOLDERS else of_files
        descriptor = os.open(path, os.O_PATH)
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def restricted(command: Sequence[str], writable: Sequence[str]) -> list[str]:
    """A command that restricts itself and then becomes the given one, or fails."""
    return [sys.executable, "-I", "-S", __file__, json.dumps(list(writable)), *command]


def _call(*arguments: int | bytes | None) -> int:
    libc = ctypes.CDLL(None, use_errno=True)
    result = int(libc.syscall(*(ctypes.c_long(a) if type(a) is int else a for a in arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


if __name__ == "__main__":
    restrict(json.loads(sys.argv[1]))
    os.execv(sys.argv[2], sys.argv[2:])
