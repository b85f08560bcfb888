"""Reduces what lies around the script: its place, the files beside it, and their settings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from leakrepro.minimize.oracle.acceptance import Oracle
from leakrepro.minimize.oracle.trial_runner import Placement
from leakrepro.minimize.passes import settings
from leakrepro.minimize.syntax.program import Program
from leakrepro.record.minimization import REPRO_FILE

T = TypeVar("T")


class TreeReducer:
    """Moves an oracle to ever smaller placements in which the program leaks."""

    def __init__(self, oracle: Oracle, program: Program, has_time: Callable[[], bool]) -> None:
        self._oracle = oracle
        self._program = program
        self._has_time = has_time
        self._thoroughly = False

    def reduce(self) -> None:
        """By short trials, or by whole ones if something turns out to be read late."""
        oracle, before = self._oracle, self._oracle.placement
        self._cut()
        if oracle.placement is before:
            return
        reduced, oracle.placement = oracle.placement, before
        if not oracle.moves_to(reduced, self._program, thoroughly=True):
            self._thoroughly = True
            self._cut()

    def _cut(self) -> None:
        if self._placement.script != REPRO_FILE:
            self._moves_to(replace(self._placement, script=REPRO_FILE))
        self._drop(sorted(self._placement.companions), self._without_files)
        for depth in itertools.count(1):
            names = [name for name, one in self._placement.companions.items() if one.is_copied]
            entries = [
                (name, entry)
                for name in names
                for entry in settings.entries_of(name, self._placement.content_of(name), depth)
            ]
            if not entries:
                break
            self._drop(entries, self._without_entries)

    @property
    def _placement(self) -> Placement:
        return self._oracle.placement

    def _drop(self, items: list[T], without: Callable[[Sequence[T]], Placement]) -> None:
        pending = [items] if items else []
        for group in pending:
            if not self._has_time():
                return
            if not self._moves_to(without(group)) and len(group) > 1:
                pending += [group[: len(group) // 2], group[len(group) // 2 :]]

    def _moves_to(self, placement: Placement) -> bool:
        return self._has_time() and self._oracle.moves_to(
            placement, self._program, self._thoroughly
        )

    def _without_files(self, names: Sequence[str]) -> Placement:
        rest = {name: one for name, one in self._placement.companions.items() if name not in names}
        edited = {name: text for name, text in self._placement.edited.items() if name in rest}
        return replace(self._placement, companions=rest, edited=edited)

    def _without_entries(self, entries: Sequence[tuple[str, settings.Entry]]) -> Placement:
        edited = dict(self._placement.edited)
        for name in {name for name, _ in entries}:
            own = [entry for home, entry in entries if home == name]
            edited[name] = settings.without(name, self._placement.content_of(name), own)
        return replace(self._placement, edited=edited)
