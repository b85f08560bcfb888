"""Defines a clock: a count of something that repeats, and that may be the report's steps."""

from __future__ import annotations


class Clock:
    """One source of steps, such as an optimizer or a loop, with its sampling schedule."""

    def __init__(self, source: str, where: str | None = None) -> None:
        self.source = source
        self.where = where
        self.steps = 0
        # It may be set-up, such as loading data, with the real work still to come.
        self.is_provisional = False
        # Of a loop: whether its turns call a model.
        self.calls_model = False
        # The rest is the recorder's schedule for this clock.
        self.id: int | None = None
        self.sampled_step = self.due_step = 0
        self.due_time = 0.0
        self.first_sample_time = 0.0
        self.sampling_seconds = 0.0

    @property
    def is_hot(self) -> bool:
        """Whether its steps are so short that a system call at each would slow the program."""
        return False
