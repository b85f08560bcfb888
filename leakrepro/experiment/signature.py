"""What is known of a leak, and the one rule for whether another is the same."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from leakrepro.analysis.results import Finding, Suspect
from leakrepro.experiment.rates import BETWEEN_MACHINES
from leakrepro.record.events import Chain

# A path's variables and attributes: not its keys, nor the functions that it passes through.
_NAME = re.compile(r"(?<![\w'<])[^\W\d]\w*(?![\w'>(])")
_PLUMBING = ("self", "grad_fn")


@dataclass(frozen=True)
class Signature:
    """What identifies a leak. None, or an empty value, stands for what is not known."""

    resource: str
    process: str | None = None
    device: str | None = None
    fingerprint: str | None = None
    # The class that is retained.
    type: str | None = None
    # Per step, or per second where there were no steps.
    rate: float = 0.0

    # The rest is known only from a suspect's path. There, class names are bare, since inlining
    # moves a class from its module.
    mechanism: str | None = None
    # The class that multiplies or swells, and the last name on the way to it.
    member: str = ""
    holder: str = ""
    names: frozenset[str] = frozenset()
    classes: frozenset[str] = frozenset()
    # The lines that made it.
    lines: frozenset[int] = frozenset()
    # Known from snapshots, which also list every class inside. A report gives only the heaviest.
    is_bounded: bool | None = None

    def matches(self, other: Signature) -> bool:
        """Whether `other` is this leak, by the best evidence that both have."""
        if not self.resource:
            return self.fingerprint == other.fingerprint
        places = ((self.process, other.process), (self.device, other.device))
        if self.resource != other.resource or not all(_agree(*pair) for pair in places):
            return False
        if self.mechanism is not None:
            is_held_alike = self.mechanism == other.mechanism and self.is_held_as(other)
            if other.is_bounded is None:
                return is_held_alike
            return (
                is_held_alike
                and bool(self.is_bounded) == other.is_bounded
                and self.type in other.classes
            )
        if self.type and self.fingerprint and self.fingerprint == other.fingerprint:
            return True
        # Another version of a library may hold it by another path, or a snapshot may be missing.
        has_its_rate = not self.rate or BETWEEN_MACHINES.is_same(self.rate, other.rate)
        return _agree(self.type, other.type) and has_its_rate

    def is_held_as(self, other: Signature) -> bool:
        """Whether the same class grows under the same name, allowing for a prefix from inlining."""
        named = not self.holder or any(name.endswith(self.holder) for name in other.names)
        return named and self.member in other.classes

    def is_in(self, finding: Finding) -> bool:
        if self.mechanism is None:
            return self.matches(of_finding(finding))
        return any(self.matches(of_suspect(one, finding.resource)) for one in finding.suspects)


def of_fingerprint(fingerprint: str) -> Signature:
    """A leak that a user names by its fingerprint, as in `check --accept`. Only that matches."""
    return Signature(resource="", fingerprint=fingerprint)


def of_finding(finding: Finding) -> Signature:
    return Signature(
        resource=finding.resource,
        process=finding.process,
        device=finding.device,
        fingerprint=finding.fingerprint,
        type=finding.suspects[0].type if finding.suspects else None,
        rate=finding.per_step or finding.per_second,
    )


def of_suspect(suspect: Suspect, resource: str, script: str = "") -> Signature:
    """A suspect's signature, with the lines in `script` that made or keep it."""
    chain = tuple((step, kind) for step, kind in suspect.chain)
    # A report does not say where in the path growth begins. It is nearly always the first item.
    first_item = next((at + 1 for at, (step, _) in enumerate(chain) if "[*]" in step), len(chain))
    point = chain[:1] if chain and chain[0][0].startswith("<") else chain[:first_item]
    places = (site.rpartition(":") for site in (*suspect.sites, suspect.kept_at or ""))
    lines = frozenset(int(number) for name, _, number in places if name and name == script)
    leak = of_path(resource, suspect.mechanism, point, [chain], suspect.type)
    return replace(leak, rate=suspect.per_step or 0.0, lines=lines)


def of_path(
    resource: str, mechanism: str, point: Chain, inside: list[Chain], kind: str
) -> Signature:
    """The signature of a holder: `point` leads to what multiplies, `inside` to all that grows."""
    return Signature(
        resource=resource,
        mechanism=mechanism,
        type=_bare(kind),
        member=_bare(point[-1][1] if point else kind),
        holder=next(reversed(_names(point)), ""),
        names=frozenset(name for chain in inside for name in _names(chain)),
        classes=frozenset({_bare(kind), *(_bare(one) for chain in inside for _, one in chain)}),
    )


def _agree(one: str | None, other: str | None) -> bool:
    return one == other or not (one and other)


def _names(chain: Chain) -> list[str]:
    found = (name for step, _ in chain for name in _NAME.findall(step))
    return [name for name in found if name not in _PLUMBING]


def _bare(kind: str) -> str:
    """A class or function's last name. A method may become a function when it is inlined."""
    return re.split(r"[. ]", kind)[-1]
