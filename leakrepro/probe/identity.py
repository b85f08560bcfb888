"""Works out a process's rank and owner from its launcher's variables."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

from .adapters.launchers import LAUNCHER_VARIABLES
from .settings import OWNER_VARIABLE

Place = Optional[dict[str, int]]


def read_place(environment: Mapping[str, str]) -> Place:
    """The rank and related numbers that the innermost launcher has set, or None."""
    for variables in LAUNCHER_VARIABLES:
        texts = {field: environment.get(name, "") for field, name in variables.items()}
        place = {field: int(text) for field, text in texts.items() if text.isdecimal()}
        if "rank" in place:
            return place
    return None


def is_helper(command: Sequence[str]) -> bool:
    """Whether a command line is that of a child of multiprocessing.

    Such a child inherits any variables that its parent set for itself.
    """
    return "-c" in command or "--multiprocessing-fork" in command


class Identity(NamedTuple):
    """A process's rank and owner. A rank passes it to its children through the environment."""

    rank: int
    pid: int
    owner: int | None = None
    # Where a launcher put it, and what the variables said, even if they were only inherited.
    place: Place = None
    inherited: Place = None

    @classmethod
    def of_owner(cls) -> Identity | None:
        text = os.environ.get(OWNER_VARIABLE)
        return cls(*json.loads(text)) if text else None

    def publish(self) -> None:
        os.environ[OWNER_VARIABLE] = json.dumps(self)

    def of_worker(self) -> Identity:
        return self._replace(pid=os.getpid(), owner=self.pid, place=None)

    @property
    def has_own_slot(self) -> bool:
        return "local_rank" in (self.place or {})
