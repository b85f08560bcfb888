"""Brings source into the one layout that the passes expect."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst

from leakrepro.minimize.syntax import marks
from leakrepro.minimize.syntax.tree import assignment, code_of

# Docstrings are dropped, but a parser of arguments may be made from the module's.
_OWN_DOCSTRING = re.compile(r"(?<![.\w])__doc__\b")


def tidy(module: cst.Module) -> cst.Module:
    """One statement a line, every block indented, no `elif`, and no comments but marks."""
    body = list(module.visit(_Tidier()).body)
    text = module.get_docstring(clean=False)
    if text is not None and _OWN_DOCSTRING.search(module.code):
        futures = sum(code_of(one).startswith("from __future__") for one in body)
        body.insert(futures, assignment("__doc__", cst.SimpleString(repr(text))))
    return cst.Module(body)


class _Tidier(cst.CSTTransformer):
    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        node = updated_node
        if isinstance(node, cst.EmptyLine):
            return node if marks.is_mark(node) else cst.RemoveFromParent()
        if isinstance(node, cst.TrailingWhitespace):
            return cst.TrailingWhitespace()
        if isinstance(node, cst.ParenthesizedWhitespace):
            return cst.SimpleWhitespace(" ")
        if isinstance(node, cst.SimpleWhitespace) and "\n" in node.value:
            return cst.SimpleWhitespace(" ")
        if isinstance(node, (cst.LeftParen, cst.LeftSquareBracket, cst.LeftCurlyBrace)):
            return type(node)()
        if isinstance(node, (cst.RightParen, cst.RightSquareBracket, cst.RightCurlyBrace)):
            return type(node)()
        if isinstance(node, cst.Arg):
            node = node.with_changes(whitespace_after_arg=cst.SimpleWhitespace(""))
        if isinstance(node, cst.Call):
            node = node.with_changes(whitespace_before_args=cst.SimpleWhitespace(""))
        # `x[a,]` is not `x[a]`, and a pattern's comma is its own matter too.
        if isinstance(node, (cst.Arg, cst.Param, cst.ImportAlias, cst.WithItem, *_ELEMENTS)):
            return node.with_changes(comma=cst.MaybeSentinel.DEFAULT)
        if isinstance(node, cst.SimpleStatementLine):
            lines = _lines(node)
            return cst.FlattenSentinel(lines) if lines else cst.RemoveFromParent()
        if isinstance(node, cst.SimpleStatementSuite):
            return cst.IndentedBlock(_lines(node))
        if isinstance(node, cst.IndentedBlock):
            return cst.IndentedBlock(node.body)
        if isinstance(node, cst.If) and isinstance(node.orelse, cst.If):
            return node.with_changes(orelse=cst.Else(cst.IndentedBlock([node.orelse])))
        return node


_ELEMENTS = (cst.BaseElement, cst.BaseDictElement)


def _lines(group: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> list[Any]:
    leading = getattr(group, "leading_lines", ())
    return [
        cst.SimpleStatementLine([one.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)], leading)
        for statement in group.body
        for one in _one_import_each(statement)
        if not _says_nothing(one)
    ]


def _one_import_each(statement: cst.BaseSmallStatement) -> list[cst.BaseSmallStatement]:
    if isinstance(statement, cst.Import):
        return [cst.Import([alias]) for alias in statement.names]
    if isinstance(statement, cst.ImportFrom) and not isinstance(statement.names, cst.ImportStar):
        module, relative = statement.module, statement.relative
        return [cst.ImportFrom(module, [alias], relative) for alias in statement.names]
    return [statement]


def _says_nothing(statement: cst.BaseSmallStatement) -> bool:
    """Whether a statement can be dropped. libcst writes `pass` in an empty block by itself."""
    is_text = isinstance(statement, cst.Expr) and isinstance(
        statement.value, (cst.SimpleString, cst.ConcatenatedString, cst.Ellipsis)
    )
    return is_text or isinstance(statement, cst.Pass)
