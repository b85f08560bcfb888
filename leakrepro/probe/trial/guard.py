"""Refuses writes and deletes outside a few folders. A guard rail, not a sandbox."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import struct
import sys
from typing import Any

from ..adapters.trials import check_native_writes
from ..imports import AfterImport

REFUSAL = "leakrepro refuses a write outside its scratch folder"
# Writing to these keeps nothing: /dev/null, a GPU, shared memory, a process's own settings.
_DEVICES = ("/dev", "/proc")
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Each audit event's paths, as the places of a path and of its folder's descriptor.
_CHANGES_AN_ENTRY = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
}
_CHANGES_A_FILE = {"os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr"}
_EVENTS = {"open", *_CHANGES_AN_ENTRY, *_CHANGES_A_FILE}

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
# Landlock's rights to write, remove, make and move files, and from its third version to truncate.
_CHANGES, _TRUNCATE = 0b11_1111_1111_0010, 1 << 14


def confine(folders: list[str]) -> None:
    sys.dont_write_bytecode = True
    inside = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
    devices = tuple(folder + "/" for folder in _DEVICES)

    def check(path: str, allowed: tuple[str, ...] = inside + devices) -> None:
        if not os.path.join(os.path.realpath(path), "").startswith(allowed):
            raise PermissionError(errno.EACCES, REFUSAL, path)

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or type(arguments[0]) is int:
            return
        if event in _CHANGES_A_FILE or (event == "open" and arguments[2] & _WRITING):
            check(os.fsdecode(arguments[0]))
        for path_at, folder_at in _CHANGES_AN_ENTRY.get(event, ()):
            path = _in_folder(arguments[path_at], arguments[folder_at])
            # Making sure that a folder exists changes nothing, and nor does deleting a link to it.
            if not (event == "os.mkdir" and os.path.isdir(path)):
                check(os.path.dirname(path.rstrip("/")) or ".", inside)

    sys.addaudithook(audit)
    AfterImport({"torch": functools.partial(check_native_writes, check=check)}).install()
    _ask_the_kernel([*inside, *_DEVICES])


def _in_folder(path: Any, descriptor: int | None) -> str:
    folder = "" if descriptor is None or descriptor < 0 else f"/proc/self/fd/{descriptor}"
    return os.path.join(folder, os.fsdecode(path))


def _ask_the_kernel(folders: list[str]) -> None:
    """Where Linux has Landlock (5.19 and later), native code and subprocesses are held too."""
    libc = ctypes.CDLL(None)

    def call(*arguments: int | bytes | None) -> int:
        return int(libc.syscall(*(ctypes.c_long(a) if type(a) is int else a for a in arguments)))

    version = call(_CREATE_RULESET, None, 0, 1)
    if version < 2:  # the first forbids moving a file between folders
        return
    rights = _CHANGES | (_TRUNCATE if version >= 3 else 0)
    ruleset = call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if ruleset < 0:
        return
    for folder in filter(os.path.isdir, folders):
        descriptor = os.open(folder, os.O_PATH)
        call(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
