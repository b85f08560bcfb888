"""Puts a remark into words, from a table of sentences.

A sentence is a template in the syntax of `str.format`, such as "rose {growth:size}". Its fields
are the remark's facts, and `rank`, `process` and `resource`. Besides Python's own formats, a field
may have one of `_FORMATS`, or "amount" for a quantity of the remark's resource. Where a template
cannot say it, the sentence is a function that takes the facts by name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from string import Formatter
from typing import Any, Union

from leakrepro import units
from leakrepro.analysis.remark import Remark

Sentences = Mapping[str, Union[str, Callable[..., str]]]


def at_step(step: int | None) -> str:
    """To append to a statement. Step 0 is before the first, and None is for a run without steps."""
    if step is None:
        return ""
    return f" at step {step:,}" if step else " before the first step"


_FORMATS: dict[str, Callable[[Any], str]] = {
    "size": units.size,
    "number": units.number,
    "duration": units.duration,
    "ranks": units.name_ranks,
    "at-step": at_step,
    "and": " and ".join,
}


class _UnitFormatter(Formatter):
    def __init__(self, resource: str) -> None:
        self._formats = _FORMATS | {"amount": partial(units.amount, resource=resource)}

    def format_field(self, value: Any, format_spec: str) -> str:
        write = self._formats.get(format_spec)
        return write(value) if write else format(value, format_spec)


def say(remark: Remark, sentences: Sentences) -> str:
    """Facts that are remarks, or lists of them, are worded first, from the same table."""

    def worded(fact: object) -> object:
        if type(fact) is list:
            return list(map(worded, fact))
        return say(fact, sentences) if isinstance(fact, Remark) else fact

    sentence = sentences[remark.key]
    facts = {name: worded(fact) for name, fact in remark.facts.items()}
    if callable(sentence):
        return sentence(**facts)
    subject = {"rank": remark.rank, "process": remark.process, "resource": remark.resource}
    return _UnitFormatter(remark.resource or "host").format(sentence, **subject, **facts)
