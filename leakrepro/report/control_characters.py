"""Escapes control characters, so that text from the job cannot act on a terminal."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters but tab and newline, those that reorder text, and undecodable bytes.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """The text without colour codes, and with other control characters written as escapes."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


def one_line(text: str) -> str:
    return inert(text).replace("\n", "\\n")
