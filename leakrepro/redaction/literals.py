"""Finds the secrets that source code spells out. A name that only refers to one is no secret."""

from __future__ import annotations

import re
from collections.abc import Iterator

from leakrepro.probe.secrets.names import Secrecy, is_secret, secrecy_of
from leakrepro.probe.secrets.text import Span, shape_spans

_VALUE = r"""[rbu]?(?P<quote>["'])(?:(?:Basic|Bearer|Token) )?(?P<value>[^"'\n]+)(?P=quote)"""
_QUOTED = [
    re.compile(start + _VALUE)
    for start in (
        # name = "...", name: str = "...", "name": "..." and environ["NAME"] = "..."
        r"""(?<![\w-])(?P<name>[\w-]+)["']?\]?\s*(?::\s*[\w\[\] |]{1,40}=|[=:])\s*(?:\(\s*)?""",
        # getenv("NAME", "...") and setdefault("NAME", "...")
        r"""(?:env|get|default)\(\s*["'](?P<name>\w+)["'],\s*""",
        r"""["'](?P<name>--[\w-]+)["'],[^()]{0,200}?default\s*=\s*""",
        r"""(?P<name>auth)\s*=\s*\w*\([^(),]{1,80},\s*""",
    )
]
# In a URL or a connection string.
_IN_STRING = re.compile(r"""[?&;"'](?P<name>[\w-]+)=(?P<value>[^\s"'&;\\,(){}]+)""")
# A blank to fill in, a variable's name, a file's, or a sentence.
_STAND_IN = re.compile(
    r"[<\[{$%*/~].*|.*[{<].*|(?i:.*(your|xxx|dummy|example|changeme|placeholder).*)"
    r"|[A-Z]+(_[A-Z]+)+|.*\.(txt|json|ya?ml|pem|env)|.*\s.*"
)
_SHORTEST = 8
_SHORTEST_PASSWORD = 4


def literal_spans(code: str) -> Iterator[Span]:
    yield from shape_spans(code)
    for pattern in (*_QUOTED, _IN_STRING):
        for found in pattern.finditer(code):
            if _is_spelled_out(found["name"], found["value"]):
                yield found.span("value")


def _is_spelled_out(name: str, value: str) -> bool:
    secrecy = secrecy_of(name)
    shortest = _SHORTEST_PASSWORD if secrecy is Secrecy.PASSWORD else _SHORTEST
    return is_secret(name, value) and len(value) >= shortest and not _STAND_IN.fullmatch(value)
