"""Finds the secrets in a message, a URL, a connection string or a list of arguments."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from .generated_text import looks_generated, looks_random
from .names import Secrecy, is_secret, is_secret_name, secrecy_of
from .nested import OPENING, in_brackets, in_indented_lines

MASK = "***"

Span = tuple[int, int]

_KNOWN_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|sk-(?=[\w-]*\d)[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{20,}"
    r"|github_pat_\w{20,}|glpat-[\w-]{16,}|wandb_v1_\w{20,}|xox[abprs]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\sA-Za-z0-9+/=]|\\n)*"
    # People leave "@" and "/" unescaped in a URL's password. Digits and a "/" are a port.
    r"|(?<=://)[^\s/:'\"]{,200}:(?!(?i:pass(word)?|pwd|token)@|[$%<]\w+>?@|\*+@|\d+[/,]"
    r"|\$?\{[^\s@]{,200}\}[@/,])"
    r"[^\s'\"\\@]{1,200}(?:@[^\s'\"\\,]{,200})?(?=@)"
    r"|(?<![\w.:/-])[\w.-]{1,64}:(?!\*+@)[^\s/:@'\"{}]{1,200}(?=@(?:tcp\(|[\w.-]+:\d{2,5}\b))"
    # Oracle's user/password@address. With no port, it could be a model and its revision.
    r"|(?<![\w./-])\w{1,64}/(?!pass(word)?@|\*+@|[${%<])[^\s/@'\"]{1,200}"
    r"(?=@(?://|\((?i:description)|[\w.-]{1,200}:\d{2,5}\b))"
    r"|(?<=Bearer )(?=\S{,200}\d)[\w.~+/=-]{8,}|(?<=hooks\.slack\.com/services/)[\w/]+"
    # A Telegram bot's.
    r"|(?<=/bot)\d+:[\w-]{8,}|(?<![\w:])\d{8,10}:AA[\w-]{30,}"
)
# A token may stand in a URL in place of the user.
_URL_USER = re.compile(r"(?<=://)[\w.~%-]+(?=:?@)")
# Whoever knows the path of a webhook may post to it.
_WEBHOOK = re.compile(r"://[\w.:/-]{,200}?(?<![a-z])(?:web)?hooks?[\w.-]{,80}/([\w@/.~-]+)")
# `--name value`, `name=value` and `"name": "value"`, wherever they stand in a text.
_NAME = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{2,80})(?P<link>\\{,7}["']?\]?[ \t]*[=:][ \t]*|\ (?!-))"""
)
_SCHEME = r"(?:(?i:basic|bearer|token|digest)\ )?"
_QUOTED = re.compile(
    rf"""b?(?P<quote>\\{{,7}}["']){_SCHEME}(?P<value>(?:\\.|\\$|[^\n\\]){{,2000}}?)"""
    r"(?=(?P=quote)|$)",
    re.MULTILINE,
)
_BRACED = re.compile(r"(?<==)\{(?P<value>[^\n}\"']{1,200})\}")
_WORD = re.compile(rf"""{_SCHEME}(?P<value>[^\s"'&,;\\(){{}}\[\]<>]{{1,2000}})""")
# A password may hold any mark. One that separates settings ends it only if another follows.
_PASSWORD = re.compile(
    r"""(?P<value>(?:[^\s"'&,;\\]"""
    r"""|[&,;](?![\s"'\\]|$|(?:[A-Za-z]{3,20}\ ){,2}[\w.-]{1,40}\ ?[=:])){1,200})"""
)
_BRACKETS = {")": "(", "]": "[", "}": "{", ">": "<"}
_AFTER_A_WORD = re.compile(r"(?<=[A-Za-z] )[A-Za-z]+:? ")
_SETTING = re.compile(r"([\w.+/@-]+)=(.+)", re.DOTALL)
# `NAME value`, as yacs and `aws configure set` take it.
_BARE_NAME = re.compile(r"[A-Z]\w*|\w+([.-]\w+)+|\w+_\w+")
_DIGEST_NAME = re.compile(
    r"(rev|revision|commit|hash|sha\d*|md5|checksum|digest|id)$", re.IGNORECASE
)
_LOGIN_FLAG = re.compile(r"-u|--(user|login)")


