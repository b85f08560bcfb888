"""Ends the first run as soon as it has shown its leak."""

from __future__ import annotations

import threading
from pathlib import Path
from time import monotonic

from leakrepro.record.live import LiveRanks
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

# A cache that fills looks like a leak at first, so the steps go on for at least this long.
LEAST_SECONDS = 15.0
_SECONDS_BETWEEN_LOOKS = 3.0
# Looking may take one part in this many of the time.
_LOOKING_SHARE = 10


class EarlyStop:
    """An observer of a run. It sets `stop` when two looks in a row find the same holder."""

    def __init__(self, interrupted: threading.Event) -> None:
        self.stop = threading.Event()
        self._interrupted = interrupted
        self._next_look: float | None = None
        self._last_seen: set[str] = set()

    def __call__(self, folder: Path, ranks: LiveRanks) -> None:
        now = monotonic()
        if self._interrupted.is_set():
            self.stop.set()
        elif self._next_look is None:
            is_working = any(map(ranks.steps, ranks.journals)) and not ranks.may_be_setting_up()
            self._next_look = now + LEAST_SECONDS if is_working else None
        elif now >= self._next_look:
            findings = build_report(read_run(folder)).findings
            seen = {one.fingerprint for one in findings if one.per_step and one.suspects}
            if seen and seen == self._last_seen:
                self.stop.set()
            self._last_seen = seen
            self._next_look = now + max(
                _SECONDS_BETWEEN_LOOKS, _LOOKING_SHARE * (monotonic() - now)
            )
