"""What the doctor found, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

SCHEMA = 1

# A gap is a known limit of this machine. A failure is a signal that is there, and reads wrong.
Status = Literal["ok", "gap", "not measured", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    mend: str | None = None
    # Bytes or counts a step; None where nothing was planted, or nothing was read.
    planted: float | None = None
    read: float | None = None


def exit_code(checks: list[Check]) -> int:
    return int(any(check.status == "failed" for check in checks))
