"""The walk and its table, on tiny heaps."""

import collections
import functools
import gc
import queue
import sys
import threading
import weakref
from importlib.resources import files

import numpy as np
import pytest

from leakrepro.analysis.suspects.paths import write_path
from leakrepro.probe.heap.other_holders import other_holders
from leakrepro.probe.heap.path_rows import TOTALS, describe, fold
from leakrepro.probe.heap.retained_sizes import RetainedSizes
from leakrepro.probe.heap.roots import Root, Roots
from leakrepro.probe.heap.standard_readers import standard_readers
from leakrepro.probe.heap.type_info import TypeInfos, load_pympler
from leakrepro.probe.heap.type_summary import summarize_types
from leakrepro.probe.heap.walk import Heap

SIZE = 100_000


def walked(tracked=None, max_objects=10**6, **names):
    roots = Roots()
    roots.words = {"images", "file"}
    roots.users, roots.libraries = [Root("", names)], []
    heap = Heap(
        TypeInfos(list(standard_readers()), str(files("pympler") / "asizeof.py")), max_objects, 60
    )
    heap.walk(tracked or [], roots)
    return heap, RetainedSizes(heap, {})


def table_of(*args, **names):
    heap, sizes = walked(*args, **names)
    rows = [
        {"path": write_path(row.chain), "type": row.chain[-1][1]}
        | dict(zip(TOTALS, row.totals))
        | describe(heap, sizes, row)
        for row in fold(heap, sizes)
    ]
    return rows, heap


def paths_to_payload(**names):
    rows, _ = table_of(**names)
    return {row["path"]: row["count"] for row in rows if row["type"] == "bytearray"}


class Plain:
    def __init__(self, **fields):
        vars(self).update(fields)

    def method(self):
        pass


class Slotted:
    __slots__ = ("buffer", "unset")

    def __init__(self, buffer):
        self.buffer = buffer


def closure(buffer):
    def callback():
        return buffer

    return callback


def suspended(buffer):
    def stream(chunk):
        yield chunk

    return stream(buffer)


def caught(buffer):
    def fail(batch):
        raise ValueError

    try:
        fail(buffer)
    except ValueError as error:
        return error.with_traceback(error.__traceback__.tb_next)


def thread_local(buffer):
    local = threading.local()
    local.scratch = buffer
    return local


def cached(buffer):
    function = functools.lru_cache(maxsize=None)([buffer].pop)
    function(0)
    return function


@pytest.mark.parametrize(
    ("hold", "path"),
    [
        (lambda b: Plain(inner=Plain(field=b)), "x.inner.field"),
        (Slotted, "x.buffer"),
        (lambda b: [(1, b)], "x[*][*]"),
        (lambda b: {"images": b}, "x['images']"),
        (lambda b: {"a_patients_name": b}, "x[*]"),
        (lambda b: Plain(**{"bob@example.com": b}), "x.*"),
        (lambda b: Plain(**{"".join(["alice", "_smith"]): b}), "x.*"),
        (closure, "x -> callback() -> buffer"),
        (lambda b: lambda memo=b: 0, "x -> <lambda>() -> memo"),
        (lambda b: Plain(data=b).method, "x -> Plain.method() -> self.data"),
        (lambda b: functools.partial(print, b), "x.args[*]"),
        (lambda b: functools.partial(print, file=b), "x.keywords['file']"),
        (suspended, "x -> stream() -> chunk"),
        (caught, "x.__traceback__.tb_frame -> fail() -> batch"),
        (thread_local, "x.scratch"),
        (cached, "x.<cache>[*]"),
        (lambda b: np.array([None, b], dtype=object), "x[*]"),
    ],
)
def test_a_path_reads_as_python(hold, path):
    assert paths_to_payload(x=hold(bytearray(SIZE))) == {path: 1}


def test_a_thousand_like_paths_fold_into_one():
    log = {step: Plain(image=bytearray(1000)) for step in range(1000)}
    assert paths_to_payload(log=log) == {"log[*].image": 1000}


def test_numbered_attributes_fold():
    owner = Plain()
    for number in range(20):
        setattr(owner, f"head{number}", bytearray(SIZE))
    assert paths_to_payload(x=owner) == {"x.head*": 20}


def test_a_linked_list_folds():
    node = None
    for _ in range(500):
        node = Plain(previous=node, data=bytearray(SIZE))
    assert paths_to_payload(x=node) == {"x.data": 1, "x.previous.data": 499}


def test_the_shortest_path_wins():
    buffer = bytearray(SIZE)
    assert paths_to_payload(far=[[buffer]], near=[buffer]) == {"near[*]": 1}


def test_views_pin_their_base_which_counts_once():
    base = np.zeros((100, 1000))
    rows, _ = table_of(rows=list(base))
    (views,) = [row for row in rows if row["path"] == "rows[*]"]
    assert views["host"] == pytest.approx(base.nbytes, rel=0.02)
    assert (views["traits"], views["detail"]) == (["view"], "float64 [1000] on cpu")


