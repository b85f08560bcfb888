"""The `leakrepro` fixture. pytest loads this in every run, so the work is imported on first use."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from leakrepro.analysis.results import Report


class Leakrepro:
    """The fixture's value. Its runs go into pytest's temporary folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def run(
        self, target: str | os.PathLike[str] | None = None, args: Sequence[str] = (), **options: Any
    ) -> Report:
        """As `leakrepro.run`: the report is returned, whatever it says."""
        from leakrepro.api import run

        options.setdefault("out", tempfile.mkdtemp(prefix="run-", dir=self._folder))
        return _unless_interrupted(run(target, args, **options))

    def check(
        self, script: str | os.PathLike[str] | None = None, args: Sequence[str] = (), **keys: Any
    ) -> Report:
        """Fail the test unless the target does what is expected. `keys` are a suite's target's."""
        __tracebackhide__ = True
        from leakrepro.check.config import make_entry
        from leakrepro.check.entry_runner import check_entry
        from leakrepro.check.wording import detail_lines

        table = {"args": args, **keys, **({} if script is None else {"script": script})}
        name = Path(script).stem if script else str(keys.get("module"))
        outcome = check_entry(make_entry(name, table, {}, "", Path()), self._folder)
        if outcome.skipped:
            pytest.skip(outcome.skipped)
        report = outcome.report and _unless_interrupted(outcome.report)
        if outcome.problems or report is None:
            raise AssertionError("\n".join(detail_lines(outcome)))
        return report

    @property
    def assert_no_leak(self) -> Callable[..., None]:
        """`leakrepro.assert_no_leak`, since in a test this fixture hides the package's name."""
        from leakrepro.check.assert_no_leak import assert_no_leak

        return assert_no_leak


@pytest.fixture
def leakrepro(tmp_path_factory: pytest.TempPathFactory) -> Leakrepro:
    """Looks for leaks: check(script, args, nproc=...), run(...), and assert_no_leak(step_fn)."""
    return Leakrepro(tmp_path_factory.mktemp("leakrepro"))


def _unless_interrupted(report: Report) -> Report:
    """Raises KeyboardInterrupt again if the run caught one, since it was meant for pytest."""
    if report.stopped_by == "interrupt":
        raise KeyboardInterrupt
    return report
