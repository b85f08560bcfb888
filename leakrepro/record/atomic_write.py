"""Writes a file whole or not at all, and never takes the place of a link, a pipe or a device."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_STDOUT_AND_STDERR = (1, 2)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Opens `path` for writing. If the block fails, a regular file stays as it was.

    Anything else, such as a pipe, is written to directly.
    """
    if stream := _stream_at(path):
        with stream:
            yield stream
        return
    real = Path(os.path.realpath(path))
    draft = real.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with draft.open("xb") as file:
            with contextlib.suppress(OSError):
                shutil.copymode(real, draft)
            yield file
        _move(draft, real)
    except OSError as error:
        error.filename = str(path)  # the user knows nothing of the draft
        raise
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _stream_at(path: Path) -> BinaryIO | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    # /dev/stdout may lead to a log, whose earlier lines must stay.
    for descriptor in _STDOUT_AND_STDERR:
        with contextlib.suppress(OSError):
            if os.path.samestat(found, os.fstat(descriptor)):
                return open(os.dup(descriptor), "wb")
    has_room_beside = os.access(os.path.dirname(os.path.realpath(path)), os.W_OK)
    return None if stat.S_ISREG(found.st_mode) and has_room_beside else path.open("wb")


def _move(draft: Path, path: Path) -> None:
    try:
        draft.replace(path)
    except OSError as error:
        if error.errno != errno.EBUSY:  # as is one file that was mounted into a container
            raise
        shutil.copyfile(draft, path)
