"""The accounting of suspects, on scripted snapshots."""

import collections
import functools
import io
import re
from pathlib import Path

import pytest
from folders import GIB, KIB, MIB, Folder, found, note_kinds, really_leaking
from rich.console import Console

from leakrepro.analysis.results import TypeGrowth
from leakrepro.report.render.reference_graph import draw_graph
from leakrepro.report.render.text import print_report
from leakrepro.report.saved import reopen
from leakrepro.report.sections.suspects import suspect_blocks

ROOT = (("fit() -> ", ""),)


def container(name, each, step, root=ROOT, sites=(), **facts):
    holder = (*root, (name, "list"))
    return {
        holder: {"count": 1, "host": each * step, **facts},
        (*holder, ("[*]", "torch.Tensor")): {"count": step, "host": each * step, "sites": sites},
    }


def site(line, weight=5, text="kept.append(x)"):
    library = ["/env/lib/site-packages/torch/nn/linear.py", 9]
    users = [["/project/pkg/train.py", line, text]]
    return {"weight": weight, "count": 5, "users": users, "library": library}


def judge(rate, rows, **options):
    folder = Folder(inspect=True)
    folder.snapshots(folder.rank(**really_leaking(rate)), rows, **options)
    folder.machine()
    report = folder.report()
    Path("run").rename(f"run{len(list(Path().iterdir()))}")
    return report


def test_a_suspect_has_its_type_count_bytes_path_line_and_mend():
    (finding,) = judge(MIB, lambda step: container("kept", MIB, step, sites=[site(20)])).findings
    (suspect,) = finding.suspects
    assert (suspect.type, suspect.path) == ("torch.Tensor", "fit() -> kept[*]")
    assert (suspect.count_per_step, suspect.per_step) == pytest.approx((1, MIB))
    assert suspect.sites == ["pkg/train.py:20", "torch/nn/linear.py:9"]
    assert (suspect.origin.text, suspect.mechanism) == ("kept.append(x)", "container")
    assert (finding.explained, finding.unexplained) == pytest.approx((1, 0))


def test_what_stopped_growing_or_was_emptied_is_no_suspect():
    def rows(step):
        full, emptied = container("full", MIB, min(step, 150)), container("reset", MIB, step % 120)
        return {**container("kept", MIB, step), **full, **emptied}

    assert [s.path for s in judge(MIB, rows).findings[0].suspects] == ["fit() -> kept[*]"]


def test_a_snapshot_that_was_killed_after_it_handed_its_table_on_is_passed_over():
    folder = Folder(inspect=True)
    rank = folder.rank(**really_leaking(MIB))
    folder.snapshots(rank, lambda step: container("kept", MIB, step), steps=(50, 100, 150, 200))
    folder.report()
    first = next(p for p in Path("run/snapshots").iterdir() if '"step":50' in p.read_text())
    first.write_text(first.read_text().splitlines()[0] + "\n")
    assert reopen(Path("run"))[1].findings[0].suspects[0].path == "fit() -> kept[*]"


def test_two_snapshots_are_too_few():
    report = judge(MIB, lambda step: container("kept", MIB, step), steps=(100, 150))
    assert (report.findings[0].suspects, report.findings[0].explained) == ([], None)
    assert note_kinds(report) == {"not-inspected"}


def test_a_small_list_is_never_blamed_for_a_large_native_leak():
    (finding,) = judge(MIB, lambda step: container("losses", 2 * KIB, step)).findings
    assert (finding.suspects, finding.unexplained) == ([], 1)


