"""The checks, as people and scripts read them."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from dataclasses import asdict

from leakrepro.doctor.results import SCHEMA, Check
from leakrepro.launch.interpreter import Interpreter
from leakrepro.report.control_characters import one_line

_NAME_WIDTH, _STATUS_WIDTH = 17, 14


def heading(interpreter: Interpreter) -> str:
    return one_line(f"Python {_version(interpreter)} at {interpreter.executable}") + "\n"


def rows(check: Check, width: int | None) -> str:
    """Lays out the checks. Without a `width`, the detail and the mend take one line each."""
    status = "FAILED" if check.status == "failed" else check.status
    head = f"  {check.name:<{_NAME_WIDTH}}{status:<{_STATUS_WIDTH}}"
    lines = [one_line(text) for text in (check.detail, check.mend and f"-> {check.mend}") if text]
    if width:
        room = max(width - len(head), 30)
        wrapper = textwrap.TextWrapper(room, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    return head + ("\n" + " " * len(head)).join(lines)


def summary(checks: list[Check]) -> str:
    counts = Counter(check.status for check in checks)
    words = {"ok": "ok", "gap": "with a gap", "not measured": "not measured", "failed": "failed"}
    tally = ", ".join(f"{n} {words[status]}" for status, n in counts.most_common())
    warning = " Do not rely on a signal that failed." if counts["failed"] else ""
    return f"\n{tally}.{warning}"


def as_json(interpreter: Interpreter, checks: list[Check]) -> str:
    fields = {
        "schema": SCHEMA,
        "python": interpreter.executable,
        "python_version": _version(interpreter),
        "checks": [asdict(check) for check in checks],
    }
    return json.dumps(fields, indent=2, allow_nan=False)


def _version(interpreter: Interpreter) -> str:
    return ".".join(map(str, interpreter.version))
