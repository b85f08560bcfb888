"""bundle.json: how the reproducer is run, and what it showed where it was made."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from pathlib import Path

from leakrepro.analysis.results import Finding
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.launch.run_header import TUNING_VARIABLES
from leakrepro.minimize.frameworks import launch_command
from leakrepro.record.formats import DamagedContent, FileFormat
from leakrepro.record.minimization import REPRO_FILE

MANIFEST_FILE = "bundle.json"


@dataclass(frozen=True)
class Recipe:
    """How the reproducer is run."""

    framework: str
    uses_launcher: bool
    nproc: int
    args: list[str]
    variables: dict[str, str]
    # Where the original was stopped, if it did not end by itself.
    steps: int | None
    duration: float | None
    step_at: str | None
    threshold: float
    inspect: bool
    # Those by which the original was found to hang, or to take too much.
    hang_timeout: float | None = None
    memory_limit: float | None = None

    def command(self) -> str:
        """The shell command that runs the reproducer without leakrepro."""
        words = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        launcher = launch_command(self.framework, self.uses_launcher, self.nproc)
        # Else its parser rejects a script's argument that abbreviates two of its own flags.
        script = [*(["--"] if self.args and self.uses_launcher else []), REPRO_FILE, *self.args]
        return " ".join([*words, launcher, shlex.join(script)])


@dataclass(frozen=True)
class RecordedLeak:
    """One finding of the bundled run."""

    rank: int
    process: str
    resource: str
    fingerprint: str
    # The top suspect's class, if the run was inspected.
    retained: str | None
    # Per step, or per second where there were no steps.
    rate: float

    @classmethod
    def of(cls, finding: Finding) -> RecordedLeak:
        retained = finding.suspects[0].type if finding.suspects else None
        rate = finding.per_step or finding.per_second
        return cls(
            finding.rank, finding.process, finding.resource, finding.fingerprint, retained, rate
        )


@dataclass(frozen=True)
class Manifest:
    # None if the program's source could not be found.
    recipe: Recipe | None
    headline: str
    leaks: list[RecordedLeak]
    failure: str | None
    packages: list[str]
    environment: dict[str, str]

    def to_json(self) -> str:
        return _FILE.to_json(self)


_FILE = FileFormat("bundle", Manifest, version=1)


def read_manifest(text: bytes, bundle: Path) -> Manifest:
    """Parses and checks a manifest, which a stranger may have written."""
    try:
        manifest = _FILE.parse(text, bundle)
        if manifest.recipe:
            _check_recipe(manifest.recipe)
    except DamagedContent as damage:
        raise UsageError(
            f"{bundle} has a damaged {MANIFEST_FILE} ({damage}); ask for it again"
        ) from None
    return manifest


def _check_recipe(recipe: Recipe) -> None:
    if recipe.framework not in FRAMEWORKS:
        raise DamagedContent(f"recipe.framework: {recipe.framework!r:.40} is unknown")
    if recipe.uses_launcher and not FRAMEWORKS[recipe.framework].has_launcher:
        raise DamagedContent("recipe.uses_launcher: its framework has no launcher")
    if others := recipe.variables.keys() - set(TUNING_VARIABLES):
        raise DamagedContent(f"recipe.variables: a bundle may not set {min(others)!r:.40}")
    if "\0" in "".join([*recipe.args, *recipe.variables.values(), recipe.step_at or ""]):
        raise DamagedContent("recipe: its args, variables or step_at hold a NUL character")
