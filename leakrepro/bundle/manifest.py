"""bundle.json: how the reproducer is run, and what it showed where it was made."""

from __future__ import annotations

import json
import shlex
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

from leakrepro.analysis.results import Finding
from leakrepro.errors import UsageError
from leakrepro.launch.description import TUNING_VARIABLES
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.minimize.frameworks import launch_command
from leakrepro.record.minimization import REPRO_FILE

FORMAT = 1
MANIFEST_FILE = "bundle.json"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Recipe:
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
        """As a maintainer types it."""
        words = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        launcher = launch_command(self.framework, self.uses_launcher, self.nproc)
        # Else its parser rejects a script's argument that abbreviates two of its own flags.
        script = [*(["--"] if self.args and self.uses_launcher else []), REPRO_FILE, *self.args]
        return " ".join([*words, launcher, shlex.join(script)])


@dataclass(frozen=True)
class RecordedLeak:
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
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n"


def read_manifest(text: bytes, source: object) -> Manifest:
    """`source` names the bundle in errors. A stranger wrote the text, so each field is checked."""
    try:
        fields = json.loads(text)
        if (version := fields.pop("format")) > FORMAT:
            raise UsageError(
                f"{source} has format {version}, and this leakrepro reads up to {FORMAT}; "
                "upgrade leakrepro"
            )
        recipe = fields["recipe"] and _record(Recipe, fields["recipe"])
        leaks = [_record(RecordedLeak, leak) for leak in fields["leaks"]]
        manifest = _record(Manifest, {**fields, "recipe": recipe or None, "leaks": leaks})
        if recipe and not _can_be_followed(recipe):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UsageError(f"{source} has a damaged {MANIFEST_FILE}; ask for it again") from None
    return manifest


def _can_be_followed(recipe: Recipe) -> bool:
    return (
        FRAMEWORKS[recipe.framework].has_launcher >= recipe.uses_launcher
        and set(recipe.variables) <= set(TUNING_VARIABLES)
        and "\0" not in "".join([*recipe.args, *recipe.variables.values(), recipe.step_at or ""])
    )


def _record(shape: type[_T], fields: dict[str, Any]) -> _T:
    """A field that a later release added, without raising the format, is passed over."""
    record = shape(**{name: fields[name] for name in shape.__annotations__ if name in fields})
    for name, annotation in shape.__annotations__.items():
        value = getattr(record, name)
        allowed = [part.partition("[")[0] for part in annotation.split(" | ")]
        kind = "None" if value is None else type(value).__name__
        if kind not in allowed and not (kind == "int" and "float" in allowed):
            raise TypeError(name)
        items = value.values() if kind == "dict" else value
        if annotation.endswith("str]") and not all(isinstance(item, str) for item in items):
            raise TypeError(name)
    return record
