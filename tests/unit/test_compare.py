import io
import json
import shutil
from pathlib import Path
from unittest import mock

import folders
import pytest
from command_line import call, refusal
from folders import AT_REST, KIB, MIB, Folder, really_leaking
from jobs import ROOT, script
from rich.console import Console

from leakrepro.compare.chart import make_charts
from leakrepro.compare.comparison import make_rows
from leakrepro.compare.measurements import read_groups
from leakrepro.compare.sweep import vary_arguments
from leakrepro.compare.tables import print_table

FORMATS = ROOT / "tests" / "formats"
RESIDENT = AT_REST["anon"] + AT_REST["file"]


def finished(place, nproc=1, peak=300, seconds=0.1, crash=False, clock="optimizer", **more):
    """A run whose last rank peaks at `peak` MiB. `more` is its `growth`, or goes in its header."""
    growth = more.pop("growth", {})
    with mock.patch.object(folders, "STEP_SECONDS", seconds):
        run = Folder(nproc, steps=60, **more)
        for rank in range(nproc - 1):
            run.rank(rank, clock=clock, peak_rss=lambda _: RESIDENT)
        last = run.rank(nproc - 1, clock=clock, peak_rss=lambda _: peak * MIB, **growth)
    if crash:
        last.event("exception", message="ValueError", traceback="", time=6.0, step=60)
    run.report()
    Path(place).parent.mkdir(parents=True, exist_ok=True)
    return run.path.rename(place)


def repeats(place, peaks, **settings):
    for number, peak in enumerate(peaks):
        finished(f"{place}/{number}", peak=peak, **settings)
    return place


def table(*words):
    return json.loads(call("compare", "--json", *words).stdout)["rows"]


def test_repeats_give_the_median_and_range_of_the_highest_rank():
    (row,) = table(repeats("a", [300, 390, 310], nproc=2))
    peak = row["figures"]["peak_rss"]
    assert [peak[key] / MIB for key in ("median", "low", "high")] == [310, 300, 390]
    assert (row["nproc"], row["outcomes"]) == (2, {"clean": 3})
    assert row["figures"]["steady_rss"]["median"] == RESIDENT


@pytest.mark.parametrize(
    ("before", "after", "noise", "shown"),
    [
        ([300, 320], [400, 410], False, "+31%  "),
        ([300, 320], [315, 345], True, "+6.5% noise"),
        ([300, 340], [341, 343], True, "+6.9% noise"),
        ([300, 320], [400], None, "+29% ?"),
        ([300], [300], None, "+0.0% ?"),
    ],
)
def test_a_difference_within_the_repeats_range_is_noise(before, after, noise, shown):
    places = repeats("before", before), repeats("after", after)
    assert table(*places)[1]["figures"]["peak_rss"]["noise"] is noise
    assert shown in call("compare", *places).stdout


def test_runs_that_are_named_one_by_one_are_no_repeats():
    places = finished("before", growth=really_leaking(50 * KIB)), finished("after")
    before, after = table(*places)
    assert (before["outcomes"], after["outcomes"]) == ({"leak": 1}, {"clean": 1})
    assert after["figures"]["slope"]["difference"] == pytest.approx(-50 * KIB)
    assert "in after" in call("compare", *places).stdout


def test_runs_in_one_folder_are_told_apart_by_what_differs():
    finished("all/1", launch={"args": ["--wide"], "environment": {"MALLOC_ARENA_MAX": "1"}})
    finished("all/2", launch={"args": [], "environment": {}})
    labels = [row.label for row in make_rows(read_groups([Path("all")]))]
    assert labels == [["train.py", "MALLOC_ARENA_MAX=1", "--wide"], ["train.py"]]


def nodes(pattern, peak, numbers=(0, 1)):
    """A job of one rank a node, whose second node peaks at `peak` MiB."""
    for number in numbers:
        run = Folder(steps=60, name=f"node{number}", nnodes=2, node_rank=number)
        place = {"rank": number, "world": 2, "local_world": 1, "local_rank": 0}
        highest = peak * MIB if number else RESIDENT
        run.rank(number, header={"owner": None, "place": place}, peak_rss=lambda _, n=highest: n)
        run.report()
        Path(pattern.format(number)).parent.mkdir(parents=True, exist_ok=True)
        run.path.rename(pattern.format(number))


@pytest.mark.parametrize(
    ("patterns", "words", "peaks"),
    [
        ("a{} b{}", "a0 a1 b1 b0", [[300], [400]]),
        ("a/{} b/{}", "a b", [[300], [400]]),
        ("all/{}a all/{}b", "all", [[300, 400]]),
        ("all/a/{} all/b/{}", "all", [[300, 400]]),
    ],
)
def test_the_folders_of_one_jobs_nodes_are_one_run(patterns, words, peaks):
    for pattern, peak in zip(patterns.split(), (300, 400)):
        nodes(pattern, peak)
    rows = table(*words.split())
    assert [[run["figures"]["peak_rss"] / MIB for run in row["runs"]] for row in rows] == peaks
    assert {(row["nproc"], *row["outcomes"]) for row in rows} == {(2, "clean")}


def test_nodes_in_different_folders_of_runs_are_not_joined():
    nodes("a/{}", 300, [0])
    nodes("b/{}", 400, [1])
    assert [row["outcomes"] for row in table("a", "b")] == [{"inconclusive": 1}] * 2


