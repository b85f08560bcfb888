"""What counts as the same leak, on scripted sightings."""

from dataclasses import replace

import pytest

from leakrepro.analysis.results import Suspect
from leakrepro.experiment.signature import of_suspect
from leakrepro.minimize.oracle.acceptance import Oracle, Sighting
from leakrepro.minimize.oracle.trial_runner import Placement
from leakrepro.minimize.syntax.program import Effect, Program

KIB = 1024
BEFORE, AFTER = Program.parse("before = 1\n"), Program.parse("after = 1\n")
RANK_0 = frozenset({0})


def leak(*chain, rate=100 * KIB, mechanism="container", resource="host"):
    kind = chain[-1][1]
    suspect = Suspect(kind, "", rate, [], 1, 1, None, None, mechanism, "", list(chain))
    return of_suspect(suspect, resource, "repro.py")


def kept_in(name, kind="torch.Tensor", **fields):
    return leak(("", ""), (name, "list"), ("[*]", kind), **fields)


class Scripted(Oracle):
    def __init__(self, before, after):
        super().__init__(Placement(2), "host", KIB)
        self.sightings = {BEFORE.code: before, AFTER.code: after}
        self.looks = 0
        self.set_floor(before.rate)

    def look(self, program, thoroughly):
        self.looks += 1
        return self.sightings[program.code]


def accepts(after, effect=Effect.NONE, others=()):
    before = Sighting(100 * KIB, RANK_0, list(others))
    return Scripted(before, after).accepts(BEFORE, AFTER, effect)


def test_a_smaller_leak_passes_while_it_is_well_above_the_threshold():
    assert accepts(Sighting(20 * KIB, RANK_0))
    assert not accepts(Sighting(4 * KIB, RANK_0))
    assert not accepts(None)


def test_a_faster_leak_has_lost_a_release_unless_a_guard_was_unwrapped():
    assert not accepts(Sighting(200 * KIB, RANK_0))
    assert accepts(Sighting(200 * KIB, RANK_0), Effect.QUICKENS)


def test_a_rank_that_was_clean_must_stay_so():
    assert not accepts(Sighting(100 * KIB, frozenset({0, 1})))


@pytest.mark.parametrize(
    "new",
    [
        kept_in("window"),
        leak(("", ""), ("weight", "Tensor"), (".grad_fn", "autograd graph"), mechanism="autograd"),
        kept_in("files", "_io.FileIO", resource="fds", rate=1),
    ],
    ids=["clear or maxlen", "zero_grad", "close"],
)
def test_a_second_leak_fails_unless_it_was_there_before(new):
    assert not accepts(Sighting(100 * KIB, RANK_0, [new]))
    assert accepts(Sighting(100 * KIB, RANK_0, [new]), others=[new])


def test_smaller_sizes_may_not_make_the_leak_harder_to_see():
    assert not accepts(Sighting(50 * KIB, RANK_0), Effect.RESIZES)
    assert accepts(Sighting(100 * KIB, RANK_0), Effect.RESIZES)


def test_a_program_is_looked_at_once():
    oracle = Scripted(Sighting(100 * KIB, RANK_0), Sighting(100 * KIB, RANK_0))
    assert oracle.accepts(BEFORE, AFTER, Effect.NONE)
    assert oracle.accepts(BEFORE, Program.parse(AFTER.code), Effect.NONE)
    assert oracle.looks == 2


ORIGINAL = leak(
    ("fit() -> ", ""),
    ("self", "shop.Trainer"),
    (".staged", "dict"),
    ("[*]", "torch.Tensor"),
)


@pytest.mark.parametrize("name", ["staged", "saver_staged"])
def test_the_holder_is_the_same_after_inlining(name):
    assert ORIGINAL.matches(kept_in(name))


@pytest.mark.parametrize(
    "other",
    [
        kept_in("window"),
        kept_in("staged", "bytearray"),
        kept_in("staged", mechanism="autograd"),
        kept_in("staged", resource="gpu"),
        replace(kept_in("staged"), is_bounded=True),
    ],
    ids=["holder", "type", "mechanism", "resource", "bound"],
)
def test_another_leak_is_not_the_same(other):
    assert not ORIGINAL.matches(other)


def test_unwrapping_a_guard_does_not_excuse_a_lost_clear():
    before, after = kept_in("window", rate=100), kept_in("window", rate=20 * KIB)
    assert not accepts(Sighting(100 * KIB, RANK_0, [after]), Effect.QUICKENS, [before])
