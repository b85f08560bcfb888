"""Output streams that never raise, so that a closed pipe cannot change the exit code."""

from __future__ import annotations

import contextlib
import io
import os
from typing import IO, Any, TextIO


class Forgiving(io.FileIO):
    @classmethod
    def around(cls, stream: TextIO | None) -> IO[str]:
        try:
            raw = cls(stream.fileno() if stream else os.devnull, "w", closefd=not stream)
        except (OSError, ValueError):  # not a real file, as under a test's capture
            return stream or io.StringIO()
        encoding = stream.encoding if stream else "utf-8"
        return io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors="backslashreplace")

    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)
