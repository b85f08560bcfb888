"""Copies a run's journals without what is private. All of a bundle's reports come from the copy."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakrepro.bundle.privacy import Scrubber
from leakrepro.launch.run_header import TUNING_VARIABLES
from leakrepro.record.run import Run
from leakrepro.redaction.redactor import Redactor

PROJECT = "/project"
_SAMPLE = re.compile(rb'(\[|\{"kind":"span","row":\[)([-+.,\de\[\]}]|null|"min":|"max":)*')
_INSTALLED = re.compile(r"""(?<![^\s"'(])/[^\s"']*/(site|dist)-packages/""")
_HOSTS = re.compile(
    r"(?i)(?:rdzv.endpoint|master.addr|local.addr|main.process.ip|nodelist|-hosts?)[= ]([\w.,:-]+)"
)
# Their values are the format's own words, which a user's name may happen to equal.
_VOCABULARY = ("kind", "role", "names", "framework", "mode")
# These hold command lines, where the rest is code and names.
_COMMAND_LINES = ("args", "command", "target")
_PRIVATE = ("identity", "search_path", "python", "source")


def identities(run: Run) -> list[dict[str, str]]:
    launches = [node.journal.header.launch for node in run.nodes]
    commands = (" ".join(one.command or one.args) for one in launches)
    hosts = [
        host for text in commands for hosts in _HOSTS.findall(text) for host in hosts.split(",")
    ]
    named = [{"host": host.partition(":")[0]} for host in hosts]
    return [*(launch.identity for launch in launches), *named]


def copy_samples(
    run: Run, destination: Path, base: Path | None, packages: Mapping[str, str], redactor: Redactor
) -> None:
    """Copies the journals, but not the logs. Of what is installed, only `packages` are named."""
    folders = [base, *(Path(node.journal.header.cwd) for node in run.nodes)]
    scrub = Scrubber(identities(run), dict.fromkeys(filter(None, folders), PROJECT), redactor)
    for journal in run.journals:
        copy = destination / journal.path.parent.name / scrub(journal.path.name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        lines = journal.path.read_bytes().splitlines()
        copy.write_bytes(b"".join(_line(line, scrub, packages) + b"\n" for line in lines))


def _line(line: bytes, scrub: Scrubber, packages: Mapping[str, str]) -> bytes:
    """Works on the plain JSON, so that a kind or a field that has no type is masked as well."""
    if _SAMPLE.fullmatch(line):
        return line
    try:
        record = json.loads(line)
    except ValueError:
        return b"damaged"  # still no record, so the report still has its note
    if isinstance(record, dict) and record.get("kind") == "header":
        _trim(record, packages)
    if isinstance(record, dict) and record.get("kind") == "secrets":
        record["places"] = []
    return json.dumps(_scrubbed(record, scrub), separators=(",", ":")).encode()


def _trim(header: dict[str, Any], packages: Mapping[str, str]) -> None:
    header.pop("executable", None)
    if variables := header.get("variables"):
        header["variables"] = {k: v for k, v in variables.items() if k in TUNING_VARIABLES}
    if launch := header.get("launch"):
        header["launch"] = {k: v for k, v in launch.items() if k not in _PRIVATE}
        header["launch"]["packages"] = dict(packages)


def _scrubbed(value: Any, scrub: Scrubber, key: str = "") -> Any:
    if key in _VOCABULARY:
        return value
    if isinstance(value, list):
        return [_scrubbed(item, scrub, key) for item in value]
    if isinstance(value, dict):
        return {
            name if name.isidentifier() else scrub(name): _scrubbed(item, scrub, name)
            for name, item in value.items()
        }
    if not isinstance(value, str):
        return value
    redactor = scrub.redactor
    is_output = key in ("message", "traceback")
    mask = (
        redactor.output if is_output else redactor.text if key in _COMMAND_LINES else redactor.code
    )
    return scrub(mask(_INSTALLED.sub("/site-packages/", value)))
