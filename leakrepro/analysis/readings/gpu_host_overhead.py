"""Recognises the host memory that a leak on the GPU takes with it, which is no second leak."""

from __future__ import annotations

from dataclasses import replace

from leakrepro.analysis.readings.reading import Reading
from leakrepro.analysis.remark import Remark
from leakrepro.analysis.suspects.explain import Explanation
from leakrepro.analysis.trends.trend import Bar
from leakrepro.analysis.verdict import Evidence
from leakrepro.probe.adapters.torch_overhead import gpu_bookkeeping


def as_gpu_bookkeeping(
    explanation: Explanation, leaks: list[Explanation]
) -> tuple[Reading, Remark] | None:
    """If one of `leaks` explains the growth: the reading, now excused, and a note that says why."""
    reading, trend = explanation.reading, explanation.reading.trend
    on_gpus = [
        leak
        for leak in leaks
        if leak.reading.resource == "gpu" and leak.reading.source.kind == reading.source.kind
    ]
    rises_on_the_host = reading.may_leak and reading.resource == "host"
    if not (on_gpus and rises_on_the_host and reading.source.timeline.has_steps):
        return None
    most = sum(gpu_bookkeeping(leak.reading.trend.line.slope, _tensors(leak)) for leak in on_gpus)
    if trend.line.slope > most or _has_a_holder_of_its_own(explanation, on_gpus):
        return None
    note = reading.remark("gpu-bookkeeping", slope=trend.line.slope)
    return replace(reading.given(Evidence.GPU_BOOKKEEPING), bar=Bar(most, reading.bar.growth)), note


def _tensors(leak: Explanation) -> float:
    return sum(suspect.count_per_step or 0 for suspect in leak.suspects) or 1


def _has_a_holder_of_its_own(explanation: Explanation, on_gpus: list[Explanation]) -> bool:
    """Whether some variable that holds nothing on a GPU leaks host memory by itself."""
    shared = {tuple(suspect.chain[:2]) for leak in on_gpus for suspect in leak.suspects}
    return any(
        suspect.mechanism in ("container", "accumulation", "cache")
        and tuple(suspect.chain[:2]) not in shared
        and (suspect.per_step or 0) >= explanation.reading.bar.slope
        for suspect in explanation.suspects
    )
