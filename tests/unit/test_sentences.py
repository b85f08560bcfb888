"""Checks every remark in the source against its sentence, since few runs make the rare ones."""

import ast
import inspect
from pathlib import Path
from string import Formatter

import pytest

import leakrepro
from leakrepro.analysis.caveats.harmless_growth import NOTED_SHAPES
from leakrepro.analysis.remark import Remark
from leakrepro.report.build import SENTENCES
from leakrepro.report.words.sentences import say

SUBJECT = {"rank", "process", "resource"}
# The expressions that give a key and are not written out.
COMPUTED_KEYS = {"trend.shape.value": [shape.value for shape in NOTED_SHAPES]}


def remarks_in(source):
    """Each call of `Remark` or of a `remark` method, but for those in the method itself."""
    tree = ast.parse(source)
    methods = [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name == "remark"]
    forwarding = {node for method in methods for node in ast.walk(method)}
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Call) and node not in forwarding
        if is_call and ast.unparse(node.func).rpartition(".")[2] in ("Remark", "remark"):
            yield node


def keys_of(node):
    if isinstance(node, ast.Constant):
        return [node.value]
    if isinstance(node, ast.IfExp):
        return keys_of(node.body) + keys_of(node.orelse)
    if isinstance(node, ast.JoinedStr):  # f"kind/{variant}"
        start = node.values[0].value
        return [key for key in SENTENCES if key.startswith(start)] or [start]
    return COMPUTED_KEYS.get(ast.unparse(node), [ast.unparse(node)])


def fields_of(sentence):
    if callable(sentence):
        return set(inspect.signature(sentence).parameters)
    fields = (field for _, field, _, _ in Formatter().parse(sentence) if field)
    return {field.partition(".")[0] for field in fields} - SUBJECT


def faults_of(call):
    keys = keys_of(call.args[0])
    if unknown := [key for key in keys if key not in SENTENCES]:
        return [f"no sentence for {key}" for key in unknown]
    if isinstance(call.args[0], ast.JoinedStr):
        keys = [key for key in keys if key not in WRITTEN_OUT] or keys
    given = {keyword.arg for keyword in call.keywords} - SUBJECT
    needed = set().union(*(fields_of(SENTENCES[key]) for key in keys))
    return [f"lacks {name}" for name in needed - given] + [f"unused {n}" for n in given - needed]


CALLS = [
    (f"{path.name}:{call.lineno}", call)
    for package in ("analysis", "report")
    for path in Path(leakrepro.__file__).with_name(package).rglob("*.py")
    for call in remarks_in(path.read_text())
]
WRITTEN_OUT = {call.args[0].value for _, call in CALLS if isinstance(call.args[0], ast.Constant)}


def test_every_remark_has_a_sentence_and_just_the_facts_that_it_needs():
    assert [(where, fault) for where, call in CALLS for fault in faults_of(call)] == []


def test_every_sentence_has_a_remark():
    assert set(SENTENCES) == {key for _, call in CALLS for key in keys_of(call.args[0])}


@pytest.mark.parametrize(
    ("source", "faults"),
    [
        ('Remark("page-cash", rise=1)', ["no sentence for page-cash"]),
        ('reading.remark("page-cache", rose=1)', ["lacks rise", "unused rose"]),
        ('Remark("missing-node", ranks=[1])', ["lacks nodes"]),
        ("Remark(key, rise=1)", ["no sentence for key"]),
    ],
)
def test_a_misspelling_is_found(source, faults):
    (call,) = remarks_in(source)
    assert faults_of(call) == faults


def test_every_template_can_be_filled_in():
    for key, sentence in SENTENCES.items():
        if not callable(sentence):
            specs = {field: spec for _, field, spec, _ in Formatter().parse(sentence) if field}
            examples = {"ranks": [0, 1], "and": ["a", "b"]}
            facts = {field: examples.get(spec, 2) for field, spec in specs.items()}
            facts = {field: fact for field, fact in facts.items() if field not in SUBJECT}
            assert "{" not in say(Remark(key, 0, "main", "host", **facts), SENTENCES)
