"""Writes down every module that a job imports, with its file."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from ..hooking.import_hooks import ask_later_finders
from ..write_guard.overlay import Overlay
from .messages import append


class ImportLog:
    """A finder that logs what the other finders find."""

    def __init__(self, path: str, overlay: Overlay) -> None:
        self._path = path
        self._overlay = overlay

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = ask_later_finders(self, name, path, target)
        if spec is not None:
            folders = list(spec.submodule_search_locations or [])
            origin = spec.origin or next(iter(folders), None)
            if origin and origin.startswith("/"):  # its reader has no overlay
                origin = self._overlay.for_reading(origin)
            append(self._path, [name, origin])
        return spec
