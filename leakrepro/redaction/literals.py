"""Finds the secrets that a fragment of code spells out. A name that refers to one is no secret."""

from __future__ import annotations

import re
from collections.abc import Iterator

from leakrepro.probe.secrets.generated_text import looks_generated
from leakrepro.probe.secrets.names import Secrecy, is_secret, secrecy_of
from leakrepro.probe.secrets.nested import in_brackets
from leakrepro.probe.secrets.text import Span, named_secrets, shape_spans

_VALUE = (
    r"""[rbu]?(?P<quote>"{3}|'{3}|["'])(?:(?:Basic|Bearer|Token) )?"""
    r"""(?P<value>(?:(?!(?P=quote))[^\n]){1,2000})(?P=quote)"""
)
_QUOTED = [
    re.compile(start + _VALUE)
    for start in (
        # name = "...", name: str = "...", "name": "..." and environ["NAME"] = "..."
        r"""(?<![\w-])(?P<name>[\w-]+)["']?\]?\s*(?::\s*[\w\[\] |]{1,40}=|[=:])\s*(?:\(\s*)?""",
        # getenv("NAME", "...") and setdefault("NAME", "...")
        r"""(?:env|get|default)\(\s*["'](?P<name>\w+)["'],\s*""",
        r"""["'](?P<name>--[\w-]+)["'],[^()]{0,200}?default\s*=\s*""",
        # A flag and its value, in a list of arguments.
        r"""(?<!\()["'](?P<name>--[\w-]+)["'],\s*(?!["']-)""",
        r"""(?P<name>auth)\s*=\s*\w*\([^(),]{1,80},\s*""",
    )
]
_STRING = re.compile(r"""(["'])(?P<text>(?:\\.|(?!\1)[^\\\n]){1,2000})\1|(?P<comment>#.*)""")
# A blank to fill in, a variable's name, or a file's.
_PLACEHOLDER = re.compile(
    r"^[<\[{$%*/~]|\{[^{}]*(\}|[\[(]$)|<[^<>]*>|\.\.\."
    r"|(?i:your|xxx|dummy|example|changeme|placeholder)|^[A-Z]+(_[A-Z]+)+$|\.(txt|json|ya?ml|pem|env)$"
)
# A message speaks of a secret, and is punctuated.
_MESSAGE = re.compile(r"(?i)pass(word|phrase)|secret|token|\bkey|[.:?] ?$|\n")
_MAY_BE_A_PHRASE = re.compile(r"(?i)(secret|pass\w*|pwd?)$")
_MIXTURE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?![\w.]*[._][\w.]*$).{6}")
# What documents a parameter, or passes one on.
_NO_PASSWORD = re.compile(
    r"(?i)str|string|bytes|optional|required|todo|(\w+\.)*([a-z]+_)*(pass(word|wd)?|pwd?|secret)"
)
_SEPARATORS = ("?", "&", ";")
_SHORTEST = 8
_SHORTEST_PASSWORD = 4


def literal_spans(code: str) -> Iterator[Span]:
    yield from shape_spans(code)
    yield from _assigned_spans(code)
    for found in _STRING.finditer(code):
        group, find = ("comment", comment_spans) if found["comment"] else ("text", string_spans)
        at = found.start(group)
        yield from ((at + start, at + end) for start, end in find(found[group]))


def string_spans(text: str) -> Iterator[Span]:
    """The secrets in a string, which may be a connection string, a command, JSON or prose."""
    yield from _assigned_spans(text)
    is_one_line = "\n" not in text.strip()
    for name, link, (start, end) in named_secrets(text):
        value, before = text[start:end], text[: start - len(name + link)][-1:]
        is_setting = link == "=" and (before in _SEPARATORS or (is_one_line and before in " "))
        is_plain = is_setting and not _NO_PASSWORD.fullmatch(value)
        if (is_plain or _looks_like_a_key(value)) and is_spelled_out(name, value):
            yield start, end


def comment_spans(comment: str) -> Iterator[Span]:
    yield from _assigned_spans(comment)
    last = len(comment.rstrip())
    for name, link, (start, end) in named_secrets(comment):
        value = comment[start:end]
        is_noted = secrecy_of(name) is Secrecy.PASSWORD and ":" in link and end == last
        is_plain = is_noted and not _NO_PASSWORD.fullmatch(value)
        if (is_plain or _looks_like_a_key(value)) and is_spelled_out(name, value):
            yield start, end


def is_spelled_out(name: str, value: str) -> bool:
    """Whether `value` is itself a secret, and not a placeholder or a message about one."""
    shortest = _SHORTEST_PASSWORD if secrecy_of(name) is Secrecy.PASSWORD else _SHORTEST
    if len(value) < shortest or not is_secret(name, value) or is_placeholder(value):
        return False
    if len(value.split()) == 1:
        return True
    if _MAY_BE_A_PHRASE.search(name) and secrecy_of(name) >= Secrecy.CERTAIN:
        return looks_generated(value) or not _MESSAGE.search(value)
    return looks_generated(value) and not _MESSAGE.search(value)


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.search(value))


def _assigned_spans(code: str) -> Iterator[Span]:
    for pattern in _QUOTED:
        for found in pattern.finditer(code):
            if is_spelled_out(found["name"], found["value"]):
                yield found.span("value")
    for name, (start, end), is_quoted in in_brackets(code):
        if is_quoted and is_spelled_out(name, code[start:end]):
            yield start, end


def _looks_like_a_key(value: str) -> bool:
    """Whether a value is neither prose nor an expression, such as `args.password2`."""
    return looks_generated(value) or bool(_MIXTURE.match(value))
