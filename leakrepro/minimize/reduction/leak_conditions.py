"""What a leak may need, such as several ranks, workers or a GPU, and ways to do without each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from leakrepro.minimize.frameworks import features_of
from leakrepro.minimize.oracle.trial_runner import Placement
from leakrepro.minimize.passes.workers_and_gpu import no_gpu, no_workers
from leakrepro.minimize.reduction.reducer import Pass
from leakrepro.minimize.syntax.program import Program

RANKS = "more than one rank"
WORKERS = "loader workers"
GPU = "a GPU"


@dataclass(frozen=True)
class Simplification:
    """A program, and how it is run."""

    program: Program
    placement: Placement
    resource: str


def conditions_of(variant: Simplification, used_gpu: bool) -> list[str]:
    present = {
        RANKS: variant.placement.nproc > 1,
        WORKERS: any(no_workers(variant.program)),
        GPU: used_gpu and (variant.resource == "gpu" or any(no_gpu(variant.program))),
    }
    return [name for name, has in present.items() if has] + features_of(variant.program)


def without(variant: Simplification, condition: str) -> Simplification:
    if condition == RANKS:
        return with_ranks(variant, 1)
    if condition == WORKERS:
        return replace(variant, program=_edited(variant.program, no_workers))
    resource = "host" if variant.resource == "gpu" else variant.resource
    return Simplification(_edited(variant.program, no_gpu), variant.placement, resource)


def with_ranks(variant: Simplification, nproc: int) -> Simplification:
    return replace(variant, placement=replace(variant.placement, nproc=nproc))


def lighter(
    variant: Simplification, used_gpu: bool
) -> Iterator[Callable[[Simplification], Simplification]]:
    """Ways to drop a requirement, each to be tried on the result of the one before."""
    present = conditions_of(variant, used_gpu)
    for condition in (GPU, WORKERS, RANKS):
        if condition in present:
            yield lambda one, condition=condition: without(one, condition)  # type: ignore[misc]
    if variant.placement.nproc > 2:
        yield lambda one: with_ranks(one, min(one.placement.nproc, 2))


def _edited(program: Program, edits: Pass) -> Program:
    edit = next(iter(edits(program)), None)
    return program.apply(edit) if edit else program
