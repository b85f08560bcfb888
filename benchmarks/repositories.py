"""Minimizes checkouts of public repositories with a leak planted, and replays their bundles.

Each checkout NAME has a file NAME.cmd beside it, with its script and arguments.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import LEAKREPRO, Row, new_folder, timed

_BUDGET_SECONDS = 360
_MOST_LINES = 30
_ANY_VERDICT = (0, 1, 3, 4)


def minimized(checkouts: str | None) -> Iterator[Row]:
    for listing in sorted(Path(checkouts).glob("*.cmd")) if checkouts else ():
        script, *args = shlex.split(listing.read_text())
        out, empty = Path(new_folder()).absolute(), Path(new_folder()).absolute()
        options = ("--budget", f"{_BUDGET_SECONDS}s", "--out", str(out))
        seconds = timed(
            LEAKREPRO, "minimize", script, *options, "--", *args, folder=listing.with_suffix("")
        )
        texts = map(str.strip, (out / "repro.py").read_text().splitlines())
        lines = sum(text[:1] not in ("", "#") for text in texts)
        timed(LEAKREPRO, "bundle", str(out), "--no-verify", "-o", str(empty / "leak.zip"))
        timed(
            LEAKREPRO, "run", "leak.zip", "--yes", "--out", "run", folder=empty, codes=_ANY_VERDICT
        )
        verdict = json.loads((empty / "run" / "report.json").read_text())["verdict"]
        yield Row(
            f"`minimize` on {listing.stem}",
            f"{_MOST_LINES} lines in {_BUDGET_SECONDS} s; the bundle leaks",
            f"{lines} lines with the meter, in {seconds:.0f} s; {verdict}",
            lines <= _MOST_LINES and seconds <= _BUDGET_SECONDS and verdict == "leak",
        )
