import pytest

from leakrepro.probe.counters.machine_limits import Machine

GIB = 1024**3
MEMINFO = (
    "MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable: 33554432 kB\n"
    "Cached: 3145728 kB\nShmem: 1048576 kB\n"
)
VERSION_2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"


@pytest.fixture
def machine(tmp_path):
    def read(files):
        for name, text in {"proc/meminfo": MEMINFO, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        values = Machine(tmp_path).read()
        assert values["page_cache"] == 2 * GIB
        return values["host.total"] / GIB, values["host.free"] / GIB

    return read


def test_without_a_cgroup_the_machine_is_the_limit(machine):
    assert machine({}) == (64, 32)


def test_version_2_finds_a_limit_set_on_a_parent_group(machine):
    files = {
        "proc/self/cgroup": "0::/job/task\n",
        "proc/self/mountinfo": VERSION_2,
        "sys/fs/cgroup/job/task/memory.max": "max",
        "sys/fs/cgroup/job/task/memory.current": GIB,
        "sys/fs/cgroup/job/memory.max": 8 * GIB,
        "sys/fs/cgroup/job/memory.current": 5 * GIB,
        "sys/fs/cgroup/job/memory.stat": f"anon 1\nactive_file {GIB}\ninactive_file {GIB}\n",
    }
    assert machine(files) == (8, 5)


@pytest.mark.parametrize(("limit", "expected"), [(4 * GIB, (4, 2)), (2**63 - 4096, (64, 32))])
def test_version_1_in_a_container(machine, limit, expected):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
        "proc/self/mountinfo": "3 1 0:3 /docker/abc /sys/fs/cgroup/memory ro - cgroup x memory\n",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": limit,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 3 * GIB,
        "sys/fs/cgroup/memory/memory.stat": f"total_inactive_file {GIB}\n",
    }
    assert machine(files) == expected


@pytest.mark.parametrize(
    ("files", "kills"),
    [
        ({}, None),
        ({"proc/vmstat": "pgfault 9\noom_kill 5\n"}, 5),
        ({"proc/vmstat": "oom_kill 5\n", "sys/fs/cgroup/job/memory.events": "oom_kill 2\n"}, 2),
        ({"sys/fs/cgroup/job/memory.oom_control": "oom_kill_disable 0\noom_kill 1\n"}, 1),
    ],
)
def test_oom_kills_are_counted_in_the_nearest_cgroup(machine, tmp_path, files, kills):
    machine({"proc/self/cgroup": "0::/job\n", "proc/self/mountinfo": VERSION_2, **files})
    assert Machine(tmp_path).read().get("oom_kills") == kills
