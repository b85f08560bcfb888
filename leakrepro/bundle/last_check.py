"""Runs a secret scanner over what is about to be zipped, whichever way it got there."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from leakrepro.bundle.sources import is_binary
from leakrepro.errors import UsageError
from leakrepro.record.samples import SAMPLE_STARTS
from leakrepro.redaction.scanner import scanner_spans


def refuse_secrets(stage: Path, excused: Collection[str]) -> None:
    for path in sorted(path for path in stage.rglob("*") if path.is_file()):
        content = path.read_bytes()
        for number, raw in enumerate([] if is_binary(content) else content.split(b"\n"), start=1):
            if path.suffix == ".jsonl" and raw.startswith(SAMPLE_STARTS):
                continue
            line = raw.decode(errors="replace")
            found = (line[start:end] for start, end in scanner_spans(line))
            if key := next((k for k in found if not any(k in one for one in excused)), None):
                raise UsageError(
                    f"the bundle's {path.relative_to(stage)}:{number} would hold what looks like a "
                    f"key ({key[:4]}...), so no bundle was written; take it out of the job's "
                    "names and arguments, and run again"
                )
