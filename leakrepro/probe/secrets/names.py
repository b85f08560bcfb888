"""Decides from a setting's name and its value whether the value is a secret."""

from __future__ import annotations

import enum
import re

from .generated_text import is_term, looks_generated

_PASSWORD = re.compile(r"pass(word|wd|phrase)|(^|_)(pass|pw|pwd|pswd)$")
# Wherever these stand in a name, such as `secrets.hub` or `PASSWORD_2`.
_SECRET_ANYWHERE = re.compile(
    r"(pass(word|wd|phrase)|secret|credential|apikey)s?(_|$)|(^|_)(creds|o?auth|authorization)(_|$)"
    r"|(api|access|secret|private|auth|account|license|signing|encryption|subscription|wandb|comet"
    r"|openai|aws)_?keys?(_|$)|(api|auth|access|refresh|hf|hub)_?tokens?(_|$)"
)
_SECRET_AT_END = re.compile(
    r"(^|_)((db|pg|smtp|ssh)?pass|pw|pwd|pswd|cookies?|sig|webhook(_url)?)$"
    r"|(^|(^|_)(service|bot|app|user|admin|client|session|bearer|security|private|personal|ci|git"
    r"|github|gitlab|gh|slack|discord|telegram|vault|wandb|mlflow|neptune|huggingface)_)token$"
)
# As often a secret as a vocabulary's token or a model's signature: only a plain value is let go.
_LIKELY = re.compile(r"(^|_)(token|signature)$")
# An environment variable's name, or an entry of its own. MODEL.POOL_TOKEN is a setting of yacs.
_TOKEN_VARIABLE = re.compile(r"(^|(^|[^A-Z])\.)([A-Z\d_]+_TOKEN|token)$")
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
    r"|helper|target|length|len|size|timeout|user|username|host|port|region|prompt|help|hint"
    r"|py|txt|json|ya?ml|toml)$|(?<!webhook)_(url|uri|endpoint)$"
)
_NO_VALUE = re.compile(
    r"|true|false|none|null|yes|no|on|off|auto|default|enabled|disabled|~|\?\?\?|[*\s]+|<.*>"
    r"|\$\w+|\$?\{+ ?[\w.:]*(, ?(null|''|\"\"))? ?\}+|%(\(\w+\))?s",
    re.IGNORECASE,
)
_QUANTITY = re.compile(r"[-+]?(\d{1,4}|\d*\.\d+(e[-+]?\d+)?|\de[-+]?\d+)")
_COUNT = re.compile(r"\d{1,8}[kKM]?")
# An index into a vocabulary. A one-time code has six digits.
_INDEX = re.compile(r"\d{1,5}")


class Secrecy(enum.IntEnum):
    """What a name says of its value."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3
    PASSWORD = 4


def secrecy_of(name: str) -> Secrecy:
    """How secret a name sounds. It may be a flag, a variable, or a nested setting's dotted path."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")
    if _DESCRIBES.search(words) or _ORDINARY.search(words):
        return Secrecy.NONE
    if _SECRET_ANYWHERE.search(words) or _SECRET_AT_END.search(words):
        return Secrecy.PASSWORD if _PASSWORD.search(words) else Secrecy.CERTAIN
    if _LIKELY.search(words):
        return Secrecy.CERTAIN if _TOKEN_VARIABLE.search(name) else Secrecy.LIKELY
    return Secrecy.POSSIBLE if _AMBIGUOUS.search(words) else Secrecy.NONE


def is_secret_name(name: str) -> bool:
    return secrecy_of(name) >= Secrecy.LIKELY


def is_secret(name: str, value: str) -> bool:
    secrecy = secrecy_of(name)
    if secrecy is Secrecy.NONE or _NO_VALUE.fullmatch(value):
        return False
    if secrecy is Secrecy.POSSIBLE:
        return looks_generated(value) and not _QUANTITY.fullmatch(value)
    if secrecy is Secrecy.LIKELY and (is_term(value) or _COUNT.fullmatch(value)):
        return False
    if name.lower().endswith(("token", "cookie")) and _INDEX.fullmatch(value):
        return False
    is_pin = secrecy is Secrecy.PASSWORD and len(value) > 3
    return is_pin or not _QUANTITY.fullmatch(value)
