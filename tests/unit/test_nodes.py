import os
import shutil
import signal
from pathlib import Path

import pytest
from folders import GIB, MIB, Folder, found, note_kinds, really_leaking

from leakrepro import UsageError
from leakrepro.launch.frameworks import FRAMEWORKS
from leakrepro.launch.nodes import Nodes
from leakrepro.record.folder import Presence, claim
from leakrepro.record.run import read_run
from leakrepro.report.build import build_report

LOST = "torch.distributed.DistBackendError: NCCL error: remote process exited"


def place(rank, world=4, restart=0):
    sizes = {"world": world, "local_world": 2, "local_rank": rank % 2}
    return {"owner": None, "place": {"rank": rank, "restart": restart, **sizes}}


def node(number, clock=0.0, leaking=None):
    folder = Folder(nproc=2, name=f"node{number}", nnodes=2, node_rank=number)
    folder.time_of = lambda step: clock + step / 10
    folder.machine()
    ranks = [
        folder.rank(n, header=place(n), **really_leaking(MIB) if n == leaking else {})
        for n in (2 * number, 2 * number + 1)
    ]
    return folder, ranks


def merged(*folders, **options):
    return build_report(read_run(*(folder.path for folder in folders)), **options)


@pytest.mark.parametrize("leaking", [3, None])
def test_nodes_merge_by_rank_and_step_whatever_their_clocks_say(leaking):
    (first, _), (second, _) = node(0, clock=9e6), node(1, leaking=leaking)
    report = merged(second, first)
    assert found(report) == [(3, "main", "host", "steady")] * bool(leaking)
    assert (report.advice, [rank.steps for rank in report.ranks]) == ([], [300] * 4)


def test_a_node_runs_out_by_its_own_leaks_alone():
    report = merged(node(0, leaking=0)[0], node(1, leaking=3)[0])
    steps = [finding.runs_out.step for finding in report.findings]
    assert steps == [pytest.approx(300 + 10 * GIB / MIB, rel=0.01)] * 2


def test_a_folder_that_was_copied_into_another_counts_once():
    (first, _), (second, _) = node(0), node(1)
    shutil.copytree(second.path, first.path, dirs_exist_ok=True)
    assert len(read_run(first.path).nodes) == len(read_run(first.path, second.path).nodes) == 2


def test_a_missing_node_is_named_and_leaves_the_job_unsettled():
    first, _ = node(0)
    report = merged(first)
    assert (report.verdict, report.missing_ranks) == ("inconclusive", [2, 3])
    assert report.advice[0].startswith("node 1 (ranks 2, 3) is missing")
    own = merged(first, whole_job=False)
    assert (own.verdict, note_kinds(own)) == ("clean", {"missing-node"})


def test_two_runs_are_not_taken_for_two_nodes():
    one, other = Folder(name="monday"), Folder(name="tuesday")
    one.rank(0)
    other.rank(0)
    with pytest.raises(UsageError, match="both hold rank 0"):
        merged(one, other)


@pytest.mark.parametrize("clock", [0.0, 9e6])
def test_the_victim_on_one_node_comes_before_the_complaints_on_another(clock):
    (first, ranks), (second, _) = node(0, clock=1e3), node(1, clock=clock)
    ranks[0].event("exception", message=LOST, traceback="", time=1031.0, step=300)
    second.launcher.event("exit", pid=103, code=-signal.SIGKILL, time=clock + 31)
    failure = merged(first, second).failure
    assert (failure.kind, failure.rank) == ("killed", 3)
    assert "folder is missing" in merged(first).failure.evidence[-1]


def test_the_complaints_that_follow_another_nodes_stop_are_no_failure():
    (first, ranks), (second, _) = node(0), node(1)
    ranks[0].event("exception", message=LOST, traceback="", time=31.0, step=300)
    second.node.event("stop", reason="interrupt", time=30.5)
    report = merged(first, second)
    assert (report.failure, report.stopped_by) == (None, "interrupt")


@pytest.mark.parametrize("leaks", [True, False])
def test_a_restarted_rank_starts_a_new_series(leaks):
    folder = Folder()
    folder.rank(0, header=place(0, 1), **really_leaking(MIB if leaks else 0))
    folder.launcher.event("exit", pid=100, code=-signal.SIGKILL, time=30.1)
    folder.time_of, folder.steps = (lambda step: 40 + step / 10), 200
    higher = dict.fromkeys(("heap", "anon", "data"), lambda _: GIB)
    folder.rank(0, header={**place(0, 1, restart=1), "pid": 200, "time": 40.0}, **higher)
    report = folder.report()
    assert (report.verdict, report.failure) == ("leak" if leaks else "clean", None)
    assert report.ranks[0].steps == (300 if leaks else 200)
    assert "before that, rank 0 failed: it was ended by SIGKILL" in report.notes[0].reason


def test_only_a_folder_in_which_a_node_is_at_work_can_be_shared():
    folder = claim(Path("shared"), "run", shared=True)
    assert claim(folder, "run", shared=True) == folder
    first, second = Presence(folder, "a"), Presence(folder, "b")
    with pytest.raises(UsageError, match="already holds a run"):
        claim(folder, "run")
    first.end()
    assert claim(folder, "run", shared=True) == folder
    os.utime(folder / "scratch" / "b.present", (0, 0))
    with pytest.raises(UsageError, match="already holds a run"):
        claim(folder, "run", shared=True)
    second.end()
    assert not (folder / "scratch").exists()


def test_the_launcher_gets_the_rendezvous_and_gloo_is_not_tied_to_loopback():
    nodes = Nodes("2", node_rank=1, rdzv_endpoint="head:29400")
    torch, oneflow = FRAMEWORKS["torch"], FRAMEWORKS["oneflow"]
    shared = {"--nproc_per_node=8", "--nnodes=2", "--node_rank=1"}
    assert set(torch.launcher(8, nodes)[2:]) == {*shared, "--rdzv_endpoint=head:29400"}
    assert set(oneflow.launcher(8, nodes)[2:]) == {
        *shared,
        "--master_addr=head",
        "--master_port=29400",
    }
    assert "GLOO_SOCKET_IFNAME" not in torch.variables({}, [], nodes)
    with pytest.raises(UsageError, match="has no --max-restarts"):
        oneflow.launcher(1, Nodes(max_restarts=1))


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"nnodes": "two"}, "a range like"),
        ({"nnodes": "3:2"}, "a range like"),
        ({"nnodes": "2"}, "--rdzv-endpoint"),
        ({"nnodes": "2", "rdzv_endpoint": "head:1"}, "--node-rank"),
        ({"nnodes": "2", "node_rank": 2}, "give 0 to 1"),
        ({"rdzv_endpoint": "http://head:1"}, "HOST:PORT"),
        ({"rdzv_endpoint": "head:99999"}, "not a port"),
    ],
)
def test_nodes_that_could_never_meet_are_refused(fields, said):
    with pytest.raises(UsageError, match=said):
        Nodes(**fields)
