"""The check of each framework: its launcher, its optimizer's steps and its tensors."""

from __future__ import annotations

from dataclasses import replace

from leakrepro.doctor.comparison import Signal, read_blame
from leakrepro.doctor.gpu import judge_allocators
from leakrepro.doctor.host import by_the_heap
from leakrepro.doctor.planted_runs import PlantedLeak, PlantedRun, PlantedRuns
from leakrepro.doctor.results import Check
from leakrepro.errors import UsageError
from leakrepro.launch.frameworks import Framework
from leakrepro.record.events import FrameworkImported

TENSOR_BYTES = 256 * 1024


def check_framework(runs: PlantedRuns, framework: Framework, is_installed: bool) -> list[Check]:
    name = framework.name
    if not is_installed:
        mend = f"if your job uses it, {framework.install_hint}"
        return [Check(name, "not measured", "this interpreter lacks it", mend)]
    plant = PlantedLeak("tensors.py", name, TENSOR_BYTES, inspect=True, framework=name)
    try:
        return runs.prove(plant, judge_framework)
    except UsageError as error:  # the interpreter that was set up for it is gone or broken
        return [Check(name, "failed", str(error), framework.install_hint)]


def judge_framework(outcome: PlantedRun) -> list[Check]:
    check = by_the_heap(read_blame(outcome, Signal(outcome.plant.framework), "kept[*]"), outcome)
    loaded = [
        event for rank in outcome.run.ranks for event in rank.journal.events(FrameworkImported)
    ]
    versions = [event.version for event in loaded if event.name == check.name]
    if versions:
        check = replace(check, detail=f"{versions[0]}: {check.detail}")
    return [check, *judge_allocators(outcome)]
