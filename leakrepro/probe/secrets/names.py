"""Decides from a setting's name and its value whether the value is a secret."""

from __future__ import annotations

import enum
import re

_PASSWORD = re.compile(r"pass(word|wd|phrase)|(^|_)(pass|pw|pwd|pswd)$")
# Wherever these stand in a name, such as `secrets.hub` or `PASSWORD_2`.
_SECRET_ANYWHERE = re.compile(
    r"(pass(word|wd|phrase)|secret|credential|apikey)s?(_|$)|(^|_)(creds|o?auth|authorization)(_|$)"
    r"|(api|access|secret|private|auth|account|license|signing|encryption|subscription|wandb|comet"
    r"|openai|aws)_?keys?(_|$)|(api|auth|access|refresh|hf|hub)_?tokens?(_|$)"
)
_SECRET_AT_END = re.compile(
    r"(^|_)((db|pg|smtp|ssh)?pass|pw|pwd|pswd|cookies?|sig|signature|webhook(_url)?|token)$"
)
# As often a dictionary's key or a vocabulary's token, so the value must tell.
_AMBIGUOUS = re.compile(r"(key|token)s?(_|$)|(^|_)(pat|dsn|salt|session|bearer|jwt|licen[cs]e)$")
# In training code most tokens belong to a vocabulary, and most passes to a model.
_ORDINARY = re.compile(
    r"(^|_)(pad|padding|eos|bos|eot|eod|sos|unk|oov|mask|cls|class|sep|special|start|end|stop|blank"
    r"|placeholder|initializer|instance|image|img|video|audio|prompt|max|min|num|n|per|next|last"
    r"|first|new)_tokens?$"
    r"|(^|_)(forward|backward|fwd|bwd|one|two|single|multi|first|second|high|low|band|per)_pass$"
)
# These say something about a secret, and are not the secret.
_DESCRIBES = re.compile(
    r"_(file|filename|path|dir|folder|sock|name|env|var|type|mode|method|scheme|provider|backend"
    r"|helper|target|length|len|size|timeout|user|username|host|port|region|prompt"
    r"|py|txt|json|ya?ml|toml)$|(?<!webhook)_(url|uri|endpoint)$"
)
_NO_VALUE = re.compile(
    r"|true|false|none|null|yes|no|on|off|auto|default|enabled|disabled|~|\?\?\?|[*\s]+|<.*>"
    r"|\$\w+|\$?\{+ ?[\w.:]*(, ?(null|''|\"\"))? ?\}+|%(\(\w+\))?s",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"[-+]?(\d{1,4}|\d*\.\d+(e[-+]?\d+)?|\de[-+]?\d+)")
_RUN = re.compile(r"[A-Za-z0-9]{8,}")
# "attention", "inputIds", "VALIDATION", and the short names of models: "resnet152", "imagenet21k".
_WORD = re.compile(r"[A-Za-z][a-z]+([A-Z][a-z]{2,})*|[A-Z]+|(?=.{,11}$)[A-Za-z]+\d{1,3}[a-z]?")
_RANDOM = re.compile(
    r"[0-9a-f]{32,}|(?=.*\d.*\d)(?=.*[a-z][A-Z].*[a-z][A-Z])[A-Za-z0-9]{24,}={0,2}"
)


class Secrecy(enum.IntEnum):
    """What a name says of its value."""

    NONE = 0
    POSSIBLE = 1
    CERTAIN = 2
    PASSWORD = 3


def secrecy_of(name: str) -> Secrecy:
    """`name` may be a flag, a variable, or the dotted path of a nested setting."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
    if _DESCRIBES.search(words) or _ORDINARY.search(words):
        return Secrecy.NONE
    if _SECRET_ANYWHERE.search(words) or _SECRET_AT_END.search(words):
        return Secrecy.PASSWORD if _PASSWORD.search(words) else Secrecy.CERTAIN
    return Secrecy.POSSIBLE if _AMBIGUOUS.search(words) else Secrecy.NONE


def is_secret_name(name: str) -> bool:
    return secrecy_of(name) >= Secrecy.CERTAIN


def is_secret(name: str, value: str) -> bool:
    secrecy = secrecy_of(name)
    if secrecy is Secrecy.NONE or _NO_VALUE.fullmatch(value):
        return False
    if secrecy is Secrecy.POSSIBLE:
        return looks_generated(value) and not _QUANTITY.fullmatch(value)
    is_pin = secrecy is Secrecy.PASSWORD and len(value) > 3
    return is_pin or not _QUANTITY.fullmatch(value)


def looks_generated(text: str) -> bool:
    """It has eight letters and digits in a row that are neither a word nor a number."""
    return any(not (run.isdigit() or _WORD.fullmatch(run)) for run in _RUN.findall(text))


def looks_random(text: str) -> bool:
    """Long and random enough to be taken for a key with no name at all."""
    return bool(_RANDOM.fullmatch(text))
