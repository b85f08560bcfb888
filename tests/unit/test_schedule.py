import pytest

from leakrepro.probe.inspection.schedule import Schedule

KIB, MIB = 1024, 1024**2


def play(level_at, steps=2000, gpu_at=lambda step: 0):
    """The steps of the snapshots, and the window that each would plan."""
    schedule, taken = Schedule(KIB), {}
    for step in range(1, steps + 1):
        sample = [100 * MIB + int(level_at(step)), 0, gpu_at(step), 0, 9, 3]
        schedule.observe(step, sample)
        if schedule.is_due(step):
            taken[step] = schedule.next_window(step)
            schedule.snapshot_taken(step, sample)
    return taken


@pytest.mark.parametrize(
    "level_at",
    [
        lambda step: 0,
        lambda step: 32 * step,
        lambda step: 50 * MIB * (step > 1),
        lambda step: 300 * MIB * (step % 100 == 0),
        lambda step: 2 * KIB * min(step, 40),
        lambda step: 50 * MIB * (step < 9),
        lambda step: -5 * MIB * (step % 50 == 0),
    ],
    ids=[
        "flat",
        "under the threshold",
        "first step",
        "spikes",
        "a little settling",
        "a fall",
        "dips",
    ],
)
def test_a_process_that_does_not_grow_is_left_alone(level_at):
    assert play(level_at) == {}


def test_a_steady_leak_gets_three_quick_snapshots_and_then_few():
    taken = play(lambda step: 100 * KIB * step)
    assert list(taken)[:3] == [14, 22, 30]
    assert len(taken) <= 5
    assert taken[22] == (22, 27)


def test_a_small_leak_is_looked_at_too():
    assert len(play(lambda step: 1.5 * KIB * step, steps=200)) >= 3


def test_a_leak_that_follows_a_warm_up_gets_three_snapshots_of_its_own():
    taken = play(lambda step: MIB * min(step, 100) + 20 * KIB * step, steps=400)
    assert len([step for step in taken if step > 100]) >= 3


def test_stairs_get_three_snapshots_though_another_resource_rose_between_them():
    taken = play(lambda step: 20 * KIB * step, 400, gpu_at=lambda step: 8 * MIB * (step // 40))
    assert len({step // 40 for step in taken}) >= 3


def test_something_that_rose_once_does_not_hide_a_later_leak():
    def level_at(step):
        return MIB * min(step, 40) + 100 * KIB * max(step - 200, 0)

    taken = play(level_at, 400, gpu_at=lambda step: MIB * (step > 45))
    assert len([step for step in taken if step > 200]) >= 3


def test_two_resources_that_rise_together_share_their_snapshots():
    assert len(play(lambda step: 1.5 * KIB * step, gpu_at=lambda step: MIB * step)) <= 5


def test_a_leak_is_looked_at_before_it_makes_up_for_what_start_up_freed():
    assert len(play(lambda step: 50 * MIB * (step < 9) + 20 * KIB * step, steps=200)) >= 3


def test_a_window_is_planned_around_the_next_stair():
    taken = play(lambda step: 8 * MIB * (step // 40), steps=130)
    assert list(taken) == [42, 82, 122]
    start, end = taken[82]
    assert 110 < start < 120 < end < 125


@pytest.mark.parametrize(("extra", "kept"), [(0, 0), (900_000, 0), (2**21 + 500, 500)])
def test_a_tracers_overhead_is_not_the_programs_growth(extra, kept):
    def sample(host):
        return [host, 0, 0, 0, 0, 0]

    schedule = Schedule(1024)
    schedule.observe(10, sample(10_000))
    schedule.snapshot_taken(10, schedule.less_tracer_overhead(10, sample(10_000)))
    schedule.observe(18, sample(18_000))
    assert schedule.less_tracer_overhead(23, sample(23_000 + extra)) == sample(23_000 + kept)


def test_a_stair_that_a_window_waited_for_is_no_overhead():
    def sample(step):
        return [1500 * KIB * (step // 50), 0, 0, 0, 0, 0]

    schedule = Schedule(1024)
    for step in range(1, 56):
        schedule.observe(step, sample(step))
    _, end = schedule.next_window(55)
    schedule.snapshot_taken(55, sample(55))
    schedule.observe(90, sample(90))
    assert end > 100
    assert schedule.less_tracer_overhead(end, sample(end)) == sample(end)
