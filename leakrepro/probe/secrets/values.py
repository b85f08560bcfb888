"""Collects the values of a job's secrets, to find them again where nothing names them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote, quote_plus, unquote

from .names import is_secret
from .text import Span, argument_spans, masked, text_spans

# A shorter value would be found in the middle of everything.
_SHORTEST_WORD = 8
_SHORTEST_MIXTURE = 5
# The password of "user:password", and the credentials of "Basic …".
_LAST_PART = re.compile(r"[^:\s]*:(.+)|(?i:basic|bearer|token) (\S+)")


class KnownValues:
    """Secret values, in every spelling in which they may be written out."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        parts = {part for value in values for part in _parts(value) if _is_distinctive(part)}
        self.spellings = frozenset(one for part in parts for one in _spellings(part))

    def spans(self, text: str) -> Iterator[Span]:
        for value in self.spellings:
            start = text.find(value)
            while start >= 0:
                yield start, start + len(value)
                start = text.find(value, start + len(value))

    def mask(self, text: str) -> str:
        return masked(text, self.spans(text))


def in_variables(variables: Mapping[str, str]) -> Iterator[str]:
    for name, value in variables.items():
        if is_secret(name, value):
            yield value
        yield from in_text(value)


def in_arguments(words: Sequence[str]) -> Iterator[str]:
    for word, spans in zip(words, argument_spans(words)):
        yield from (word[start:end] for start, end in spans)


def in_text(text: str) -> Iterator[str]:
    return (text[start:end] for start, end in text_spans(text))


def mask_arguments(words: Sequence[str]) -> list[str]:
    """Masks the secrets in a command line: by name, and by the values known from elsewhere."""
    known = KnownValues([*in_variables(os.environ), *in_arguments(words)])
    pairs = zip(words, argument_spans(words))
    return [masked(word, [*spans, *known.spans(word)]) for word, spans in pairs]


def _parts(value: str) -> set[str]:
    # PWD, and a flag such as --credentials, name a file.
    if os.sep in value and os.path.exists(value):
        return set()
    # An INI file's quotes are part of its value, and the program may take them off.
    parts = {value.strip(), value.strip("'\""), *map(str.strip, value.splitlines())}
    if last := _LAST_PART.fullmatch(value):
        parts.add(last[1] or last[2])
    return parts | set(map(unquote, parts))


def _is_distinctive(value: str) -> bool:
    is_mixed = any(map(str.isalpha, value)) and not value.isalpha()
    return len(value) >= (_SHORTEST_MIXTURE if is_mixed else _SHORTEST_WORD)


def _spellings(value: str) -> set[str]:
    """A value as it stands in a URL, in JSON, and in the repr of a string or of its bytes."""
    raw = os.fsencode(value)
    # A repr escapes a single quote only if a double one stands in the same text.
    quoted = {value, '"' + value}
    reprs = {show(one)[1 + len(one) - len(value) : -1] for one in quoted for show in (repr, ascii)}
    reprs |= {repr(raw)[2:-1], repr(b'"' + raw)[3:-1]}
    reprs |= {json.dumps(value, ensure_ascii=only)[1:-1] for only in (True, False)}
    # A journal has each of them in JSON.
    escaped = {json.dumps(one)[1:-1] for one in reprs}
    return {value, quote(raw, safe=""), quote_plus(raw), *reprs, *escaped}
