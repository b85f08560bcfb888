"""Tells the recorded values that must not be written into a reproducer."""

from __future__ import annotations

import os

import libcst as cst

from leakrepro.minimize.syntax.tree import Node, code_of, find
from leakrepro.probe.secrets.generated_text import looks_random
from leakrepro.probe.secrets.names import is_secret_name
from leakrepro.probe.secrets.text import has_secret_shape

# A longer text from the environment may be private.
_LONGEST_SETTING = 8


def is_private(node: Node, code: str, scratch: str) -> bool:
    """`code` is the value of `node`, whose names may tell that it is a secret."""
    if "'" not in code:
        return False
    private = [scratch, os.path.expanduser("~") + os.sep]
    private += [text for text in os.environ.values() if len(text) > _LONGEST_SETTING]
    names = (
        code_of(one).strip("\"'")
        for kind in (cst.Name, cst.SimpleString)
        for one in find(node, kind)
    )
    words = code.split("'")[1::2]
    return (
        any(text in code for text in private)
        or has_secret_shape(code)
        or any(map(looks_random, words))
        or any(map(is_secret_name, (*names, *words)))
    )
