"""Reads a project's files for a bundle. Secrets in settings are masked; one in code stops it."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from leakrepro.bundle.privacy import Scrubber
from leakrepro.bundle.project import ChosenFiles
from leakrepro.errors import UsageError
from leakrepro.redaction import settings_files
from leakrepro.redaction.redactor import Redactor
from leakrepro.report.render.text import shortest


@dataclass
class Sources:
    contents: dict[Path, bytes] = field(default_factory=dict)
    # The lines that were changed to keep something private.
    changed: list[tuple[Path, int]] = field(default_factory=list)
    # What looks like a secret, on the lines that the user says hold none.
    excused: set[str] = field(default_factory=set)


def read_sources(
    project: ChosenFiles, entry: Path, scrub: Scrubber, harmless: Collection[str]
) -> Sources:
    """Reads and masks the files. One that cannot be masked moves to the project's `left_out`."""
    sources, refused = Sources(), []
    allowed = set(map(os.path.abspath, harmless))
    for path in sorted(project.places, key=lambda path: (path != entry, project.places[path])):
        content = path.read_bytes()
        text = safe = content.decode(errors="surrogateescape")
        is_code = path.suffix == ".py" or path == entry
        if is_code:
            for start, end in sorted(scrub.redactor.source_spans(text)):
                line = text.count("\n", 0, start) + 1
                if f"{path}:{line}" in allowed:
                    sources.excused.add(text[start:end])
                else:
                    refused.append(f"{shortest(str(path))}:{line}")
        elif not is_binary(content):
            try:
                safe = _masked(path, text, scrub.redactor, path in project.included)
            except settings_files.UnreadableSettings as reason:
                project.left_out[path] = str(reason)
                del project.places[path]
                continue
        safe = scrub(safe)
        before, after = (one.removeprefix("\ufeff").split("\n") for one in (text, safe))
        for index, (old, new) in enumerate(zip(before, after)):
            if new != old and not is_code and f"{path}:{index + 1}" in allowed:
                after[index] = scrub.without_names(old)
                sources.excused.add(old)
            if after[index] != old:
                sources.changed.append((path, index + 1))
        safe = text if before == after else "\n".join(after)
        if safe != text and is_binary(content):
            raise UsageError(
                f"{shortest(str(path))} holds a secret, or a private path or name, and is not text "
                "that can be changed; bundle without it"
            )
        sources.contents[path] = safe.encode(errors="surrogateescape")
    if refused := list(dict.fromkeys(refused)):
        more = f" (and so do {', '.join(refused[1:6])})" if refused[1:] else ""
        raise UsageError(
            f"{refused[0]} seems to hold a secret{more}, so no bundle was written; "
            f"read it from the environment instead, or give --not-secret {refused[0]}"
        )
    return sources


def is_binary(content: bytes) -> bool:
    return b"\0" in content


def _masked(path: Path, text: str, redactor: Redactor, is_asked_for: bool) -> str:
    try:
        if path.suffix.lower() in settings_files.SUFFIXES:
            return settings_files.SettingsFile(path).redacted(redactor)
    except settings_files.UnreadableSettings:
        if not is_asked_for:
            raise
    return redactor.text(text)
