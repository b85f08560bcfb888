"""Times the loops of the user's code, and holds the rules for which is the main one."""

from __future__ import annotations

from collections.abc import Collection

from .step_clock import Clock

# Fewer iterations than this are set-up, if any other loop has as many.
SUBSTANTIAL_ITERATIONS = 20
# An outer loop with this many iterations is the main loop, unless each is a whole epoch.
MANY_OUTER_ITERATIONS = 40
EPOCH_ITERATIONS = 64
# An iteration this short is arithmetic, not a step of training or inference.
HOT_ITERATION_SECONDS = 20e-6


class Loop(Clock):
    """A clock that counts one loop's iterations, and knows the loop around it."""

    def __init__(
        self, source: str, where: str | None = None, lines: range = range(0), endless: bool = False
    ) -> None:
        super().__init__(source, where)
        self.is_endless = endless
        self.lines = lines
        self.parent: Loop | None = None
        self.retired = False
        self.first_iteration = 0.0
        self.last_iteration = 0.0
        self.busy_seconds = 0.0
        self.probe_seconds = 0.0
        self.review_at = 1
        self._parent_steps = 0

    def count_iteration(self, now: float) -> None:
        parent_steps = self.parent.steps if self.parent else 0
        if not self.steps:
            self.first_iteration = now
        elif parent_steps == self._parent_steps:
            gap = now - self.last_iteration
            # A far longer gap than usual means that the loop was left and entered again.
            if self.steps < 5 or gap < 100 * self.busy_seconds / self.steps:
                self.busy_seconds += gap
        self._parent_steps = parent_steps
        self.last_iteration = now
        self.steps += 1

    def resume(self, now: float) -> None:
        """Leaves the time that the probe took at this iteration out of every loop's timing."""
        around: Loop | None = self
        while around is not None:
            around.probe_seconds += now - self.last_iteration
            around = around.parent
        self.last_iteration = now

    @property
    def is_hot(self) -> bool:
        return self.busy_seconds < HOT_ITERATION_SECONDS * self.steps

    def is_inside(self, other: Clock | None) -> bool:
        outer = self.parent
        while outer is not None and outer is not other:
            outer = outer.parent
        return outer is not None


def main_loop(loops: Collection[Loop]) -> Loop:
    """The loop that does the program's work, by model calls first and by time second."""
    candidates = [_working_level(loop, loops) for loop in loops if loop.parent is None]
    candidates = [loop for loop in candidates if loop.steps >= SUBSTANTIAL_ITERATIONS] or candidates
    with_model = [loop for loop in candidates if loop.calls_model]
    if with_model:
        return max(with_model, key=lambda loop: loop.busy_seconds)
    # Loading comes before the work, and may take longer; a summary comes after, and is brief.
    enough = min(max(loop.busy_seconds for loop in candidates) / 10, 1.0)
    lasting = [loop for loop in candidates if loop.busy_seconds >= enough]
    return max(lasting, key=lambda loop: loop.first_iteration)


def _working_level(outer: Loop, loops: Collection[Loop]) -> Loop:
    """Goes inwards from a loop over epochs to the loop over batches."""
    inner = [loop for loop in loops if loop.parent is outer and _does_the_work(loop, outer)]
    if not inner:
        return outer
    return _working_level(max(inner, key=lambda loop: loop.busy_seconds), loops)


def _does_the_work(inner: Loop, outer: Loop) -> bool:
    iterations_each = inner.steps / outer.steps
    if iterations_each < (2 if outer.steps < MANY_OUTER_ITERATIONS else EPOCH_ITERATIONS):
        return False
    if outer.calls_model:
        return inner.calls_model
    if inner.is_hot and outer.steps >= SUBSTANTIAL_ITERATIONS:
        return False
    elapsed = (
        max(inner.last_iteration, outer.last_iteration)
        - outer.first_iteration
        - outer.probe_seconds
    )
    return inner.busy_seconds >= elapsed / 3
