"""Replaces functions of modules, and puts the originals back."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

_OS_ABILITIES = (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks)


class Patches:
    """A set of replacements that are undone together."""

    def __init__(self) -> None:
        self._undo: list[tuple[object, str, object, object]] = []

    def replace(self, module: object, name: str, replacement: Callable[..., Any]) -> None:
        original = getattr(module, name)
        setattr(module, name, replacement)
        self._undo.append((module, name, original, replacement))
        # Programs ask what a function of `os` can do by looking for it in these.
        for abilities in _OS_ABILITIES:
            if original in abilities:
                abilities.add(replacement)

    def undo(self) -> None:
        while self._undo:
            module, name, original, replacement = self._undo.pop()
            if getattr(module, name) is replacement:
                setattr(module, name, original)
