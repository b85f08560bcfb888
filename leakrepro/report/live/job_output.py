"""Streams the ranks' logs, each line under its rank's name."""

from __future__ import annotations

from pathlib import Path

from rich.console import Console
from rich.text import Text

from leakrepro.probe.settings import LOG_FOLDER
from leakrepro.report.control_characters import inert

# A job that floods its log must not starve the sampler.
_BYTES_AT_A_TIME = 64 * 1024


class OutputFollower:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._folder: Path | None = None
        self._offsets: dict[Path, int] = {}

    def follow(self, folder: Path, to_the_end: bool = False) -> bool:
        """Show what is new; say whether there was anything."""
        self._folder = folder
        shown = [self._show(log, to_the_end) for log in sorted((folder / LOG_FOLDER).glob("*.log"))]
        return any(shown)

    def finish(self) -> None:
        while self._folder and self.follow(self._folder, to_the_end=True):
            pass

    def _show(self, log: Path, to_the_end: bool) -> bool:
        offset = self._offsets.get(log, 0)
        with log.open("rb") as source:
            source.seek(offset)
            chunk = source.read(_BYTES_AT_A_TIME)
        whole_lines = chunk[: max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1]
        if whole_lines or not (to_the_end or len(chunk) == _BYTES_AT_A_TIME):
            chunk = whole_lines
        self._offsets[log] = offset + len(chunk)
        label = log.stem.replace("-", " ")
        lines = [f"[{label}] {inert(line.decode(errors='replace'))}" for line in chunk.splitlines()]
        if lines:
            self._console.print(Text("\n".join(lines)), soft_wrap=True)
        return bool(chunk)
