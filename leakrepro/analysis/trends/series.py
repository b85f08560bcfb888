"""A series of samples, and the envelopes that the shape tests read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leakrepro.analysis.trends.order_statistics import median, running
from leakrepro.record.samples import Array

_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True)
class Series:
    """Values against a strictly rising axis: steps, or seconds where there are no steps."""

    x: Array
    y: Array

    @classmethod
    def of(cls, x: Array, y: Array) -> Series:
        """Leaves out what was not measured, and all but the last value at one position."""
        known = np.isfinite(x) & np.isfinite(y)
        if not known.all():
            x, y = x[known], y[known]
        last = np.append(x[1:] > x[:-1], True)
        return cls(x, y) if last.all() else cls(x[last], y[last])

    def __len__(self) -> int:
        return len(self.x)

    @property
    def start(self) -> float:
        return float(self.x.item(0))

    @property
    def end(self) -> float:
        return float(self.x.item(-1))

    @property
    def span(self) -> float:
        return self.end - self.start

    def at_share(self, share: float) -> float:
        return self.start + share * self.span

    def since(self, start: float) -> Series:
        first = int(self.x.searchsorted(start))
        return Series(self.x[first:], self.y[first:])

    @cached_property
    def drift(self) -> float:
        """The typical slope from one sample to the next."""
        return median(np.diff(self.y) / np.diff(self.x))

    @cached_property
    def noise(self) -> float:
        """The scatter of single samples, blind to rare jumps."""
        change = np.diff(self.y) - self.drift * np.diff(self.x)
        return float(_MAD_TO_SIGMA * median(np.abs(change)) / np.sqrt(2))

    @property
    def spike_width(self) -> int:
        """The most samples that a spike spans at the run's end, where they are sparsest."""
        return max(3, len(self) - int(self.x.searchsorted(self.at_share(0.98), "right")))

    @cached_property
    def without_spikes(self) -> Array:
        """Cuts off what is gone again within a few samples; leaves ramps and stairs alone."""
        width = self.spike_width
        lows = running(np.minimum, self.y, width)
        padded = np.concatenate([np.full(width - 1, lows[0]), lows, np.full(width - 1, lows[-1])])
        return running(np.maximum, padded, width)

    @cached_property
    def floor(self) -> Array:
        """At each sample, how much is never given back later."""
        return lowest_ahead(self.y)

    def rise_since(self, start: float) -> float:
        """How far the highest lasting level after `start` lies above the level there."""
        level = self.without_spikes[min(int(self.x.searchsorted(start)), len(self) - 1) :]
        return float(level.max() - level[0])


def lowest_ahead(values: Array) -> Array:
    return np.minimum.accumulate(values[::-1])[::-1]
