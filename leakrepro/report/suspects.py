"""The lines that say what a finding retains."""

from __future__ import annotations

from leakrepro import units
from leakrepro.analysis.results import Finding, Report, Suspect

MAX_SHOWN = 3
_UNREMARKABLE = ("", "dict", "list", "tuple", "set", "collections.OrderedDict")
_WHAT = {"fds": "Left open", "threads": "Left running", "gpu": "Retained on the GPU"}


def suspect_blocks(report: Report) -> list[tuple[str, list[str]]]:
    """A heading and its lines for each leak. Ranks that have the same leak share one."""
    alike: dict[str, list[Finding]] = {}
    for finding in report.findings:
        if finding.explained is not None:
            alike.setdefault(finding.fingerprint, []).append(finding)
    return [_block(findings) for findings in alike.values()]


def _block(findings: list[Finding]) -> tuple[str, list[str]]:
    first = findings[0]
    who = units.name_ranks(finding.rank for finding in findings)
    where = f"in the workers of {who}" if first.process == "worker" else f"on {who}"
    shown = first.suspects[:MAX_SHOWN]
    explained = min(sum(suspect.share for suspect in shown), 1.0)
    heading = f"{_WHAT.get(first.resource, 'Retained')} {where} ({explained:.0%} of the growth)"
    lines: list[str] = []
    for suspect in shown:
        lines += _lines(suspect, first)
    lines += [
        f"Mend: {mend}"
        for mend in dict.fromkeys(s.mend for s in shown if s.share >= shown[0].share / 3)
    ]
    if explained < 0.9:
        rest = units.amount((1 - explained) * (first.per_step or 0), first.resource)
        lines.append(f"unexplained: {1 - explained:.0%}, {rest} a step")
    return heading, lines


def _lines(suspect: Suspect, finding: Finding) -> list[str]:
    steps, each = (finding.stair.period, "a stair") if finding.stair else (1.0, "a step")
    what = " ".join(filter(None, [suspect.type, suspect.detail and f"({suspect.detail})"]))
    if suspect.count_per_step:
        count = suspect.count_per_step * steps
        is_whole = abs(round(count) - count) < count / 10
        what = f"{units.number(round(count) if is_whole else count)} x {what}"
    # Snapshots do not fall exactly on the stairs, so a stair's size comes from the share.
    size = suspect.share * finding.stair.size if finding.stair else suspect.per_step or 0
    lines = [f"{what}, {units.amount(size, finding.resource)} {each}"]
    if suspect.path:
        lines.append(f"  held by  {suspect.path}")
    classes = [kind for _, kind in suspect.chain[:-1] if kind not in _UNREMARKABLE]
    classes = [kind for kind in classes if " " not in kind]  # the path already names a function
    if classes:
        lines.append(f"  through  {' > '.join(classes)}")
    if suspect.origin:
        lines.append(f"  made at  {suspect.origin.site}  {suspect.origin.text}")
        if suspect.origin.library:
            lines.append(f"           in {suspect.origin.library}")
    elif suspect.sites:
        lines.append(f"  made at  {suspect.sites[0]}")
    return lines
