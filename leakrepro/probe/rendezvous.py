"""Gives a script that was started without a launcher the launcher's variables, once it needs them.

Until then they are absent, as under `python train.py`: many scripts take RANK for a sign that they
are one of several.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from .hooking.fault_isolation import guarded
from .steps.source_outline import outline


class Rendezvous:
    """The variables of a lone rank, and the ways in which they come to be set."""

    def __init__(self, variables: Mapping[str, str], on_supply: Callable[[], None]) -> None:
        self._variables = variables
        self._on_supply = on_supply

    def supply(self) -> None:
        for name, value in self._variables.items():
            os.environ.setdefault(name, value)
        self._on_supply()

    def supply_on_lookup(self) -> None:
        """Sets the variables when a look-up such as `os.environ["RANK"]` would end the script."""
        names, answer = set(map(os.fsencode, self._variables)), self._answer

        class Variables(dict[bytes, bytes]):
            def __missing__(self, name: bytes) -> bytes:
                # The frame between is that of os.environ's __getitem__.
                if name in names and answer(sys._getframe(1).f_back):
                    return self[name]
                raise KeyError(name)

        views: list[Any] = [os.environ, os.environb]
        views[0]._data = views[1]._data = Variables(views[0]._data)

    @guarded("supplying a launcher's variables")
    def _answer(self, reader: FrameType | None) -> bool:
        if reader is None or _expects_key_error(reader):
            return False
        self.supply()
        return True


def _expects_key_error(reader: FrameType) -> bool:
    # get(), setdefault() and `in` are written with the same look-up.
    if reader.f_globals.get("__name__") in ("collections.abc", "_collections_abc"):
        return True
    # Further out, a handler for every error is there to log a crash.
    wanted = {"KeyError", "LookupError", "Exception", "BaseException"}
    frame: FrameType | None = reader
    while frame is not None:
        if wanted & outline(frame.f_code.co_filename).errors_handled_at(frame.f_lineno):
            return True
        wanted -= {"Exception", "BaseException"}
        frame = frame.f_back
    return False
