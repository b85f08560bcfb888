"""Suspends pytest's capture of logs, warnings and output, which would look like a leak."""

from __future__ import annotations

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any


@contextmanager
def uncaptured() -> Iterator[None]:
    """Drops what pytest would keep. The program's own handlers and warning filters still act."""
    with ExitStack() as restore:
        for handler in logging.getLogger().handlers:
            if _is_pytests(handler) and hasattr(handler, "records"):
                handler.addFilter(_drop)
                restore.callback(handler.removeFilter, _drop)
        if "PYTEST_CURRENT_TEST" in os.environ:
            restore.callback(setattr, warnings, "showwarning", warnings.showwarning)
            warnings.showwarning = _drop
        for stream, redirect in ((sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)):
            # Only under `capsys` or --capture=sys; otherwise output goes to a file.
            if _is_pytests(stream) and isinstance(stream.buffer, io.BytesIO):
                sink = restore.enter_context(open(os.devnull, "w", encoding="utf-8"))
                restore.enter_context(redirect(sink))
        yield


def _is_pytests(one: object) -> bool:
    return type(one).__module__.startswith("_pytest.")


def _drop(*_args: object, **_keywords: object) -> Any:
    return False
