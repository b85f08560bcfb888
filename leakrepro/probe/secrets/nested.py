"""Finds the values that are nested under a name in a text, such as JSON, a repr or YAML.

The text may be cut off, or be escaped inside another, so no parser would take it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from .names import secrecy_of

# Any other call or index says where a value comes from, and does not hold it.
_CONSTRUCTOR = r"(?:dict|(?:\w{1,40}\.){,3}[A-Z]\w{,40})\((?=\s{,200}(?:\w{1,80} ?=|\{))"
OPENING = re.compile(rf"[\[{{(]|{_CONSTRUCTOR}")
_NAME = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{2,80})\\{,7}["']?\]?[ \t]{,80}[=:][ \t]{,80}"""
    rf"(?={OPENING.pattern})"
)
_TOKEN = re.compile(
    rf"(?P<open>{OPENING.pattern})|(?P<call>[\w.]{{1,200}}[\[(])|(?P<close>[\]}})])|(?P<comma>,)"
    r"""|(?:[rbu]?(?P<quote>\\{,7}["'])(?P<quoted>(?:\\.|[^\n\\]){,2000}?)(?:(?P=quote)|$)"""
    r"""|(?P<bare>[^\s"'\\,:=\[\]{}()]{1,2000}))(?P<link>[ ]?(?::|=(?![=,\]})])))?""",
    re.MULTILINE,
)
_YAML_LINE = re.compile(
    r"""^(?P<indent>[ ]*)(?P<dash>-[ ]+)?(?:["']?(?P<name>[\w.-]{1,80})["']?:(?:[ ]+|\r?$))?"""
    r"""["']?(?P<value>[^\r\n]*)""",
    re.MULTILINE,
)
# A bracket that is never closed must not take in all the rest of a log.
_LONGEST = 20_000
_LONGEST_NAME = 200


class Nested(NamedTuple):
    """One value below a name that hints at a secret."""

    # Dotted, from the outermost name that hints at a secret.
    name: str
    span: tuple[int, int]
    is_quoted: bool


def in_brackets(text: str) -> Iterator[Nested]:
    done = 0
    for found in _NAME.finditer(text):
        if found.start() >= done and secrecy_of(found["name"]):
            values, done = _bracket(text, found.end(), found["name"])
            yield from values


def in_indented_lines(text: str) -> Iterator[Nested]:
    above: list[tuple[int, str]] = []
    for line in _YAML_LINE.finditer(text):
        # A list's dashes may stand right below its name.
        depth = len(line["indent"]) + bool(line["dash"])
        while above and above[-1][0] >= depth:
            above.pop()
        name = _dotted(above[-1][1] if above else "", line["name"])
        value, start = line["value"].rstrip("\"' "), line.start("value")
        if value and above and (line["name"] or line["dash"]):
            yield Nested(name, (start, start + len(value)), False)
        elif not value and line["name"] and (above or secrecy_of(name)):
            above.append((depth, name))


def _bracket(text: str, start: int, name: str) -> tuple[list[Nested], int]:
    """The values in the bracket that opens at `start`, and where it ends."""
    values = []
    # For each open bracket: its name, and whether it holds values that have no key.
    around: list[tuple[str, bool]] = []
    key, end = None, start
    for token in _TOKEN.finditer(text, start, start + _LONGEST):
        outer, is_list = around[-1] if around else (name, True)
        end = token.end()
        if token["open"] or token["call"]:
            inner = _dotted(outer, key) if token["open"] and outer else ""
            around.append((inner, token["open"] in ("[", "(")))
            key = None
        elif token["close"] or token["comma"]:
            around, key = around[:-1] if token["close"] else around, None
        elif token["link"] and key is None:
            key = token["quoted"] or token["bare"]
        elif outer and (key or is_list or token["quote"]):
            span = token.span("quoted" if token["quote"] else "bare")
            values.append(Nested(_dotted(outer, key), span, bool(token["quote"])))
        if not around:
            break
    return values, end


def _dotted(outer: str, key: str | None) -> str:
    return f"{outer[:_LONGEST_NAME]}.{key}" if key else outer
