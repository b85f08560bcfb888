"""Lists the files that a job reads or imports, since a bundle may hold no others.

An audit hook sees them all and replaces nothing that the job could look at.
"""

from __future__ import annotations

import json
import os
import sys
from array import array
from collections.abc import Callable
from typing import Any

from ..counters import shared_files
from ..hooking.fault_isolation import ignoring
from ..settings import READS_FOLDER, Settings
from ..user_code import is_user_file

# The others have a list of their own, which a data set may fill without crowding these out.
PROGRAM_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".cfg", ".ini", ".gin", ".env")
LIST_BYTES = 2 * 1024**2
_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
_REMEMBERED = 4096


class ReadFiles:
    """Appends each of the user's files that this process reads to its node's lists."""

    def __init__(self, settings: Settings, made_in_shm: Callable[[str], None]) -> None:
        """One hook serves both, as each costs every audited call."""
        self._made_in_shm = made_in_shm
        stem = os.path.join(settings.folder, READS_FOLDER, settings.node)
        # By whether a file has a program's suffix. A full list is taken out.
        self._lists = {True: f"{stem}-program.txt", False: f"{stem}-other.txt"}
        self._own = os.path.join(settings.folder, "")
        self._skipped = (*_SYSTEM_FOLDERS, self._own)
        # Of a fixed size, or a job that opens a new file at each step would seem to leak.
        self._recent = array("q", bytes(8 * _REMEMBERED))

    def install(self) -> None:
        is_finalizing = sys.is_finalizing

        # This runs for every audited call, id() among them, so the usual way through is short.
        def on_event(event: str, args: tuple[Any, ...]) -> None:
            if (event == "open" or event == "exec") and not is_finalizing():
                try:
                    self._see(event, args)
                except RecursionError:
                    return

        sys.addaudithook(on_event)

    def _see(self, event: str, args: tuple[Any, ...]) -> None:
        with ignoring(OSError, TypeError, ValueError, AttributeError, IndexError):
            if event == "exec":
                self._add(args[0].co_filename, is_read=True)
            elif not isinstance(args[0], int):
                name, flags = os.fsdecode(args[0]), args[2]
                if (
                    flags & os.O_CREAT
                    and name.startswith(shared_files.FOLDER)
                    and not name.startswith(self._own)
                ):
                    self._made_in_shm(name)
                self._add(name, is_read=not flags & (os.O_WRONLY | os.O_TRUNC))

    def _add(self, name: str, is_read: bool) -> None:
        is_program = name.endswith(PROGRAM_SUFFIXES)
        listing = self._lists.get(is_program)
        if not listing or name.startswith(("<", *self._skipped)) or "__pycache__" in name:
            return
        path = os.path.abspath(name)
        mark = hash(path)
        if self._recent[mark % _REMEMBERED] == mark or not is_user_file(path):
            return
        if is_read and not os.path.isfile(path):
            return
        # What the job wrote first is its output, even if it reads it back.
        self._recent[mark % _REMEMBERED] = mark
        if is_read and _append(listing, json.dumps(path) + "\n") >= LIST_BYTES:
            self._lists.pop(is_program, None)


def _append(path: str, line: str) -> int:
    """Appends a line to a list that the node's processes share, and returns the list's size."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    try:
        size = os.fstat(descriptor).st_size
        return size + (os.write(descriptor, line.encode()) if size < LIST_BYTES else 0)
    finally:
        os.close(descriptor)
