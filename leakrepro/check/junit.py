"""Outcomes as JUnit XML."""

from __future__ import annotations

import re
import time
from collections import Counter
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from leakrepro.check.entry_runner import EntryOutcome
from leakrepro.check.wording import detail_lines, figures_line
from leakrepro.report.control_characters import one_line


def junit_xml(outcomes: Sequence[EntryOutcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    totals = {
        "name": "leakrepro",
        "tests": str(len(outcomes)),
        "failures": str(counts["failed"]),
        "errors": "0",
        "time": f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    }
    root = Element("testsuites", totals)
    stamp = time.strftime("%Y-%m-%dT%H:%M:%S")
    suite = SubElement(root, "testsuite", totals, skipped=str(counts["skipped"]), timestamp=stamp)
    for outcome in outcomes:
        name, seconds = one_line(outcome.name), f"{outcome.seconds:.3f}"
        case = SubElement(suite, "testcase", classname="leakrepro", name=name, time=seconds)
        details = detail_lines(outcome)
        if outcome.problems:
            message = one_line("; ".join(map(str, outcome.problems)))
            failure = SubElement(case, "failure", message=message, type=outcome.problems[0].kind)
            failure.text, details = "\n".join(details), []
        elif outcome.skipped:
            SubElement(case, "skipped", message=one_line(outcome.skipped))
        if outcome.report:
            SubElement(case, "system-out").text = "\n".join([figures_line(outcome), *details])
    indent(root)
    # XML has no way at all to write these two.
    text = re.sub("[\ufffe\uffff]", "\ufffd", tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'
