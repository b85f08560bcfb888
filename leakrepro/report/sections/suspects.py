"""The section on each leak's suspects: what is retained, what holds it and where it was made."""

from __future__ import annotations

from dataclasses import dataclass

from leakrepro import units
from leakrepro.analysis.results import Finding, Report, Suspect
from leakrepro.analysis.suspects.paths import write_path
from leakrepro.probe.heap.walk import GARBAGE, NATIVE
from leakrepro.probe.resources import RESOURCES
from leakrepro.report.sections.headlines import most_urgent_first

MAX_SHOWN = 3
TYPE_TITLES = ("type", "objects a step", "growth a step")
_UNREMARKABLE = ("", "dict", "list", "tuple", "set", "collections.OrderedDict")
_ROOTS = {NATIVE: "native code", GARBAGE: "unreachable cycle", "": "__main__"}


@dataclass(frozen=True)
class LeakDescription:
    heading: str
    # Each with a line that says how many there are, and how large.
    suspects: list[tuple[str, Suspect]]
    mends: list[str]
    unexplained: str | None
    # The cells under `TYPE_TITLES`.
    by_type: list[tuple[str, str, str]]

    def lines(self) -> list[str]:
        lines = [line for what, suspect in self.suspects for line in (what, *_details(suspect))]
        lines += [f"Mend: {mend}" for mend in self.mends]
        return [*lines, self.unexplained] if self.unexplained else lines


def leaks(report: Report) -> list[LeakDescription]:
    """A description of each inspected leak. Ranks that have the same leak share one."""
    alike: dict[str, list[Finding]] = {}
    for finding in most_urgent_first(report):
        if finding.explained is not None:
            alike.setdefault(finding.fingerprint, []).append(finding)
    return [_leak(findings) for findings in alike.values()]


def suspect_blocks(report: Report) -> list[tuple[str, list[str]]]:
    """A heading and its lines for each leak."""
    return [(leak.heading, leak.lines()) for leak in leaks(report)]


def links(suspect: Suspect) -> list[tuple[str, str]]:
    """A suspect's chain for drawing: pairs of an arrow's label and the box that it points to."""
    (root, kind), *steps = suspect.chain
    start = [("", _ROOTS.get(root) or root.strip(" .->")), *([("", kind)] if kind else [])]
    return start + [(step.rpartition(" -> ")[2], kind) for step, kind in steps]


def other_paths(suspect: Suspect) -> list[str]:
    """The further paths that must let go before a suspect is freed."""
    return list(dict.fromkeys(write_path(tuple(c)) for c in suspect.other_chains))[:MAX_SHOWN]


def _leak(findings: list[Finding]) -> LeakDescription:
    first = findings[0]
    who = units.name_ranks(finding.rank for finding in findings)
    where = f"in the workers of {who}" if first.process == "worker" else f"on {who}"
    shown = first.suspects[:MAX_SHOWN]
    explained = min(sum(suspect.share for suspect in shown), 1.0)
    rest = units.amount((1 - explained) * (first.per_step or first.per_second), first.resource)
    heading = RESOURCES[first.resource].suspects_heading
    return LeakDescription(
        f"{heading} {where} ({explained:.0%} of the growth)",
        [(_amount(suspect, first), suspect) for suspect in shown],
        list(dict.fromkeys(s.mend for s in shown if s.mend and s.share >= shown[0].share / 3)),
        f"unexplained: {1 - explained:.0%}, {rest} {_each(first)}" if explained < 0.9 else None,
        [
            (one.type, units.number(one.count_per_step), units.amount(one.per_step, first.resource))
            for one in first.by_type
        ],
    )


def _each(finding: Finding) -> str:
    return "a second" if finding.per_step is None else "a step"


def _amount(suspect: Suspect, finding: Finding) -> str:
    steps, each = (finding.stair.period, "a stair") if finding.stair else (1.0, _each(finding))
    what = " ".join(filter(None, [suspect.type, suspect.detail and f"({suspect.detail})"]))
    if suspect.count_per_step:
        count = suspect.count_per_step * steps
        is_whole = abs(round(count) - count) < count / 10
        what = f"{units.number(round(count) if is_whole else count)} x {what}"
    # Snapshots do not fall exactly on the stairs, so a stair's size comes from the share.
    size = suspect.share * finding.per_second if suspect.per_step is None else suspect.per_step
    size = suspect.share * finding.stair.size if finding.stair else size
    return f"{what}, {units.amount(size, finding.resource)} {each}"


def _details(suspect: Suspect) -> list[str]:
    lines = [f"  held by  {suspect.path}"] if suspect.path else []
    classes = [kind for _, kind in suspect.chain[:-1] if kind not in _UNREMARKABLE]
    classes = [kind for kind in classes if " " not in kind]  # the path already names a function
    if classes:
        lines.append(f"  through  {' > '.join(classes)}")
    lines += [f"  and by   {path}" for path in other_paths(suspect)]
    if suspect.kept_at:
        lines.append(f"  kept at  {suspect.kept_at}  {suspect.kept_by}")
    if suspect.origin:
        lines.append(f"  made at  {suspect.origin.site}  {suspect.origin.text}")
        if suspect.origin.library:
            lines.append(f"           in {suspect.origin.library}")
    elif suspect.sites:
        lines.append(f"  made at  {suspect.sites[0]}")
    return lines
