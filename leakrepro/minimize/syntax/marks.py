"""What is known of a statement, kept in a comment above it so that it survives every edit."""

from __future__ import annotations

import io
import tokenize
from collections.abc import Iterable
from typing import Any, TypeVar

import libcst as cst

S = TypeVar("S", bound=cst.CSTNode)

# It makes what is retained.
ORIGIN = "origin"
# It puts that into its holder.
KEEPER = "keeper"
# It was on the way there.
PATH = "path"
_PREFIX = "# leakrepro:"


def is_mark(line: cst.EmptyLine) -> bool:
    return line.comment is not None and line.comment.value.startswith(_PREFIX)


def marks_of(statement: Any) -> frozenset[str]:
    lines = getattr(statement, "leading_lines", ())
    comments = (line.comment.value for line in lines if is_mark(line))
    return frozenset(word for text in comments for word in text[len(_PREFIX) :].split())


def marked(statement: S, marks: Iterable[str]) -> S:
    """The statement with these marks, and no others."""
    words = sorted(set(marks))
    if not words and not marks_of(statement):
        return statement
    comment = cst.EmptyLine(comment=cst.Comment(" ".join([_PREFIX, *words])))
    return statement.with_changes(leading_lines=[comment] if words else [])


def also_marked(statement: S, marks: Iterable[str]) -> S:
    return marked(statement, {*marks_of(statement), *marks})


def lines_marked(code: str, mark: str) -> set[int]:
    def is_wanted(comment: str) -> bool:
        return comment.startswith(_PREFIX) and mark in comment.split()

    comments = {text for text in map(str.strip, code.splitlines()) if is_wanted(text)}
    return lines_under(code, comments)


def lines_under(code: str, comments: set[str]) -> set[int]:
    """The lines of each simple statement, or header, that follows one of these comments."""
    lines: set[int] = set()
    start = None
    for token in tokenize.generate_tokens(io.StringIO(code).readline):
        if token.type == tokenize.COMMENT and token.string in comments:
            start = token.start[0] + 1
        elif token.type == tokenize.NEWLINE and start:
            lines.update(range(start, token.start[0] + 1))
            start = None
    return lines