def queue_of(items):
    waiting = queue.Queue(maxsize=50)
    for item in items:
        waiting.put(item)
    return waiting


@pytest.mark.parametrize(
    ("holder", "bound"),
    [
        (lambda items: collections.deque(items, maxlen=50), [3, 50, 0]),
        (queue_of, [3, 50, 0]),
        (lambda items: Plain(capacity=50, items=items), None),
        (lambda items: Plain(maxsize=50, items=items), None),
        (collections.deque, None),
    ],
)
def test_a_bound_is_what_the_container_enforces_and_never_a_name(holder, bound):
    rows, _ = table_of(x=holder([bytearray(SIZE) for _ in range(3)]))
    assert next((row["bound"] for row in rows if "bound" in row), None) == bound


def test_garbage_is_told_from_what_something_unseen_holds():
    held = closure(bytearray(SIZE))
    gc.disable()
    try:
        cycle = Plain(data=bytearray(SIZE))
        cycle.stages = [cycle.method]
        tracked = [held, held.__closure__, *held.__closure__]
        tracked += [cycle, vars(cycle), cycle.stages, *cycle.stages]
        del cycle
        rows, _ = table_of(tracked)
    finally:
        gc.enable()
    assert {row["path"] for row in rows if row["type"] == "bytearray"} == {
        "<function callback held by native code> -> callback() -> buffer",
        "<unreachable cycle of test_heap_paths.Plain>.data",
    }
    assert next(row["cycle"] for row in rows if "cycle" in row)[-2:] == [
        "list",
        "method Plain.method",
    ]


def test_no_user_code_runs():
    calls = []

    def trap(*_):
        calls.append(_)
        raise RuntimeError

    hooks = ["repr", "getattribute", "eq", "hash", "len", "iter", "sizeof", "bool", "dir"]
    traps = {f"__{name}__": trap for name in hooks}
    meta = type("Meta", (type,), traps)
    kinds = [
        meta("Hostile", (base,), {**traps, "__dict__": property(trap)})
        for base in (object, dict, list)
    ]
    hostile = [kind() for kind in kinds]
    object.__setattr__(hostile[0], "data", bytearray(SIZE))
    dict.__setitem__(hostile[1], "file", bytearray(SIZE))
    list.append(hostile[2], bytearray(SIZE))
    found = paths_to_payload(x=hostile, dead=[weakref.proxy(Plain()), bytes(SIZE)])
    assert (sorted(found), len(calls)) == (["x[*].data", "x[*]['file']", "x[*][*]"], 0)


def test_past_its_budget_the_walk_stops_and_says_so():
    _, heap = table_of(max_objects=100, x=[[[number]] for number in range(1000)])
    assert heap.is_partial
    assert len(heap.objects) < 1100


def test_the_generators_of_a_loop_are_roots_in_one_order_the_outer_first():
    def a_part():
        yield

    def whole():
        yield from a_part()

    outer = whole()
    next(outer)
    for unreached in ([outer, outer.gi_yieldfrom], [outer.gi_yieldfrom, outer]):
        prefixes = [root.prefix for root in Roots().of_generators(unreached)]
        assert [prefix.rpartition(".")[2] for prefix in prefixes] == ["whole() -> ", "a_part() -> "]


def test_numpy_can_still_be_imported_after_the_sizer_was_loaded_without_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "numpy")
    load_pympler.__wrapped__(str(files("pympler") / "asizeof.py"))
    assert "numpy" not in sys.modules


def holders_of(**names):
    heap, sizes = walked(**names)
    rows = [row for row in fold(heap, sizes) if row.chain[-1][1] == "bytearray"]
    return {
        write_path(row.chain): list(map(write_path, others))
        for row, others in other_holders(heap, rows)
    }


def test_a_second_container_of_the_same_objects_is_another_holder():
    kept = [bytearray(SIZE) for _ in range(20)]
    index = Plain(by_number=dict(enumerate(kept)))
    assert holders_of(kept=kept, index=index) == {"kept[*]": ["index.by_number[*]"]}


@pytest.mark.parametrize("which", [0, 5, 10, -1])
def test_what_holds_a_single_one_of_the_objects_is_no_other_holder(which):
    kept = [bytearray(SIZE) for _ in range(20)]
    assert holders_of(kept=kept, best=Plain(inner=Plain(item=kept[which]))) == {}


def test_a_summary_by_type_charges_each_object_once_and_without_its_contents():
    heap, sizes = walked(kept=[Plain(data=bytearray(SIZE)) for _ in range(200)])
    rows = {name: rest for name, *rest in summarize_types(heap, sizes)["host"]}
    assert rows["bytearray"] == [200, pytest.approx(200 * SIZE, rel=0.01)]
    assert sum(size for _, size in rows.values()) == pytest.approx(200 * SIZE, rel=0.02)