def test_a_damaged_run_is_refused_by_name():
    journal = next(Path(finished("a"), "nodes").iterdir())
    journal.write_text(journal.read_text().replace('"target"', '"other"'))
    assert "a seems to hold damaged records" in refusal("compare", "a")


def test_a_row_is_set_against_its_like_and_scales_from_its_fewest_ranks():
    settings = [("torch", 1, 0.1), ("torch", 2, 0.125), ("oneflow", 1, 0.1), ("oneflow", 2, 0.2)]
    rows = table(*(finished(f"{f}{n}", n, seconds=s, framework=f) for f, n, s in settings))
    assert [row["against"] for row in rows] == [None, 1, 1, 2]
    assert [row["scaling_efficiency"] for row in rows] == pytest.approx([1, 0.8, 1, 0.5])


@pytest.mark.parametrize(("slower", "shown"), [((0.1, 0.4), "60% noise"), ((0.5, 0.5), "30%  ")])
def test_scaling_within_the_repeats_range_is_noise_too(slower, shown):
    for nproc, times in ((1, (0.1, 0.2)), (2, slower)):
        for turn, seconds in enumerate(times):
            finished(f"all/{nproc}/{turn}", nproc, seconds=seconds)
    assert shown in call("compare", "all").stdout


def test_a_crashed_repeat_is_told_and_left_out_of_the_figures():
    finished("a/crashed", peak=900, crash=True)
    (row,) = table(repeats("a", [300]))
    assert row["outcomes"] == {"clean": 1, "crash": 1}
    assert row["figures"]["peak_rss"]["high"] == 300 * MIB
    done = call("compare", "a")
    assert (done.code, "a/crashed ended early (rank 0: ValueError)" in done.stdout) == (3, True)


def test_a_run_without_steps_has_a_slope_by_time_and_no_step_time():
    (row,) = table(finished("a", clock=None, growth=really_leaking(MIB)))
    assert row["figures"]["slope_per_second"]["median"] == pytest.approx(10 * MIB)
    assert not {"slope", "step_seconds"} & set(row["figures"])


def test_the_programs_text_stays_text():
    place = finished("a", target="a|b<img src=x>\x1b[2J\n[red].py")
    row = call("compare", place, "--markdown").stdout.splitlines()[2]
    assert row.startswith(r"| 1 | a\|b&lt;img src=x&gt;\\x1b\[2J\\n\[red\].py | 1 | clean |")
    assert r"\x1b[2J\n[red].py" in call("compare", place).stdout


def test_a_narrow_terminal_gets_every_cell_whole():
    rows = make_rows(read_groups([Path(repeats("a", [300, 320])), Path(repeats("b", [400, 410]))]))
    console = Console(file=io.StringIO(), width=44, force_terminal=True, color_system=None)
    print_table(rows, console)
    text = console.file.getvalue()
    assert all(cell in text for cell in ("(300 to 320)", "clean 2/2", "+0.0% noise", "step time"))


def test_the_chart_overlays_every_run_and_keeps_a_spike():
    spike = {"anon": lambda step: 500 * MIB * (step == 33)}
    places = [Path(repeats("a", [300, 310])), finished("b", growth=spike)]
    (chart,) = make_charts(make_rows(read_groups(places)))
    points = chart["data"]["values"]
    assert len({(point["row"], point["run"]) for point in points}) == 3
    top = max(points, key=lambda point: point["MiB"])
    assert (top["row"][0], top["step"], top["MiB"]) == ("2", 33, RESIDENT / MIB + 500)


def test_the_json_keeps_every_field_of_its_first_format():
    def fields(value):
        if isinstance(value, list):
            return set().union(*map(fields, value))
        pairs = value.items() if isinstance(value, dict) else ()
        return {(key, *below) for key, inner in pairs for below in {(), *fields(inner)}}

    shutil.copytree(FORMATS / "run-1", "run-1")
    now = json.loads(call("compare", "run-1", "--json").stdout)
    first = json.loads((FORMATS / "compare-1.json").read_text())
    assert fields(now) >= fields(first)
    assert (now["format"], now["rows"][0]["outcomes"]) == (1, {"leak": 1})


def test_varied_values_multiply_and_fill_their_slots():
    assert vary_arguments(["lr={lr}"], ["lr=1,2", "size=8", "-k=a,b"]) == [
        [f"lr={lr}", "--size", "8", "-k", k] for lr in "12" for k in "ab"
    ]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "give run folders to compare, or targets"),
        ("empty", "empty holds no run"),
        ("done/report.json", "give its folder"),
        ("done train.py", "give all runs or all targets"),
        ("done --repeat 3", "--repeat is for new runs"),
        ("done -- -v", "what follows -- is for new runs"),
        ("done --json --markdown", "not both"),
        ("done --chart a.gif", "ends in .html or .png"),
        ("done --chart nowhere/a.png", "there is no folder nowhere"),
        ("train.py --nproc 1,,x", "like 1,2,4"),
        ("train.py --nproc 1,2", "--nproc 2 needs a launcher"),
        ("train.py --repeat 0", "--repeat"),
        ("train.py --vary size", "give NAME=VALUES"),
        ("train.py --vary a=1 --vary a=2", "names a twice"),
        ("train.py --python nowhere/python", "no interpreter at nowhere/python"),
        ("train.py missing.py", "there is no script at missing.py"),
        ("train.py --twins", "train.py declares no CASE"),
        ("train.py --out done", "done is not empty"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(words, said):
    script("print()")
    finished("done")
    Path("empty").mkdir()
    assert said in refusal("compare", *words.split())
