"""The types of events fit what is written, and no real event is dropped in silence."""

import ast
import json
import re
from pathlib import Path

import msgspec
import pytest

import leakrepro
from leakrepro.errors import UsageError
from leakrepro.probe.recording.journal import Journal
from leakrepro.record.events import EVENT_TYPES, Columns, Exit, Raised
from leakrepro.record.journal_reader import JournalReader, NodeJournal
from leakrepro.record.run import read_run

PACKAGE = Path(leakrepro.__file__).parent
RELEASED = sorted((Path(__file__).parents[1] / "formats").glob("run-*"))
PATH = Path("journal.jsonl")


def written_events():
    """Each call in the writers' source that names a kind, with the names of its fields."""
    sources = [
        path for one in ("probe", "sampler", "launch") for path in (PACKAGE / one).rglob("*.py")
    ]
    calls = (node for path in sources for node in ast.walk(ast.parse(path.read_text())))
    for call in (node for node in calls if isinstance(node, ast.Call) and node.args):
        function = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
        kind = getattr(call.args[0], "value", None)
        if function in ("event", "note", "_write") and isinstance(kind, str) and kind != "header":
            # None stands for `**fields`. `_write` adds the time and the step.
            fields = {keyword.arg for keyword in call.keywords}
            yield kind, fields | ({"time", "step"} if function == "_write" else set())


def read(*lines):
    PATH.write_text("".join(line + "\n" for line in lines))
    return JournalReader(PATH)


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole.get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_every_kind_that_is_written_has_a_type_and_every_type_is_written():
    # The supervisor writes the types themselves.
    launch = "".join(path.read_text() for path in (PACKAGE / "launch").glob("*.py"))
    typed = {kind for kind, one in EVENT_TYPES.items() if re.search(rf"\b{one.__name__}\(", launch)}
    assert {kind for kind, _ in written_events()} | typed == EVENT_TYPES.keys()


def test_writers_give_every_field_that_is_required_and_none_that_is_unknown():
    for kind, written in written_events():
        fields = msgspec.structs.fields(EVENT_TYPES[kind])
        assert written - {None} <= {field.encode_name for field in fields}, kind
        assert None in written or {one.encode_name for one in fields if one.required} <= written, (
            kind
        )


@pytest.mark.parametrize("folder", RELEASED, ids=lambda path: path.name)
def test_a_released_folder_is_read_whole(folder):
    journals = read_run(folder).journals
    assert {one.path for one in journals} == set(folder.glob("*/*.jsonl"))
    for journal in journals:
        header, *lines = map(json.loads, journal.path.read_text().splitlines())
        del header["kind"]
        assert holds(msgspec.to_builtins(journal.header), header)
        for kind, event_type in EVENT_TYPES.items():
            written = [one for one in lines if isinstance(one, dict) and one["kind"] == kind]
            parsed = json.loads(msgspec.json.encode(journal.events(event_type)))
            assert event_type is Columns or holds(parsed, written)
        assert journal.damaged_lines == 0


def test_kinds_and_fields_of_a_later_version_are_passed_over():
    journal = read('{"kind":"novel","code":[]}', '{"kind":"exit","time":1,"code":0,"novel":{}}')
    assert (journal.events(Exit), journal.damaged_lines) == ([Exit(1.0, 0)], 0)


@pytest.mark.parametrize(
    "line", ['{"kind":"exit","time":1', '{"kind":"exit","time":[],"code":0}', '{"code":0}', "7", ""]
)
def test_a_line_that_cannot_be_read_is_counted_as_damaged(line):
    journal = read(line, '{"kind":"exit","time":2.0,"code":1}')
    assert (journal.events(Exit), journal.damaged_lines) == ([Exit(2.0, 1)], 1)


def test_a_file_name_that_is_not_utf_8_is_kept():
    name = b"/data/caf\xe9".decode(errors="surrogateescape")
    options = dict.fromkeys(("framework", "nproc", "steps", "step_at"))
    options |= {"uses_launcher": False, "threshold": 1, "inspect": True, "variables": {name: name}}
    written = Journal(str(PATH), cwd=name, target=name, launch={"args": [name]}, **options)
    written.event("exception", time=1.0, step=1, message=name, traceback=name)
    written.close()
    journal = NodeJournal(PATH)
    assert (journal.header.cwd, journal.header.launch.args) == (name, [name])
    assert journal.last(Raised).message == name


def test_a_damaged_header_is_refused_with_its_file_and_field():
    PATH.write_text('{"kind":"header","format":1,"cwd":[]}\n')
    with pytest.raises(UsageError, match=r"journal\.jsonl.*cwd"):
        NodeJournal(PATH)
