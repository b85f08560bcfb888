"""The heap readers and allocation tracers that the adapters add to inspection."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ..heap.payload import Reader
from .tracing_windows import Window


class FrameworkSupport:
    """Factories for both. A forked worker inherits them, as it does the imported frameworks."""

    def __init__(self) -> None:
        self.readers: list[Callable[[], Iterable[Reader]]] = []
        self.windows: list[Callable[[], Window]] = []
