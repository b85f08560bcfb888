"""Finds the lines of a source or configuration file that seem to spell out a secret."""

from __future__ import annotations

import re

from leakrepro.bundle.privacy import secrets_in_environment
from leakrepro.launch.secrets import has_secret_shape, is_secret_name, looks_random

_VALUE = r"""[rbu]?(?P<quote>["'])(?P<value>[^"'\n]+)(?P=quote)"""
_QUOTED = [
    re.compile(start + _VALUE)
    for start in (
        # name = "...", name: str = "...", "name": "..." and environ["NAME"] = "..."
        r"""(?<![\w-])(?P<name>[\w-]+)["']?\]?\s*(?::\s*[\w\[\] |]{1,40}=|[=:])\s*(?:\(\s*)?""",
        # getenv("NAME", "...") and setdefault("NAME", "...")
        r"""(?:env|get|default)\(\s*["'](?P<name>\w+)["'],\s*""",
        r"""["'](?P<name>--[\w-]+)["'],[^()]{0,200}?default\s*=\s*""",
    )
]
_BARE = re.compile(r"(?m)^[\s-]{0,40}(?P<name>[\w.-]+) *[=:] *(?P<value>[^\s\"'#]+) *(?:#.*)?$")
_IN_URL = re.compile(r"[?&](?P<name>[\w-]+)=(?P<value>[\w%.+/-]+)")
# A blank to fill in, a variable's name, a file's, or a sentence.
_STAND_IN = re.compile(
    r"[<\[{$%*/~].*|.*[{<].*|(?i:.*(your|xxx|dummy|example|changeme|placeholder).*|none|null|true|false)"
    r"|[A-Z]+(_[A-Z]+)+|.*\.(txt|json|ya?ml|pem|env)|.*\s.*"
)
_SHORTEST = 8
_SHORTEST_PASSWORD = 4


def secret_lines(text: str, is_python: bool) -> list[int]:
    known = secrets_in_environment()
    lines = {
        number
        for number, line in enumerate(text.split("\n"), start=1)
        if has_secret_shape(line) or any(secret in line for secret in known)
    }
    for pattern in [*_QUOTED, _IN_URL, *([] if is_python else [_BARE])]:
        lines |= {
            text.count("\n", 0, found.start("value")) + 1
            for found in pattern.finditer(text)
            if _is_secret(found["name"], found["value"])
        }
    return sorted(lines)


def _is_secret(name: str, value: str) -> bool:
    if name.lower().endswith("key") and looks_random(value):
        return True
    shortest = _SHORTEST_PASSWORD if "passw" in name.lower() else _SHORTEST
    return is_secret_name(name) and len(value) >= shortest and not _STAND_IN.fullmatch(value)
