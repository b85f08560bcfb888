import pytest

from leakrepro.minimize.passes.settings import entries_of, without

FILES = {
    "a.json": '{"model": {"width": 8, "depth": 2}, "seed": 1}',
    "a.toml": "seed = 1\n[model]\nwidth = 8\ndepth = 2\n",
    "a.yaml": "# @package _global_\nmodel:\n  width: 8\n  depth: ${seed}\nseed: 1\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_entries_are_listed_by_depth_and_can_be_cut(name, start, line_end):
    content = start + FILES[name].replace("\n", line_end).encode()
    assert sorted(entries_of(name, content, 1)) == [("model",), ("seed",)]
    left = without(name, content, [("model", "width"), ("seed",)])
    assert entries_of(name, left, 1) == [("model",)]
    assert entries_of(name, left, 2) == [("model", "depth")]


def test_a_directive_and_an_interpolation_survive():
    left = without("a.yaml", FILES["a.yaml"].encode(), [("model", "width")])
    assert left == b"# @package _global_\nmodel:\n  depth: ${seed}\nseed: 1\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.bin", b"{}"),
        ("a.json", b"[1]"),
        ("a.yaml", b"a: !odd b"),
        ("a.toml", b"\xff"),
        ("a.json", b""),
    ],
)
def test_any_other_file_has_no_entries(name, content):
    assert entries_of(name, content, 1) == []
