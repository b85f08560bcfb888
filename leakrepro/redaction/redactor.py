"""Masks secrets in prose, code and tracebacks: by name, by shape and by known value."""

from __future__ import annotations

import re
from collections.abc import Iterable

from leakrepro.probe.secrets.generated_text import looks_random
from leakrepro.probe.secrets.text import Span, masked, text_spans
from leakrepro.probe.secrets.values import KnownValues
from leakrepro.redaction.literals import literal_spans
from leakrepro.redaction.python_source import source_spans
from leakrepro.redaction.scanner import scanner_spans

# A frame of a traceback, with the source that it quotes.
_FRAME = re.compile(r'(?m)^([ |]*)File ".*\n(?:\1 .*\n)*')
# Not in a path, where it is more likely a cache's folder.
_LONG_WORD = re.compile(r"(?<![\w/])[A-Za-z0-9]{24,}")


class Redactor:
    """Masks secrets. `values` are masked wherever they occur, with or without a name."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.known = KnownValues(values)

    def unnamed_spans(self, text: str) -> list[Span]:
        return [*self.known.spans(text), *scanner_spans(text)]

    def source_spans(self, source: str) -> list[Span]:
        """The secrets in a whole file of Python."""
        return [*self.unnamed_spans(source), *source_spans(source)]

    def code_spans(self, code: str) -> list[Span]:
        return [*self.unnamed_spans(code), *literal_spans(code)]

    def code(self, code: str) -> str:
        return masked(code, self.code_spans(code))

    def text(self, text: str) -> str:
        return masked(text, [*self.unnamed_spans(text), *text_spans(text)])

    def output(self, text: str) -> str:
        """Masks what a program printed or raised, which may quote a key without naming it."""
        spans, done = self.unnamed_spans(text), 0
        for start, end in [*(frame.span() for frame in _FRAME.finditer(text)), (len(text),) * 2]:
            prose = text[done:start]
            keys = (word.span() for word in _LONG_WORD.finditer(prose) if looks_random(word[0]))
            spans += [(done + a, done + b) for a, b in (*text_spans(prose), *keys)]
            spans += [(start + a, start + b) for a, b in literal_spans(text[start:end])]
            done = end
        return masked(text, spans)