def shape_spans(text: str) -> Iterator[Span]:
    """Finds the secrets that need no name: known kinds of token, and passwords in URLs."""
    yield from (found.span() for found in _KNOWN_SHAPES.finditer(text))
    yield from (found.span() for found in _URL_USER.finditer(text) if looks_generated(found[0]))
    yield from (found.span(1) for found in _WEBHOOK.finditer(text) if looks_generated(found[1]))


def has_secret_shape(text: str) -> bool:
    return any(shape_spans(text))


def text_spans(text: str) -> Iterator[Span]:
    """Finds the secrets in a text in which each is one word among others."""
    yield from shape_spans(text)
    yield from (span for _, _, span in named_secrets(text))
    for name, (start, end), _ in (*in_brackets(text), *in_indented_lines(text)):
        if is_secret(name, text[start:end]):
            yield start, end


def named_secrets(text: str) -> Iterator[tuple[str, str, Span]]:
    """Finds each secret that follows its name: the name, the link between them, and its span."""
    for found in _NAME.finditer(text):
        name, link = found["name"], found["link"]
        secrecy = secrecy_of(name)
        span = _value_at(text, found.end(), secrecy) if secrecy else None
        if span is None or not is_secret(name, value := text[span[0] : span[1]]):
            continue
        if link == " ":
            is_prose = not name.startswith("-")
        else:  # "unexpected token: foo" and "backward pass: foo", but not "wrong password: foo"
            is_in_sentence = bool(_AFTER_A_WORD.match(text, found.start()))
            is_prose = is_in_sentence and "=" not in link and "passw" not in name.lower()
        if not is_prose or looks_generated(value):
            yield name, link, span


def _value_at(text: str, start: int, secrecy: Secrecy) -> Span | None:
    """The span of the value that starts here.

    None for a placeholder, and for a list or a mapping, whose values are judged one by one.
    """
    if quoted := _QUOTED.match(text, start):
        return quoted.span("value")
    if braced := _BRACED.match(text, start):
        is_mapping = ":" in braced["value"] and secrecy is not Secrecy.PASSWORD
        return None if is_mapping or braced["value"].isidentifier() else braced.span("value")
    if OPENING.match(text, start) and (secrecy is not Secrecy.PASSWORD or text[start] in "[{"):
        return None
    word = _WORD.match(text, start)
    start = word.start("value") if word else start
    longer = _PASSWORD.match(text, start) if secrecy >= Secrecy.CERTAIN else None
    if longer is None:
        return word.span("value") if word else None
    value = longer["value"]
    # The brackets that close after it belong to the text around it.
    while (pair := _BRACKETS.get(value[-1:])) and value.count(pair) < value.count(value[-1]):
        value = value[:-1]
    return start, start + len(value)


def setting_spans(name: str, value: str) -> list[Span]:
    """Finds the secrets in the value of one flag, variable or entry of a configuration."""
    is_unnamed_key = looks_random(value) and not _DIGEST_NAME.search(name)
    is_login = _LOGIN_FLAG.fullmatch(name) and ":" in value
    if is_secret(name, value) or is_unnamed_key or is_login:
        return [(0, len(value))]
    return list(text_spans(value))


def argument_spans(words: Iterable[str]) -> Iterator[list[Span]]:
    """The secrets in each word, which the word before it may name."""
    name = ""
    for word in words:
        setting = _SETTING.fullmatch(word)
        is_named = is_secret_name(name) and not word.startswith("-")
        if setting and not is_named:
            at = setting.start(2)
            yield [(at + start, at + end) for start, end in setting_spans(*setting.groups())]
            name = ""
        elif word.startswith("-"):
            yield list(text_spans(word))
            name = word
        else:
            yield setting_spans(name, word)
            takes_several = is_named and name.startswith("-") and name.endswith(("keys", "tokens"))
            if not takes_several:
                name = word if not is_named and _BARE_NAME.fullmatch(word) else ""


def masked(text: str, spans: Iterable[Span]) -> str:
    kept, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            kept += [text[done:start], MASK]
        done = max(done, end)
    return "".join(kept) + text[done:]


def mask_text(text: str) -> str:
    return masked(text, text_spans(text))
