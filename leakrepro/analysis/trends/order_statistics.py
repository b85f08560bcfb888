"""Fast medians and minima. A large job needs millions, and numpy's cost far more to call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Union

import numpy as np

from leakrepro.record.samples import Array

Numbers = Union[Array, Sequence[float]]


def median(values: Numbers) -> float:
    """The median of values that hold no NaN."""
    ordered, count = np.array(values, dtype=np.float64), len(values)
    ordered.sort()
    return (ordered.item((count - 1) // 2) + ordered.item(count // 2)) / 2 if count else math.nan


def least(values: Array) -> float:
    return values.item(values.argmin())


def running(pick: np.ufunc, values: Array, width: int) -> Array:
    """The minimum or maximum of each `width` neighbours, in time that grows as log(width)."""
    covered = 1
    while covered < width:
        shift = min(covered, width - covered)
        values = pick(values[:-shift], values[shift:])
        covered += shift
    return values
