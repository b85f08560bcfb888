import pytest

from leakrepro import UsageError, units


@pytest.mark.parametrize(
    ("text", "size"),
    [("512", 512), ("64k", 65536), ("1KiB", 1024), ("1.5 GB", 1.5e9), (" 2mib ", 2**21), ("0B", 0)],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("2.5s", 2.5), ("10 min", 600), ("1h30m", 5400)]
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize("parse", [units.parse_size, units.parse_duration])
@pytest.mark.parametrize("text", ["", "soon", "-1", "1,5", "nan"])
def test_anything_else_is_refused_with_an_example(parse, text):
    with pytest.raises(UsageError, match="write it like"):
        parse(text)


def test_figures_are_written_to_three_digits():
    sizes = [units.size(value) for value in (31.6, 1023, 209_741, 8 * 2**20)]
    assert sizes == ["32 B", "0.999 KiB", "205 KiB", "8 MiB"]


def test_runs_of_ranks_fold():
    assert units.name_ranks([3]) == "rank 3"
    assert units.name_ranks([7, 0, 1, 2, 3, 9, 10]) == "ranks 0-3, 7, 9, 10"
