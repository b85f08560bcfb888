"""Who is a rank, from what each process was told and what it did."""

import itertools

import pytest
from folders import Folder

from leakrepro.probe.identity import read_place
from leakrepro.record.run import read_run


@pytest.fixture
def job():
    folder, pids = Folder(steps=2), itertools.count(1)

    def start(owner=None, variables=None, joins=None, trains=False, **header):
        pid, place = next(pids), read_place(variables or {})
        role = "rank" if place or owner is None else "worker"
        header |= {"pid": pid, "time": pid / 100, "owner": owner, "place": place, "role": role}
        journal = folder.rank(0, clock="optimizer" if trains else None, header=header)
        if joins:
            journal.event("joined", rank=joins[0], world=joins[1])
        return pid

    def teams():
        ranks = read_run(folder.path).ranks
        return {rank.number: [one.pid for one in (rank.main, *rank.workers)] for rank in ranks}

    start.teams = teams
    return start


def test_a_parent_that_only_spawns_is_no_rank(job):
    parent = job()
    job(parent)  # its resource tracker
    first, second = job(parent, joins=(0, 2)), job(parent, joins=(1, 2))
    loader = job(second)
    assert job.teams() == {0: [first], 1: [second, loader]}


def test_a_parent_that_joins_the_group_is_a_rank_beside_its_children(job):
    parent = job(joins=(0, 2))
    child, loader = job(parent, joins=(1, 2)), job(parent)
    assert job.teams() == {0: [parent, loader], 1: [child]}


def test_a_schedulers_task_that_starts_a_launcher_gives_way_to_its_ranks(job):
    task = job(variables={"SLURM_PROCID": "1"})
    rank = job(task, {"SLURM_PROCID": "1", "RANK": "8", "LOCAL_RANK": "0"})
    assert job.teams() == {8: [rank]}


@pytest.mark.parametrize(
    "how", [{"variables": {"RANK": "0", "LOCAL_RANK": "0"}}, {"trains": True}, {"joins": (0, 4)}]
)
def test_helpers_that_form_a_group_of_their_own_stay_workers(job, how):
    rank = job(**how)
    engine = [job(rank, joins=(number, 2)) for number in (0, 1)]
    assert job.teams() == {0: [rank, *engine]}


def test_programs_before_and_after_the_training_are_no_ranks(job):
    job()
    trainer = job(trains=True)
    job()
    assert job.teams() == {0: [trainer]}


def test_ranks_that_were_started_on_other_machines_keep_their_own_process_ids(job):
    here = job(variables={"SLURM_PROCID": "0"})
    there = job(variables={"SLURM_PROCID": "1"}, node="run@other")
    assert job.teams() == {0: [here], 1: [there]}


@pytest.mark.parametrize("variables", [{}, {"RANK": "-1"}, {"RANK": "chief"}, {"LOCAL_RANK": "1"}])
def test_variables_that_name_no_rank_give_no_place(variables):
    assert read_place(variables) is None
