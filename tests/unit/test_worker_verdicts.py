import pytest
from folders import KIB, MIB, Folder, found, note_kinds, per_step, really_leaking


@pytest.fixture
def folder():
    folder = Folder(nproc=2)
    folder.rank(0)
    folder.rank(1)
    return folder


def test_a_ranks_workers_give_one_finding_with_their_rates_added(folder):
    for pid in (201, 202):
        folder.worker(pid, rank=1, **really_leaking(256 * KIB))
    folder.worker(203, rank=0)
    report = folder.report()
    assert found(report) == [(1, "worker", "host", "steady")]
    assert report.findings[0].per_step == pytest.approx(512 * KIB)


def test_pages_that_stop_being_shared_are_copy_on_access(folder):
    pages = {"shared_dirty": per_step(-200 * KIB), "private_dirty": per_step(200 * KIB)}
    folder.worker(201, outside=pages)
    assert found(folder.report()) == [(0, "worker", "host", "copy-on-access")]


def test_a_mapped_dataset_raises_uss_and_is_no_leak(folder):
    folder.worker(201, outside={"uss": per_step(200 * KIB)}, file=per_step(200 * KIB))
    report = folder.report()
    assert (report.verdict, note_kinds(report)) == ("clean", {"mapped-files"})


@pytest.mark.parametrize("epochs", [2, 6])
def test_growth_that_each_epochs_new_workers_give_back_is_a_note(folder, epochs):
    length = 300 // epochs
    for epoch in range(epochs):
        life = range(epoch * length + 1, (epoch + 1) * length + 1)
        folder.worker(200 + epoch, life, heap=lambda step: MIB * ((step - 1) % length))
    report = folder.report()
    assert (report.verdict, note_kinds(report)) == ("clean", {"sawtooth"})


def test_workers_that_never_leave_pile_up(folder):
    for epoch in range(10):
        folder.worker(200 + epoch, range(30 * epoch + 1, 301))
    report = folder.report()
    assert found(report) == [(0, "worker", "host", "workers-pile-up")]
    assert report.findings[0].per_step == pytest.approx(9 * MIB / 30, rel=0.01)


@pytest.mark.parametrize(("each", "verdict"), [(0, "clean"), (MIB, "leak")])
def test_children_that_pile_up_weigh_what_they_hold_and_not_what_workers_do(each, verdict):
    folder = Folder()
    folder.rank(children=per_step(1), child_anon=lambda _: each)
    folder.worker(200)
    assert folder.report().verdict == verdict
