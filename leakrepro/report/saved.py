"""Opens a saved run or minimization, and makes its report again."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leakrepro.analysis.ranks import RankResult, read_ranks
from leakrepro.analysis.results import Report
from leakrepro.errors import UsageError
from leakrepro.record.minimization import is_minimization, read_minimization
from leakrepro.record.run import Run, read_run
from leakrepro.report.build import build_report


def reopen(*folders: Path) -> tuple[Run, Report]:
    run, _, report = reopen_with_ranks(*folders)
    return run, report


def reopen_with_ranks(*folders: Path) -> tuple[Run, list[RankResult], Report]:
    """Reads and analyses a run. For a minimization, that is the run that verified it."""
    with refusing_damage(*folders):
        run = read_run(*map(_run_folder, folders))
        results = read_ranks(run)
        return run, results, build_report(run, results)


@contextmanager
def refusing_damage(*folders: Path) -> Iterator[None]:
    """Turns an error in the block into one line that names the folders.

    Each record may have the right types while they contradict each other, and only analysis
    meets that.
    """
    names = ", ".join(map(str, folders))
    try:
        yield
    except OSError as error:
        raise UsageError(f"{error.filename or names}: {error.strerror or error}") from None
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        raise UsageError(
            f"{names} seems to hold damaged records ({type(error).__name__}: {error}); "
            "copy it again, and if that does not help, the fault is leakrepro's"
        ) from None


def check_output(path: Path) -> None:
    """Refuses an -o that cannot be written, before any work is done."""
    writable = os.access(path, os.W_OK) or os.access(path.parent, os.W_OK | os.X_OK)
    if os.path.isdir(path) or not os.path.isdir(path.parent) or not writable:
        raise UsageError(f"-o cannot write {path}; give a file in a writable folder")


def _run_folder(folder: Path) -> Path:
    if folder.suffix == ".zip" and os.path.isfile(folder):
        raise UsageError(f"{folder} is a zip; unzip it, and give the samples folder in it")
    if os.path.isfile(folder / "bundle.json") and os.path.isdir(folder / "samples"):
        raise UsageError(f"{folder} is an unzipped bundle; its run is {folder / 'samples'}")
    if not os.path.isdir(folder):
        what = "is a file" if os.path.exists(folder) else "does not exist"
        raise UsageError(f"{folder} {what}; give the folder that `leakrepro run` named")
    if not is_minimization(folder):
        return folder
    verified_by = read_minimization(folder).verified_by
    if verified_by is None:
        raise UsageError(
            f"{folder} holds a minimization that was stopped before its last run; "
            f"finish it with `leakrepro minimize {folder} --resume`"
        )
    return folder / verified_by
