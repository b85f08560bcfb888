"""Runs a bundle on this machine."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from leakrepro.analysis.results import Report
from leakrepro.bundle.archive import read_zip, unpack
from leakrepro.bundle.rerun import compare_with_bundle, options_of, rerun
from leakrepro.errors import UsageError
from leakrepro.launch.supervisor import Observer
from leakrepro.record.folder import claim_empty
from leakrepro.record.run import read_run
from leakrepro.report.sections.environment import environment_facts

# In the run's folder, so that the program is still there for `minimize`.
UNPACKED_FOLDER = "bundle"
_MAX_NAMED = 8


def replay(
    path: Path,
    given: Mapping[str, Any],
    out: Path | None,
    consents: Callable[[list[str]], bool],
    observer: Observer | None = None,
) -> tuple[Report, list[str]]:
    """Runs a bundle, with the `given` options. Gives its report and lines that compare the two."""
    manifest, names = read_zip(path)
    recipe = manifest.recipe
    if recipe is None:
        raise UsageError(f"{path} has no reproducer to run; unzip it and open report.html")
    options = replace(options_of(recipe, None), **given)
    if options.python and "/" in options.python:  # the job will start in another folder
        options = replace(options, python=str(Path(options.python).expanduser().absolute()))
    code = [name for name in names if name.endswith(".py")]
    listed = ", ".join(code[:_MAX_NAMED]) + (", and more" if code[_MAX_NAMED:] else "")
    if not consents(
        [
            f"{path} holds someone else's code: {listed}",
            "It could read your files and use the network.",
            f"It would run as: {replace(recipe, nproc=options.nproc).command()}",
        ]
    ):
        raise UsageError("nothing was run; read its code, and then answer y, or give --yes")

    folder = claim_empty(out, path.stem)
    try:
        unpack(path, folder / UNPACKED_FOLDER)
        report = rerun(folder / UNPACKED_FOLDER, recipe, options, folder, observer)
    except UsageError:
        if os.listdir(folder) == [UNPACKED_FOLDER]:  # nothing ran, so --out can be given again
            shutil.rmtree(folder / UNPACKED_FOLDER if out else folder, ignore_errors=True)
        raise
    outcome = compare_with_bundle(manifest, report)
    here, there = environment_facts(read_run(folder), *manifest.packages), manifest.environment
    differences = [
        f"  {label}: {there.get(label, 'none')} in the bundle, {here.get(label, 'none')} here"
        for label in {**there, **here}
        if here.get(label) != there.get(label)
    ]
    return report, [
        f"{'SAME' if outcome.is_same else 'DIFFERENT'}  here, the reproducer {outcome.sentence}",
        f"In the bundle: {manifest.headline}",
        "These versions and settings differ:" if differences else "No version or setting differs.",
        *differences,
    ]
