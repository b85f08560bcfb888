"""Running averages."""

from collections import defaultdict


class Average:
    def __init__(self):
        self.total = 0.0
        self.count = 0

    def add(self, value):
        self.total += value
        self.count += 1

    @property
    def mean(self):
        return self.total / max(self.count, 1)


class Meters:
    def __init__(self):
        self.averages = defaultdict(Average)

    def update(self, name, value):
        self.averages[name].add(value)

    def __str__(self):
        return ", ".join(f"{name} {one.mean:.3f}" for name, one in self.averages.items())
