"""Tells what looks like a secret, by its name or by its shape."""

from __future__ import annotations

import re
from collections.abc import Iterable

MASK = "***"

_SECRET_WORDS = re.compile(
    r"(^|_)(\w*(password|passwd|passphrase|apikey|secret)|pwd|credentials?|auth|authorization"
    r"|cookie|sig|signature|webhook(_url)?|(api|auth|access|hf)?token"
    r"|(api|access|secret|private|auth|account|license|wandb|comet|openai|aws)_?key(_id)?)$"
)
# In training code most tokens belong to a vocabulary.
_VOCABULARY = re.compile(
    r"(^|_)(pad|padding|eos|bos|eot|eod|sos|unk|oov|mask|cls|class|sep|special|start|end|stop|blank"
    r"|placeholder|initializer|instance|image|img|video|audio|prompt|max|min|num|n|per|next|last"
    r"|first|new)_token$"
)
_NOT_A_SECRET = re.compile(r"true|false|none|null|\$\{?\w+\}?|", re.IGNORECASE)
_KNOWN_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{20,}|sk-(?=[\w-]*\d)[\w-]{20,}|gh[pousr]_[A-Za-z0-9]{20,}"
    r"|github_pat_\w{20,}|glpat-[\w-]{16,}|wandb_v1_\w{20,}|xox[abprs]-[\w-]{10,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?:[\sA-Za-z0-9+/=]|\\n)*"
    r"|(?<=://)[^\s/:@'\"{}]*:(?!pass(word)?@|[$%<*])[^\s/@'\"{}\\]+(?=@)"
    r"|(?<=Bearer )(?=\S*\d)[\w.~+/=-]{8,}|(?<=hooks\.slack\.com/services/)[\w/]+"
)
# `--name value`, `name=value` and `"name": "value"`, wherever they stand in a text.
_NAMED = re.compile(
    r"""(?<![\w.-])(?=(?P<lead>(?P<name>[\w.-]{3,60})(?P<link>["']?\s?[=:]\s?["']?|\ (?!-)))"""
    r"""(?P<value>[^\s"'&,;\\(){}\[\]<>]+))"""
)
_RANDOM = re.compile(
    r"[0-9a-f]{32,}|(?=.*\d.*\d)(?=.*[a-z][A-Z].*[a-z][A-Z])[A-Za-z0-9]{24,}={0,2}"
)
_DIGEST_NAME = re.compile(
    r"(rev|revision|commit|hash|sha\d*|md5|checksum|digest|id)$", re.IGNORECASE
)


def is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", name).lower().strip("_")
    return bool(_SECRET_WORDS.search(words)) and not _VOCABULARY.search(words)


def has_secret_shape(text: str) -> bool:
    return bool(_KNOWN_SHAPES.search(text))


def looks_random(text: str) -> bool:
    return bool(_RANDOM.fullmatch(text))


def mask_text(text: str) -> str:
    """For a command line, a URL or a message, in which a secret is one word among others."""
    text = _KNOWN_SHAPES.sub(MASK, text)
    kept, end = [], 0
    for found in _NAMED.finditer(text):
        name, link, value = found["name"], found["link"], found["value"]
        # "token 5" and "token: 5" are prose, where "--token 5" and "token=5" are not.
        is_setting = name.startswith("-") or bool(link.strip(": "))
        is_secret = is_setting and is_secret_name(name) and not _NOT_A_SECRET.fullmatch(value)
        if is_secret and found.start("value") >= end:
            kept += [text[end : found.start("value")], MASK]
            end = found.end("value")
    return "".join(kept) + text[end:]


def mask_arguments(words: Iterable[str]) -> list[str]:
    masked, flag = [], ""
    for word in words:
        setting = re.fullmatch(r"([\w.+-]+)=(.+)", word, re.DOTALL)
        if flag and is_secret_name(flag) and not word.startswith("-"):
            masked.append(_mask_value(flag, word))
        elif setting:
            masked.append(f"{setting[1]}={_mask_value(setting[1], setting[2])}")
        else:
            masked.append(word if word.startswith("-") else _mask_value(flag, word))
        flag = word if word.startswith("-") and not setting else ""
    return masked


def _mask_value(name: str, value: str) -> str:
    if is_secret_name(name) and not _NOT_A_SECRET.fullmatch(value):
        return MASK
    if looks_random(value) and not _DIGEST_NAME.search(name):
        return MASK
    return mask_text(value)
