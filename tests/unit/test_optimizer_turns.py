import pytest

from leakrepro.probe.steps.optimizers import OptimizerSteps


class Optimizer:
    def __eq__(self, other):
        raise AssertionError("the probe must call no user code")


def count(calls):
    turns = OptimizerSteps()
    return sum(turns.steps_in_call(optimizer) for optimizer in calls)


def test_one_optimizer_counts_every_call():
    assert count([Optimizer()] * 100) == 100


def test_a_gans_two_optimizers_count_once_a_turn():
    assert count([Optimizer(), Optimizer()] * 100) == pytest.approx(100, abs=1)


def test_a_new_optimizer_for_each_trial_loses_no_step():
    assert count(optimizer for _ in range(10) for optimizer in [Optimizer()] * 30) == 300


def test_a_new_optimizer_for_each_step_loses_no_step():
    assert count([Optimizer() for _ in range(100)]) == 100


def test_two_optimizers_that_take_turns_by_phase_lose_no_step():
    first, second = Optimizer(), Optimizer()
    assert count(([first] * 25 + [second] * 25) * 4) == 200
