"""Counts training steps from the calls of one optimizer or several."""

from __future__ import annotations

import weakref


class OptimizerSteps:
    """Follows the optimizer that steps most often, so that a GAN's two count as one."""

    def __init__(self) -> None:
        self._known: dict[int, weakref.ref[object]] = {}
        self._leader = 0
        self._waiting: set[int] = set()

    def steps_in_call(self, optimizer: object) -> int:
        """How many steps this call of `optimizer.step()` adds to the count."""
        key = id(optimizer)
        steps = 1
        if key not in self._known:
            self._known[key] = weakref.ref(optimizer, lambda _: self._known.pop(key, None))
        elif key in self._waiting:
            steps = 2  # it stepped twice while the leader did not, and its first was passed over
        elif key != self._leader:
            self._waiting.add(key)
            return 0
        self._leader = key
        self._waiting.clear()
        return steps
