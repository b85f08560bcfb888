"""Something that repeats in the program, and could be what the report counts as a step."""

from __future__ import annotations


class Clock:
    def __init__(self, source: str, where: str | None = None) -> None:
        self.source = source
        self.where = where
        self.steps = 0
        # It may be set-up, such as loading data, with the real work still to come.
        self.is_provisional = False
        # The rest is the recorder's schedule for this clock.
        self.id: int | None = None
        self.due_step = 0
        self.due_time = 0.0
        self.first_sample_time = 0.0
        self.sampling_seconds = 0.0

    @property
    def is_hot(self) -> bool:
        """Its steps are so short that a system call at each would be felt."""
        return False
