"""Masks the secrets in a report's quotations of the job. Fingerprints are made before this."""

from __future__ import annotations

from dataclasses import replace

from leakrepro.analysis.results import Failure, Report, Suspect
from leakrepro.redaction.redactor import Redactor


def redacted(report: Report, mask: Redactor) -> Report:
    return replace(
        report,
        failure=report.failure and _failure(report.failure, mask),
        findings=[
            replace(finding, suspects=[_suspect(one, mask) for one in finding.suspects])
            for finding in report.findings
        ],
        notes=[replace(note, reason=mask.output(note.reason)) for note in report.notes],
        advice=list(map(mask.code, report.advice)),
    )


def _failure(failure: Failure, mask: Redactor) -> Failure:
    return replace(
        failure,
        message=mask.output(failure.message),
        traceback=failure.traceback and mask.output(failure.traceback),
        evidence=list(map(mask.output, failure.evidence)),
        stacks=[replace(stack, text=mask.code(stack.text)) for stack in failure.stacks],
    )


def _suspect(suspect: Suspect, mask: Redactor) -> Suspect:
    origin = suspect.origin
    return replace(
        suspect,
        path=suspect.path and mask.code(suspect.path),
        chain=_chain(suspect.chain, mask),
        other_chains=[_chain(chain, mask) for chain in suspect.other_chains],
        origin=origin and replace(origin, text=mask.code(origin.text)),
        detail=suspect.detail and mask.code(suspect.detail),
        kept_by=suspect.kept_by and mask.code(suspect.kept_by),
        mend=mask.code(suspect.mend),
    )


def _chain(chain: list[tuple[str, str]], mask: Redactor) -> list[tuple[str, str]]:
    return [(mask.code(step), kind) for step, kind in chain]