def test_native_memory_is_charged_no_more_than_is_left_to_explain():
    def rows(step):
        return container("kept", MIB // 4, step)

    (finding,) = judge(MIB, rows, native_sites=[site(7, weight=50 * MIB)]).findings
    assert [(s.type, s.path) for s in finding.suspects][0] == ("native memory", None)  # noqa: RUF015
    assert [s.share for s in finding.suspects] == pytest.approx([0.75, 0.25])


def test_a_container_that_is_still_filling_to_its_bound_is_a_note():
    report = judge(MIB, lambda step: container("memory", MIB, step, bound=[step, 1000, 0]))
    assert (report.verdict, note_kinds(report)) == ("clean", {"bounded"})
    assert "200 of at most 1,000 entries" in report.notes[0].reason


@pytest.mark.parametrize(
    ("rate", "collectives", "facts", "verdict"),
    [(20 * KIB, 8, {}, "leak"), (14 * KIB, 3, {"maxlen": 1000}, "clean")],
)
def test_objects_tell_a_leak_from_the_flight_recorders_fill(rate, collectives, facts, verdict):
    def rows(step):
        bound = {"bound": [step, facts["maxlen"], 0]} if facts else {}
        return container("kept", rate - collectives * KIB, step, **bound)

    folder = Folder(inspect=True)
    journal = folder.rank(**really_leaking(rate), flight_records=lambda step: collectives * step)
    folder.snapshots(journal, rows)
    folder.machine()
    assert folder.report().verdict == verdict


def test_a_bound_beyond_the_machines_memory_is_no_bound():
    report = judge(MIB, lambda step: container("memory", MIB, step, bound=[step, GIB, 0]))
    assert report.findings[0].suspects[0].path == "fit() -> memory[*]"


def test_a_bound_that_the_run_went_past_is_no_bound():
    assert (
        judge(MIB, lambda step: container("x", MIB, step, bound=[step, 210, 0])).verdict == "leak"
    )


def test_a_bound_guessed_from_a_doubtful_name_is_inconclusive():
    report = judge(MIB, lambda step: container("seen", MIB, step, bound=[step, 1333, 1]))
    assert (report.verdict, note_kinds(report)) == ("inconclusive", {"bounded"})


def test_a_leak_is_found_behind_a_filling_container():
    def rows(step):
        filling = container("memory", MIB, step, bound=[step, 1000, 0])
        return {**filling, **container("kept", 20 * KIB, step)}

    (finding,) = judge(MIB + 20 * KIB, rows).findings
    assert finding.per_step == pytest.approx(20 * KIB)
    assert [suspect.path for suspect in finding.suspects] == ["fit() -> kept[*]"]


@pytest.mark.parametrize(
    ("each", "findings"), [(2 * KIB, []), (MIB, [(0, "main", "host", "garbage")])]
)
def test_garbage_leaks_only_if_much_piles_up_before_a_full_collection(each, findings):
    def rows(step):
        return {(("<unreachable>", "Batch"),): {"count": step, "host": each * step}}

    assert found(judge(each, rows)) == findings


def test_a_partial_walk_is_said():
    assert "partial" in note_kinds(judge(MIB, lambda s: container("kept", MIB, s), partial=True))


def test_one_partial_walk_does_not_undo_what_the_others_found():
    def rows(step):
        return container("kept", MIB * (step < 250), step)

    report = judge(MIB, rows, steps=(100, 150, 200, 250), partial=lambda step: step == 250)
    assert [one.path for one in report.findings[0].suspects] == ["fit() -> kept[*]"]


@pytest.mark.parametrize(
    ("on_the_host", "holder", "resources"),
    [
        (4 * KIB, "kept", ["gpu"]),
        (4 * KIB, "log", ["gpu", "host"]),
        (9 * KIB, "kept", ["gpu", "host"]),
    ],
)
def test_a_gpu_leaks_bookkeeping_on_the_host_is_a_note(on_the_host, holder, resources):
    def rows(step):
        found = {**container("kept", 0, step), **container(holder, on_the_host, step)}
        for chain in container("kept", 0, step):
            found[chain]["gpu"] = MIB * step
        return found

    folder = Folder(inspect=True)
    growth = {**really_leaking(on_the_host), "cuda0.allocated": lambda step: MIB * step}
    folder.snapshots(folder.rank(**growth), rows)
    report = folder.report()
    assert [finding.resource for finding in report.findings] == resources
    assert note_kinds(report) == ({"gpu-bookkeeping"} if resources == ["gpu"] else set())


def test_the_fingerprint_follows_the_holder_and_not_the_rate_or_line():
    def fingerprint(name, rate, line):
        report = judge(rate, lambda step: container(name, rate, step, sites=[site(line)]))
        return report.findings[0].fingerprint

    assert fingerprint("a", MIB, 1) == fingerprint("a", 2 * MIB, 99) != fingerprint("b", MIB, 1)


def test_the_text_shows_holder_line_and_what_is_unexplained():
    sites = [site(20, text="x = '[red]\x1b[2J'")]
    output = io.StringIO()
    report = judge(MIB, lambda step: container("kept", MIB // 2, step, sites=sites))
    print_report(report, Console(file=output))
    for line in (
        "Retained on rank 0 (50% of the growth)",
        "1 x torch.Tensor, 512 KiB a step",
        "held by  fit() -> kept[*]",
        r"made at  pkg/train.py:20  x = '[red]\x1b[2J'",
        "unexplained: 50%, 512 KiB a step",
    ):
        assert line in output.getvalue()


def test_the_graph_links_root_holder_and_suspect_and_quotes_their_names(monkeypatch):
    report = judge(MIB, lambda step: container('ke"pt', MIB, step, sites=[site(20)]))
    monkeypatch.setenv("PATH", "")
    assert "needs Graphviz" in draw_graph(report, Path("holders.png"))
    source = Path("holders.png.dot").read_text()
    assert source.count("->") == 2
    assert r'label="ke\"pt\nlist"' in source
    assert r"torch.Tensor\n1 MiB a step\npkg/train.py:20" in source
    assert "StandIn" not in source


@pytest.mark.parametrize(("held", "explained"), [(MIB, 1), (MIB // 2, 0.25)])
def test_a_warm_up_between_snapshots_leaves_nothing_unexplained_of_a_known_leak(held, explained):
    folder = Folder(inspect=True)
    growth = dict.fromkeys(really_leaking(0), lambda step: MIB * (step + min(step, 40)))
    rows = functools.partial(container, "kept", held)
    folder.snapshots(folder.rank(**growth), rows, steps=(14, 27, 40))
    (finding,) = folder.report().findings
    assert finding.per_step == pytest.approx(MIB, rel=0.05)
    assert finding.explained == pytest.approx(explained, abs=0.05)


def types_at(step):
    rows = [["torch.Tensor", step, MIB * step], ["dict", 9, 9 * KIB], ["str", 9, GIB - step]]
    return [{"kind": "types", "rows": {"host": rows}}]


def test_growth_by_type_lists_only_what_grew():
    report = judge(MIB, lambda step: container("kept", MIB, step), extras=types_at)
    assert report.findings[0].by_type == [TypeGrowth("torch.Tensor", 1, MIB)]


def test_growth_by_type_falls_back_on_earlier_snapshots_when_the_last_was_cut_short():
    def extras(step):
        return types_at(step) if step < 200 else []

    report = judge(MIB, lambda step: container("kept", MIB, step), extras=extras)
    assert report.findings[0].by_type == [TypeGrowth("torch.Tensor", 1, MIB)]


def test_summaries_of_different_parts_of_the_heap_are_not_compared():
    depths = {100: "own", 150: "sample", 200: "whole"}
    rows = functools.partial(container, "kept", MIB)
    assert judge(MIB, rows, extras=types_at, depth=depths.get).findings[0].by_type == []


def test_a_second_holder_is_named_and_drawn_but_not_one_inside_the_first():
    item = ("[*]", "torch.Tensor")
    chain = (*ROOT, ("kept", "list"), item)
    others = [(*ROOT, ("by_name", "dict"), item), (*chain, (".twin", "torch.Tensor"))]

    def extras(step):
        return [{"kind": "holders", "chain": chain, "others": others}, *types_at(step)]

    report = judge(MIB, lambda step: container("kept", MIB, step), extras=extras)
    ((_, lines),) = suspect_blocks(report)
    assert [line for line in lines if "and by" in line] == ["  and by   fit() -> by_name[*]"]
    draw_graph(report, Path("holders.dot"))
    edges = re.findall(r"(\w+) -> (\w+)", Path("holders.dot").read_text())
    assert sorted(collections.Counter(end for _, end in edges).values()) == [1, 1, 2]
