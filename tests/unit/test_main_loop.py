import pytest

from leakrepro.probe.steps.loops import Loop, main_loop


@pytest.mark.parametrize(("by_probe", "expected"), [(True, "batches"), (False, "epochs")])
def test_a_snapshot_between_epochs_is_not_the_outer_loops_work(by_probe, expected):
    epochs, batches, now = Loop("loop", "epochs"), Loop("loop", "batches"), 0.0
    batches.parent = epochs
    for _ in range(4):
        epochs.count_iteration(now)
        now += 0.3
        if by_probe:
            epochs.resume(now)
        for _ in range(50):
            batches.count_iteration(now)
            now += 0.001
    assert main_loop([epochs, batches]).where == expected
