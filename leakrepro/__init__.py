"""Find which rank of a training job leaks memory, and how fast."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leakrepro.analysis.results import Finding, Report
    from leakrepro.api import run
    from leakrepro.check.assert_no_leak import assert_no_leak
    from leakrepro.errors import UsageError

__all__ = ["Finding", "Report", "UsageError", "assert_no_leak", "run", "step"]

# Imported on first use, so that a training script pays nothing for `leakrepro.step()`.
_HOMES = {
    "Finding": "leakrepro.analysis.results",
    "Report": "leakrepro.analysis.results",
    "UsageError": "leakrepro.errors",
    "assert_no_leak": "leakrepro.check.assert_no_leak",
    "run": "leakrepro.api",
}


def step() -> None:
    """Mark the end of one step, in place of the steps that are found unasked.

    Outside a run, this does nothing.
    """
    probe = sys.modules.get("_leakrepro_probe.start")
    if probe is not None:
        probe.step()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leakrepro' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
