"""What is expected of a run, and the problems that are found where it differs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from leakrepro import units
from leakrepro.analysis.results import Finding, Report
from leakrepro.check.slopes_and_peaks import Figures
from leakrepro.experiment.judge import judge
from leakrepro.experiment.signature import Signature, of_fingerprint
from leakrepro.report.sections import headlines


@dataclass(frozen=True)
class Expectation:
    """The verdict, known leaks, failure and budgets that a suite or a case declares."""

    verdict: str = "clean"
    # Where a known leak is. None stands for every rank.
    ranks: Sequence[int] | None = None
    process: str = "main"
    # One of `resources` must leak there, and the `companions` may leak with it.
    resources: Sequence[str] = ("host", "gpu")
    companions: Sequence[str] = ()
    kind: str | None = None
    failure: Mapping[str, object] | None = None
    notes: Sequence[str] = ()
    # Fingerprints of leaks that must still be there, and of those that may be.
    accepted: Sequence[str] = ()
    tolerated: Sequence[str] = ()
    max_slope: float | None = None
    max_peak: float | None = None
    max_gpu_peak: float | None = None
    peak_to_twin: tuple[float | None, float | None] = (None, None)

    def accepted_findings(self, report: Report) -> list[Finding]:
        return judge([*map(of_fingerprint, (*self.accepted, *self.tolerated))], report).same


@dataclass(frozen=True)
class Problem:
    """One reason for a target to fail. Its kind is stored in the history and in JUnit files."""

    kind: str
    text: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.text}"


INCONCLUSIVE, NEW_LEAK, TIMEOUT = "inconclusive", "new leak", "timeout"


def find_problems(
    expected: Expectation, report: Report, figures: Figures, twin: Figures | None = None
) -> list[Problem]:
    """Every way in which the run differs from what is expected. `twin` is its fixed twin's run."""
    if problems := list(_ending(expected, report)):
        # What a job that was cut short lacks says nothing, but the leak that it has may be why.
        return problems + [one for one in _leaks(expected, report) if one.kind == NEW_LEAK]
    problems = [*_leaks(expected, report), *_budgets(expected, figures)]
    if any(problem.kind == INCONCLUSIVE for problem in problems):
        return problems
    kinds = {note.kind for note in report.notes}
    problems += [Problem("missing note", kind) for kind in expected.notes if kind not in kinds]
    return [*problems, *_unmeasured(expected, figures), *_against_twin(expected, figures, twin)]


def describe_leaks(report: Report, findings: Sequence[Finding]) -> Iterator[str]:
    """A line for each leak, with its ranks, rate, holder and line."""
    alike: dict[str, list[Finding]] = {}
    for finding in findings:
        alike.setdefault(finding.fingerprint, []).append(finding)
    for fingerprint, group in alike.items():
        text = headlines.headline(replace(report, verdict="leak", findings=group, ranks=[]))
        for suspect in group[0].suspects[:1]:
            text += f"; {suspect.type}" + (f" held by {suspect.path}" if suspect.path else "")
            text += f", made at {suspect.sites[0]}" if suspect.sites else ""
        yield f"{text} (fingerprint {fingerprint})"


def _ending(expected: Expectation, report: Report) -> Iterator[Problem]:
    failure, wanted = report.failure, expected.failure
    words = ", ".join(f"{key} {value}" for key, value in (wanted or {}).items())
    if failure is None:
        if wanted:
            yield Problem("missing failure", f"it ran to its end; expected {words}")
    elif not wanted:
        yield Problem(failure.kind, headlines.failure_line(failure))
    elif any(getattr(failure, key) != value for key, value in wanted.items()):
        seen = f"{failure.kind}, {failure.process}, {headlines.failure_line(failure)}"
        yield Problem("wrong failure", f"{seen}; expected {words}")


