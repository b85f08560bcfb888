"""Makes a bundle from the folder of a run or of a minimization."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from leakrepro.analysis.ranks import read_ranks
from leakrepro.analysis.results import Report
from leakrepro.bundle.archive import write_zip
from leakrepro.bundle.issue import Issue
from leakrepro.bundle.last_check import refuse_secrets
from leakrepro.bundle.listing import listing
from leakrepro.bundle.manifest import MANIFEST_FILE, Manifest, RecordedLeak
from leakrepro.bundle.privacy import Scrubber
from leakrepro.bundle.program import RecordedProgram, find_program
from leakrepro.bundle.project import find_project
from leakrepro.bundle.reproducer import Reproducer, make_reproducer
from leakrepro.bundle.requirements import distributions, linked_wheels, requirements_text
from leakrepro.bundle.rerun import compare_with_bundle, options_of, rerun
from leakrepro.bundle.scrubbed_journals import copy_samples, identities
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import PLAIN
from leakrepro.launch.run_header import installed_versions
from leakrepro.minimize.output.folder import kept_secrets
from leakrepro.record.folder import PAGE_FILE, REPORT_FILE
from leakrepro.record.minimization import REPRO_FILE, is_minimization, read_minimization
from leakrepro.record.reads import files_read
from leakrepro.record.run import Run
from leakrepro.redaction.known import redactor_for
from leakrepro.report.charts.export import DrawingError, chart_png
from leakrepro.report.charts.run_plots import plot_ranks
from leakrepro.report.render.html_page import html_report
from leakrepro.report.saved import check_output, refusing_damage, reopen
from leakrepro.report.sections import headlines
from leakrepro.report.sections.environment import (
    cuda_libraries,
    environment_facts,
    recorded_versions,
)

SAMPLE_FOLDER = "samples"
LONGEST_CHECK_SECONDS = 600.0
_NO_SOURCE = (
    "This bundle has no reproducer: the run's command names no script that could be found "
    "where the bundle was made."
)


@dataclass(frozen=True)
class Bundle:
    reproducer: Reproducer | None
    # What came of running the reproducer, and whether that was as in the original.
    check: str
    is_confirmed: bool


def make_bundle(
    folder: Path,
    output: Path,
    *,
    other_nodes: Sequence[Path] = (),
    verify: bool = True,
    harmless: Collection[str] = (),
    included: Sequence[Path] = (),
    complaints: Sequence[str] = (),
    announce: Callable[[str], None] = lambda line: None,
) -> Bundle:
    """Writes the zip. `harmless` are the lines, as FILE:LINE, that only look like a secret.

    `included` are files and folders to take besides source and settings.
    `complaints` say why the run is reported, where its own report does not.
    """
    check_zip_path(output)
    run, report = reopen(folder, *other_nodes)
    minimization = read_minimization(folder) if is_minimization(folder) else None
    with tempfile.TemporaryDirectory(prefix="bundle-") as scratch, refusing_damage(folder):
        stage = Path(scratch, "stage")
        program = find_program(run, folder.absolute(), minimization)
        companions = minimization.companions if minimization else []
        # A minimization's last run was in a scratch folder, which is gone.
        read = (
            [] if minimization else [p for one in (folder, *other_nodes) for p in files_read(one)]
        )
        project = find_project(program, read, companions, included) if program else None
        used = [*project.places, *project.left_out] if project else []
        redactor = redactor_for(run, used, kept_secrets(folder) if minimization else [])
        temporary = {Path(scratch, "empty"): ".", Path(scratch): "."}
        scrub = Scrubber(identities(run), temporary, redactor)
        reproducer = None
        if program and project:
            reproducer = make_reproducer(
                run, report, program, project, redactor, minimization, harmless
            )
        for line in listing(reproducer):
            announce(line)
        wheels = linked_wheels(run.node.header.variables)
        imports = {report.framework, *(reproducer.imports if reproducer else ())} - {PLAIN.name}
        versions, told = _versions(run, program.search_path if program else [], imports, wheels)
        # A package, or a local build of one, may be named after its maker.
        versions = {scrub(name): one and scrub(one) for name, one in versions.items()}
        told = {scrub(name): scrub(one) for name, one in told.items()}
        base = program.base if program and not program.is_installed else None
        copy_samples(run, stage / SAMPLE_FOLDER, base, told, redactor)

        copy, shown = reopen(stage / SAMPLE_FOLDER)
        shown = replace(reproducer.relocated(shown) if reproducer else shown, folder=SAMPLE_FOLDER)
        manifest = Manifest(
            recipe=reproducer.recipe if reproducer else None,
            headline=headlines.headline(shown),
            leaks=list(map(RecordedLeak.of, shown.findings)),
            failure=shown.failure.kind if shown.failure else None,
            packages=list(versions),
            environment=environment_facts(copy, *versions),
        )
        files = _pictures(copy, shown)

        check = "The reproducer was not run again before it was bundled." if program else _NO_SOURCE
        is_confirmed = False
        if program and reproducer and verify:
            announce(f"Running the reproducer in an empty folder: {reproducer.recipe.command()}")
            is_confirmed, check = _verify(program, reproducer, manifest, Path(scratch))
            check = scrub(redactor.output(check))
        small = minimization and replace(minimization, companions=list(map(scrub, companions)))
        said = [scrub(redactor.output(line)) for line in complaints]
        issue = Issue(shown, reproducer, small, check, manifest.environment, wheels, said)
        texts = {
            "ISSUE.md": issue.text(),
            REPORT_FILE: shown.to_json() + "\n",
            MANIFEST_FILE: manifest.to_json(),
            "requirements.txt": requirements_text(versions),
            "environment.json": json.dumps(manifest.environment, indent=2) + "\n",
        }
        files |= {name: text.encode() for name, text in texts.items()}
        _write_all(stage, {**(reproducer.files if reproducer else {}), **files})
        refuse_secrets(stage, reproducer.excused if reproducer else ())
        write_zip(stage, output)
    return Bundle(reproducer, check, is_confirmed)


def check_zip_path(output: Path) -> None:
    if output.suffix != ".zip":
        raise UsageError(f"-o is {output}; give a name that ends in .zip")
    check_output(output)


def _versions(
    run: Run, search_path: list[Path], imports: set[str], wheels: list[str]
) -> tuple[dict[str, str | None], dict[str, str]]:
    """The package versions to pin, and all those that the bundle may mention."""
    # What the run did not record is read from its interpreter, as that is now.
    installed = {**installed_versions(search_path), **recorded_versions(run)}
    if wheels:  # a framework that old does not load with today's numpy either
        prefixes = tuple(f"nvidia-{wheel}" for wheel in wheels)
        imports = imports | {"numpy", *(name for name in installed if name.startswith(prefixes))}
    pinned = distributions(imports, installed, search_path)
    told = (*pinned, *cuda_libraries(installed))
    return pinned, {name: version for name, version in installed.items() if name in told}


def _pictures(run: Run, report: Report) -> dict[str, bytes]:
    results = read_ranks(run)
    try:
        files = {PAGE_FILE: html_report(run, report, results).encode()}
        if plots := plot_ranks(results, report.failure).digest():
            files["memory.png"] = chart_png([plot.chart() for plot in plots])
    except DrawingError as error:
        raise UsageError(f"the bundle's charts cannot be drawn: {error}; reinstall it") from None
    return files


def _verify(
    program: RecordedProgram, reproducer: Reproducer, manifest: Manifest, scratch: Path
) -> tuple[bool, str]:
    empty, recipe = scratch / "empty", reproducer.recipe
    _write_all(empty, reproducer.files)
    options = options_of(recipe, program.python)
    longest = min(options.duration or LONGEST_CHECK_SECONDS, LONGEST_CHECK_SECONDS)
    # The original's modules must not fill in for one that the bundle lacks.
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    others = [one for one in folders if one and Path(one).absolute() not in program.roots]
    try:
        again = rerun(
            empty,
            recipe,
            replace(options, duration=longest),
            scratch / "again",
            variables={"PYTHONPATH": os.pathsep.join(others)},
        )
    except UsageError as error:
        return False, f"The reproducer could not be started here: {error}."
    outcome = compare_with_bundle(manifest, again)
    return outcome.is_same, f"Run from an empty folder, {REPRO_FILE} {outcome.sentence}."


def _write_all(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
