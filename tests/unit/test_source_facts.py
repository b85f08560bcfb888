"""Bounds and keeping lines, read from small programs that have run for some steps."""

import importlib.util
import os
import sys
from importlib.resources import files
from textwrap import indent

import pytest
from jobs import script

from leakrepro.analysis.suspects.paths import write_path
from leakrepro.probe.heap.other_holders import public_ways
from leakrepro.probe.heap.path_rows import describe, fold
from leakrepro.probe.heap.retained_sizes import RetainedSizes
from leakrepro.probe.heap.roots import Root, Roots
from leakrepro.probe.heap.standard_readers import standard_readers
from leakrepro.probe.heap.type_info import TypeInfos
from leakrepro.probe.heap.walk import Heap
from leakrepro.probe.source.row_facts import RowFacts

PROGRAM = """\
import collections
class Store:
    def __init__(self):
        self.items, self.table, self.seen = [], collections.OrderedDict(), 0
        self.room, self.capacity, self.evicts = 500, 64, False
    def add(self, item):
{add}
    def flush(self):
        self.items.clear()
store = Store()
{more}
for step in range(20):
    store.add(bytearray(10_000))
"""


@pytest.fixture
def walk(monkeypatch, tmp_path):
    def heap_and_row(add, more=""):
        """The heap, and the row of the items."""
        name = script(PROGRAM.format(add=indent(add, " " * 8), more=more), "store.py")
        spec = importlib.util.spec_from_file_location("store", tmp_path / name)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "store", module)
        spec.loader.exec_module(module)
        roots = Roots()
        roots.users, roots.libraries = [Root("", vars(module))], []
        roots.user_modules = {module.__file__: vars(module)}
        types = TypeInfos(list(standard_readers()), str(files("pympler") / "asizeof.py"))
        heap = Heap(types, 10**6, 60)
        heap.walk([], roots)
        rows = fold(heap, RetainedSizes(heap, {}))
        return heap, next(row for row in rows if row.chain[-1][1] == "bytearray")

    return heap_and_row


def facts_of(heap, items, row):
    return RowFacts(heap, [items]).of_row(row, describe(heap, RetainedSizes(heap, {}), row))


APPEND = "self.items.append(item)\n"
BOUNDS = {
    "evicts the oldest": (APPEND + "if len(self.items) > self.room: self.items.pop(0)", "seen"),
    "evicts in a loop": (APPEND + "while self.room < len(self.items): del self.items[0]", "seen"),
    "adds only if there is room": ("if len(self.items) < self.room: " + APPEND, "seen"),
    "returns when full": ("if len(self.items) >= self.room: return\n" + APPEND, "seen"),
    "keeps a slice": (APPEND + "self.items = self.items[-self.room :]", "seen"),
    "deletes a slice": (APPEND + "del self.items[: -self.room]", "seen"),
    "a table": (
        "self.table[len(self.table)] = item\n"
        "if len(self.table) > self.room: self.table.popitem(last=False)",
        "seen",
    ),
    "slots that wrap round": ("self.table[self.seen % self.room] = item\nself.seen += 1", "seen"),
    "another method evicts": (APPEND + "if len(self.items) >= self.room: self.flush()", "guessed"),
    "a stored slot": (
        "self.table[self.seen] = item\nself.seen = (self.seen + 1) % self.room",
        "seen",
    ),
    "emptied now and then": (
        APPEND + "self.seen += 1\nif self.seen % self.room == 0: self.items.clear()",
        "seen",
    ),
    "many in, one out": (
        "self.items.extend([item])\nif len(self.items) > self.room: self.items.pop(0)",
        "guessed",
    ),
    "a loop in, one out": (
        "for _ in [1]: " + APPEND + "if len(self.items) > self.room: self.items.pop(0)",
        "guessed",
    ),
    "one out now and then": (
        APPEND + "self.seen += 1\nif self.seen % self.room == 0: self.items.pop(0)",
        "guessed",
    ),
    "one step is skipped": (
        "self.seen += 1\nif self.seen % self.room == 0: return\n" + APPEND,
        None,
    ),
    "a slot in a longer key": (
        "slot = self.seen % self.room\nself.table[id(item), slot] = item\nself.seen += 1",
        None,
    ),
    "only a name": (APPEND, None),
    "a limit on something else": (
        APPEND + "if len(self.table) > self.room: self.table.clear()",
        None,
    ),
    "a comparison that evicts nothing": (APPEND + "if len(self.items) > self.room: print()", None),
    "eviction that is switched off": (
        APPEND + "if self.evicts and len(self.items) > self.room: self.items.pop(0)",
        None,
    ),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_bound_is_read_from_the_code_that_enforces_it(walk, name):
    add, how = BOUNDS[name]
    heap, items = walk(add)
    expected = {"seen": [20, 500, 0], "guessed": [20, 500, 1], None: None}[how]
    assert facts_of(heap, items, items.parent).get("bound") == expected


@pytest.mark.parametrize(("trims", "bound"), [(True, [20, 500, 0]), (False, None)])
def test_a_bound_is_read_from_a_closure(walk, trims, bound):
    more = (
        "def make(recent, room, trims):\n    def remember(item):\n        recent.append(item)\n"
        "        if trims and len(recent) > room: del recent[0]\n    return remember\n"
        f"remember = make([], 500, {trims})"
    )
    heap, items = walk("remember(item)", more)
    assert facts_of(heap, items, items.parent).get("bound") == bound


@pytest.mark.parametrize(
    "add",
    [
        "self.items.append(item)",
        "self.items += [item]",
        "self.items = [*self.items, item]",
        "self.items.insert(0, item)",
        "self.table[id(item)] = item",
        "self.table.setdefault(id(item), item)",
    ],
)
def test_the_keeping_line_is_the_statement_that_stores(walk, add):
    other = "class Other:\n    def add(self, item): self.items.append(item)"
    heap, items = walk("self.seen += 1\n" + add, other)
    filename, line, text = facts_of(heap, items, items)["kept_at"]
    assert (os.path.basename(filename), line, text) == ("store.py", 8, add)


def test_of_two_equally_likely_lines_neither_is_named(walk):
    heap, items = walk("if id(item) % 3:\n    " + APPEND + "else:\n    " + APPEND)
    assert "kept_at" not in facts_of(heap, items, items)


@pytest.mark.parametrize(
    ("more", "ways"),
    [
        ("shelf = [[store._kept]]", [("store._kept", "shelf[*][*]")]),
        ("store._other = [store._kept]", []),
    ],
)
def test_a_public_way_to_a_private_holder_is_found(walk, more, ways):
    heap, items = walk("self._kept.append(item)", f"store._kept = []\n{more}")
    assert [tuple(map(write_path, way)) for way in public_ways(heap, [items])] == ways