def _leaks(expected: Expectation, report: Report) -> Iterator[Problem]:
    def leaks_of(resources: Sequence[str]) -> list[Finding]:
        return judge([Signature(one, expected.process) for one in resources], report).same

    lacking = [
        f"fingerprint {fingerprint} was not seen; if it is mended, take it out of accept"
        for fingerprint in expected.accepted
        if not judge([of_fingerprint(fingerprint)], report).same
    ]
    accepted = expected.accepted_findings(report)
    new = [finding for finding in report.findings if finding not in accepted]
    surprises = []
    if expected.verdict == "leak":
        ranks = expected.ranks or [rank.rank for rank in report.ranks]
        known = leaks_of(expected.resources)
        allowed = known + leaks_of(expected.companions) if known else []
        explained = [finding for finding in allowed if finding.rank in ranks]
        astray = [finding for finding in known if finding.rank not in ranks and finding in new]
        new = [finding for finding in new if finding not in explained + astray]
        surprises += [
            Problem("wrong rank", f"expected on {units.name_ranks(ranks)} alone, but {text}")
            for text in describe_leaks(report, astray)
        ]
        quiet = set(ranks) - {finding.rank for finding in known}
        if quiet and not astray:
            who = "the workers of " * (expected.process == "worker") + units.name_ranks(quiet)
            lacking.append(
                f"no {expected.resources[0]} leak in {who}; if it is mended, expect clean"
            )
        others = {f.kind for f in known} - {expected.kind}
        if expected.kind and others:
            found = " and ".join(sorted(others))
            surprises.append(Problem("wrong kind", f"it is {found}, not {expected.kind}"))

    surprises += [Problem(NEW_LEAK, text) for text in describe_leaks(report, new)]
    yield from surprises
    has_its_leak = expected.verdict == "leak" and not lacking
    shapes = {series.shape for rank in report.ranks for series in rank.series}
    is_as_declared = expected.verdict == "undecided" and "unsettled" in shapes
    if report.advice and not has_its_leak and not is_as_declared:
        if not surprises:
            yield Problem(INCONCLUSIVE, report.advice[0])
    else:
        yield from (Problem("known leak vanished", text) for text in lacking)


def _budgets(expected: Expectation, figures: Figures) -> Iterator[Problem]:
    def over(owner: str, what: str, value: float, budget: float, unit: str = "") -> Problem:
        amounts = f"{units.size(value)}{unit}, and max_{what} is {units.size(budget)}{unit}"
        return Problem("over budget", f"{owner} {amounts}")

    if expected.max_slope is not None and figures.steps:
        for one in figures.slopes:
            if not one.is_count and one.lasts and one.value - one.margin > expected.max_slope:
                owner = f"{one.owner} {one.resource} slope is"
                yield over(owner, "slope", one.value, expected.max_slope, "/step")
    for resource, key, budget in _peak_budgets(expected):
        peak = figures.peak(resource)
        if peak and peak.value > budget:
            yield over(f"{peak.owner} {resource} peak is", key, peak.value, budget)


def _unmeasured(expected: Expectation, figures: Figures) -> Iterator[Problem]:
    """A problem for each budget that could not be measured, so that it does not pass silently."""
    if expected.max_slope is not None and not figures.steps:
        yield Problem("not measured", "max_slope is by the step, and none was seen; give step_at")
    for resource, key, _ in _peak_budgets(expected):
        if figures.peak(resource) is None:
            yield Problem("not measured", f"max_{key} is given, but there is no {resource} peak")


def _peak_budgets(expected: Expectation) -> list[tuple[str, str, float]]:
    budgets = (("host", "peak", expected.max_peak), ("gpu", "gpu_peak", expected.max_gpu_peak))
    return [(resource, key, budget) for resource, key, budget in budgets if budget is not None]


def _against_twin(
    expected: Expectation, figures: Figures, twin: Figures | None
) -> Iterator[Problem]:
    lowest, highest = expected.peak_to_twin
    if lowest is None and highest is None:
        return
    resource = "gpu" if figures.peak("gpu") else "host"
    own, twins = figures.peak(resource), twin and twin.peak(resource)
    if not (own and twins):
        yield Problem("not measured", "its twin gave no peak to compare with")
        return
    ratio = own.value / twins.value
    if (lowest and ratio < lowest) or (highest and ratio > highest):
        bound = f"at least {lowest:g}" if lowest and ratio < lowest else f"at most {highest:g}"
        text = f"{units.size(own.value)} is {ratio:.2f} times its twin's; expected {bound}"
        yield Problem("wrong peak", text)
