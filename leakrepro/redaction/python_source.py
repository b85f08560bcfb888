"""Finds the secrets in a whole file of Python, whose syntax tree says what names each string."""

from __future__ import annotations

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Iterator

from leakrepro.probe.secrets.text import Span, argument_spans, shape_spans
from leakrepro.redaction.literals import (
    comment_spans,
    is_placeholder,
    is_spelled_out,
    literal_spans,
    string_spans,
)

_UNDECODED = re.compile("[\ud800-\udfff]")
_LINE_END = re.compile(r"\r\n?|\n")
# Their first argument names their second.
_LOOKUPS = ("get", "getenv", "setdefault", "putenv", "setenv", "pop")
_PASS_THE_NAME_ON = (ast.List, ast.Tuple, ast.Set, ast.BoolOp, ast.BinOp, ast.keyword)
_SCHEME = re.compile(r"^(Basic|Bearer|Token) ")
_COMMAND_LINE = re.compile(r"(argv|args|opts|overrides|cmd|command)$", re.IGNORECASE)


def source_spans(code: str) -> list[Span]:
    if code.startswith("\ufeff"):
        return [(start + 1, end + 1) for start, end in source_spans(code[1:])]
    try:
        return [*shape_spans(code), *_Source(code).spans()]
    except (SyntaxError, ValueError, RecursionError, tokenize.TokenError):
        return list(literal_spans(code))  # it may be for a newer Python than this one


class _Source:
    def __init__(self, code: str) -> None:
        self._code = _UNDECODED.sub("?", code)
        self._starts = [0, *(end.end() for end in _LINE_END.finditer(code))]

    def spans(self) -> Iterator[Span]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            waiting: list[tuple[str, ast.AST]] = [("", ast.parse(self._code))]
        while waiting:
            name, node = waiting.pop()
            yield from (self._place(one, secret) for one, secret in _secrets(name, node))
            waiting += _named_children(name, node)
        for token in tokenize.generate_tokens(io.StringIO(self._code, newline=None).readline):
            if token.type == tokenize.COMMENT:
                at = self._starts[token.start[0] - 1] + token.start[1]
                yield from ((at + start, at + end) for start, end in comment_spans(token.string))

    def _place(self, node: ast.expr, secret: str) -> Span:
        """Where the secret is in the source: the whole literal, if that has escapes or pieces."""
        start = self._offset(node.lineno, node.col_offset)
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        found = self._code.find(secret, start, end)
        return (found, found + len(secret)) if found >= 0 else (start, end)

    def _offset(self, line: int, column: int) -> int:
        """The index in the source of a position in the tree, which counts columns in bytes."""
        start = self._starts[line - 1]
        return start + len(self._code[start : start + column].encode()[:column].decode())


def _secrets(name: str, node: ast.AST) -> Iterator[tuple[ast.expr, str]]:
    if isinstance(node, ast.Constant) and (text := _text(node)):
        value = _SCHEME.sub("", text.strip())
        if name and is_spelled_out(name, value):
            yield node, value
        yield from ((node, text[start:end]) for start, end in string_spans(text))
    elif isinstance(node, (ast.List, ast.Tuple)):
        words = list(map(_text, node.elts))
        if _COMMAND_LINE.search(name) or any(word.startswith("--") for word in words):
            for item, word, spans in zip(node.elts, words, argument_spans(words)):
                found = (word[start:end] for start, end in spans)
                yield from ((item, one) for one in found if not is_placeholder(one))


def _named_children(name: str, node: ast.AST) -> list[tuple[str, ast.AST]]:
    """A node's children, each with the dotted name under which it is stored, if any."""
    names = dict(_names(name, node))
    return [(names.get(child, ""), child) for child in ast.iter_child_nodes(node)]


def _names(name: str, node: ast.AST) -> Iterator[tuple[ast.AST | None, str]]:
    if isinstance(node, ast.Assign):
        yield node.value, ".".join(map(_target, node.targets))
    elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)):
        yield node.value, _target(node.target)
    elif isinstance(node, ast.Compare) and "passw" in _target(node.left):
        yield node.comparators[0], _target(node.left)
    elif isinstance(node, ast.arguments):
        positional = [*node.posonlyargs, *node.args]
        yield from zip(node.defaults[::-1], (one.arg for one in positional[::-1]))
        yield from zip(node.kw_defaults, (one.arg for one in node.kwonlyargs))
    elif isinstance(node, ast.Dict):
        yield from ((one, f"{name}.{_text(key)}") for key, one in zip(node.keys, node.values))
    elif isinstance(node, ast.Tuple) and "," in name:
        yield from zip(node.elts, name.split(","))
    elif isinstance(node, ast.Tuple) and len(node.elts) == 2 and name.endswith("auth"):
        yield node.elts[1], "password"
    elif isinstance(node, ast.IfExp):
        yield from ((node.body, name), (node.orelse, name))
    elif isinstance(node, _PASS_THE_NAME_ON) or getattr(node, "attr", "") in ("encode", "strip"):
        yield from ((child, name) for child in ast.iter_child_nodes(node))
    elif isinstance(node, ast.Call):
        yield from _names_in_call(name, node)


def _names_in_call(name: str, call: ast.Call) -> Iterator[tuple[ast.AST, str]]:
    function = _target(call.func).rpartition(".")[2]
    words = list(map(_text, call.args))
    # Any other call says where a value comes from, and does not hold it.
    outer = name if function == "dict" or function[:1].isupper() else ""
    flag = next((word for word in words if word.startswith("--")), None)
    for keyword in call.keywords:
        is_default = keyword.arg == "default"
        named = flag or (words[0] if words else "") or name
        yield keyword, named if is_default else f"{outer}.{keyword.arg or ''}"
    yield call.func, name
    yield from ((one, outer) for one in call.args if isinstance(one, ast.Dict))
    if len(words) == 2 and function in _LOOKUPS:
        yield call.args[1], words[0]
    elif len(words) == 2 and outer.endswith("auth"):
        yield call.args[1], "password"


def _target(node: ast.AST) -> str:
    """The dotted name of an assignment's target: cfg.db.password for `cfg.db["password"]`."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{_target(node.value)}.{node.attr}"
    if isinstance(node, ast.Subscript):
        return f"{_target(node.value)}.{_text(node.slice)}"
    if isinstance(node, ast.Tuple):
        return ",".join(map(_target, node.elts))
    return ""


def _text(node: ast.AST | None) -> str:
    value = node.value if isinstance(node, ast.Constant) else None
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value if isinstance(value, str) else ""
