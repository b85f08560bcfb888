"""Something that the analysis has to say, as a kind and data. `report.words` words it."""

from __future__ import annotations

from typing import Any

from leakrepro.analysis.results import ProcessKind, Resource


class Remark:
    """A note, a piece of advice, or a part of one.

    `key` selects the sentence. It is a kind, such as "bounded", or a kind and one of its variants,
    such as "small/slope". `facts` fill the sentence in, and may be remarks themselves.

    Write the key as a literal and the facts as keywords: tests/unit/test_sentences.py reads every
    such call, and checks it against its sentence.
    """

    def __init__(
        self,
        key: str,
        rank: int | None = None,
        process: ProcessKind | None = None,
        resource: Resource | None = None,
        **facts: Any,
    ) -> None:
        self.key = key
        self.rank = rank
        self.process = process
        self.resource = resource
        self.facts = facts

    @property
    def kind(self) -> str:
        """For a note, its `kind` in report.json."""
        return self.key.partition("/")[0]
